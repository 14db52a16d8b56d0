"""The job of a run that Unsloth or AReaL trains.

The engine only samples and updates weights, as a script in its own interpreter (see `training.engines`). The
job does the rest as for any run, so the task's code, its graders and its server stay on this side.

- `phases`: the warm start before the script, and validation and the held-out evaluation after it.
- `interpreter`: checks the engine's environment, and starts its script.
- `session`: answers the script while it trains, and keeps its checkpoints.
- `scoring`: gets each case's prompt from the task, and has the task grade the script's replies.
"""
