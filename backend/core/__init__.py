"""What every layer needs: episodes, policies, errors, the data folder, files, processes and secrets.

Only what several layers share belongs here. It imports nothing else of Rollboard's.
"""
