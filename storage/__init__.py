"""The SQLite store: schema, migrations and queries by subject."""
