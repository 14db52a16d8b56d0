"""The runner's HTTP interface."""
