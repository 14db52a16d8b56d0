"""What runs inside a user's own trainer and reports its run to Rollboard.

`RollboardCallback` and `rollboard.init` write events to an `Outbox` on disk. A local runner collects them
there, and a `Sender` posts them to a remote one. This package may need only the standard library, so that it
works in any environment.
"""
