"""`python -m rollboard` is the `rollboard` command."""

from rollboard.backend.client.cli.main import main

main()
