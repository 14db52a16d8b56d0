"""Turning admitted runs into jobs, and their events into rows.

A run waits in the `queue`. The `supervisor` assigns it one of the `slots`, begins one of its `attempts`,
and starts a job through an `executor`. `ingest` stores what the job reports.
"""
