"""`python -m rollboard` is the `rollboard` command."""

from rollboard.backend.cli.main import main

main()
