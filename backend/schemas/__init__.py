"""What crosses a process boundary: the API's requests and responses, and a job's events.

Plain types belong here, with the functions that format them for pages and commands. They do no I/O.
"""
