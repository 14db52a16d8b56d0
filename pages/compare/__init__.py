"""Comparing results: policies on the same held-out cases (`page`), and runs' curves (`overlay`)."""
