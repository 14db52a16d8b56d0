"""The bundled tasks, one folder each. `envs.registry` lists them.

In each folder, task.py builds the `Task` and simulator.py is the environment (math uses that of `envs.data`).
Start with `bank`, the simplest. common.py holds what several tasks share.
"""
