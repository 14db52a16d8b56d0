"""The `rollboard` command. `main` lists every subcommand, and names the function behind it.

A command function's docstring is its --help text. Commands call the runner through `connection.connect`, and
print through `output`.
"""
