"""The built-in graders, which decide whether a reply to a dataset's question is right.

The setting `dataset.grader` names one: `exact`, `math`, `regex` or `json_schema` (in schemas.py).
`envs.data.task` matches on that name and calls the module's `is_right`.

`exact` compares in place. The others could run for ever on a bad reply, so their `is_right` calls
`process.run_grader`, which sends the name and the arguments to a worker process. There `worker._GRADERS` maps
the name to the module's `compare`, which runs under time and memory limits. Importing a grader is therefore
cheap. A grader that reaches no verdict raises Ungradable, and the episode is unscored rather than wrong.

To add a grader, write its module, then add its name to `DatasetSettings.grader`, to the match in
`envs.data.task` and, if it needs the limits, to `worker._GRADERS`.
"""
