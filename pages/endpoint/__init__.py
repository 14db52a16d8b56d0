"""The endpoint page: connect to an OpenEnv server, play it, check it, and make a task of it.

Start at `page`. Its tabs share one `state.Inspection`.
"""
