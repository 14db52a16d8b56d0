"""The endpoint page: a server, its live session, its preflight and the task that it gives."""
