"""The built-in graders. Importing one is cheap: the heavy work is done in a worker process."""
