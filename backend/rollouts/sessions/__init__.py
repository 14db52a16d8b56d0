"""Playing on a server that is shared, slow or down: sessions, retries, replays and outages.

An episode talks to a `RetryingEnv`, which holds a `SessionLease` on one slot of the endpoint's `Pool`, and
turns to the pool's `OutageWatch` when failures last.
"""
