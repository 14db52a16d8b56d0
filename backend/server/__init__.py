"""The queue, the supervisor and the executor that starts jobs."""
