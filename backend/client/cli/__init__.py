"""The `rollboard` command."""
