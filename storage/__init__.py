"""The SQLite store: its tables (`schema`), its transactions (`database`), and queries by subject.

A query is a plain function that takes an open connection, so the caller decides what commits together. Rows
are plain dicts: this package knows none of the backend's models. An argument `run: int` is a run's row
number, and not its public id.
"""
