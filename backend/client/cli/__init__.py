"""The `rollboard` command. `main` lists every subcommand, and names the function behind it.

`TASK` is a bundled task, `FILE:NAME` from the tasks folder, a URL, a suite's task, a spec file, a dataset
file or a script. `RUN` is a run's id, or its name if that is unique. `--help` explains any
command, and `rollboard --version` names the release.

With `--json`, standard output is one strict JSON value, the same as the API's; that of `play` and `draft
--preview` is not public. Progress and warnings go to standard error. The exit status is 0 when done, 1 when
the work failed or an awaited run did not succeed, and 2 for bad input. Ctrl+C ends a `--wait` and leaves the
run going.

A command uses the runner at `ROLLBOARD_URL`, else the one that is up for the data folder, else it is its own
runner while it lasts. Then a started job goes on, but a queued one waits for the next command and gets that
command's environment variables.

- `ROLLBOARD_HOME`: the data folder. The default is the platform's, `~/.local/share/rollboard` on Linux.
- `ROLLBOARD_URL`: a runner elsewhere. With it, `serve` shows that runner's runs and starts none of its own.
- `ROLLBOARD_TOKEN`: the API's bearer token. The default is the content of `token` in the data folder.
"""

# A command function's docstring is its --help text. Commands call the runner through `connection.connect`,
# and print through `output`.
