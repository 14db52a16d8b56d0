"""The child processes in which torch and users' code run, so that the server never loads either.

A run is a tree of processes that outlives the server:

- `watchdog` is what an executor starts. It starts the job, passes a stop on, and cleans up after it.
- `__main__` is the job. It reads the order in the run's folder and calls `train`, `evaluate` or `script`. All
  that the server learns of its progress goes through `reporter`.
- `worker` is each further rank of a distributed run. The job starts them with `launcher`, and they find each
  other through `rendezvous`.

Three more processes work outside the queue:

- `probe` answers one question from the server, such as whether a spec is supported, or plays a fork
  (`forks`).
- `model_worker` keeps a model loaded for the inspector.
- `export` builds and uploads one export.

The other modules are parts that these share. Entry points import torch late: it takes seconds to load, and
reads variables that `process.prepare_process` must set first.
"""
