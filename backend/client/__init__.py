"""How people and programs ask: the Python client and the `rollboard` command.

An HTTP call to the runner or a command belongs here. The work behind it belongs in `server`.
"""
