"""The runner's HTTP interface: the FastAPI app, its routes, and the servers that host it.

All routes but `/api/health` need `Authorization: Bearer TOKEN`. `GET /api/openapi.json` has the full schemas.
Each route has a method of `rollboard.Client`, whose docstring says more. `/api/inspector`, and the routes by
which jobs and attached trainers send events, are internal.

An error is `{"detail": ...}`: 401 for the token, 404 for an unknown run or episode, 422 for bad input, 413
for a body over 1 MiB, and 507 when the runner's disk is full. `scored` includes the `invalid` episodes. A
mean over no episodes is `null`, as is success where the task defines none. Non-finite metrics are `"NaN"`,
`"Infinity"` and `"-Infinity"`.

`/api/curves` answers with a NumPy `.npz` file. `steps` (int64) and `values` (float64) hold all curves end to
end, and `index` holds UTF-8 JSON with `{cursor, is_whole, lengths: {name: points}}` for each run. After a
cursor, only the points written since are sent, which may replace earlier ones. If a later attempt has begun,
or the cursor does not fit, whole curves come and `is_whole` is true.
"""

# Routes only translate between HTTP and `service.Runner`. A public route's function name becomes its OpenAPI
# operation id, and a docstring would become its description.
