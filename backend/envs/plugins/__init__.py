"""Tasks, policies and scripts that users write in the runner's tasks folder.

`declarations` holds the public classes, `loading` imports a user's file, and `building` turns a declaration
into a `Task`. Every call of users' code goes through `calling`, for its time limit, and every result through
`values`. Only child processes import users' code; `scripts` reads a script's header without running it.
"""
