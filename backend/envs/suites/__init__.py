"""Other projects' environments as tasks, named `SUITE:NAME`. Each suite is an optional extra.

Start at `loading.load_suite_task`. A suite's module turns a name into the declaration that a user could have
written in the tasks folder, so it is played under the same limits. Only child processes import these.
"""
