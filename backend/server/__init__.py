"""What runs when, and who may ask: the runner.

It serves the API, admits and schedules runs, and is the only layer that opens the store. It never
loads torch or a user's code: child processes from `training.jobs` do.
"""
