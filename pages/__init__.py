"""The dashboard's pages, written with Streamlit.

Streamlit has no event handlers in the usual sense: on every visit and every click it calls `main.main` again
from the top. That picks a page by its URL and calls the page's `show()`, which reads its query parameters,
fetches what it needs and draws everything anew. A live page also polls, and is redrawn only when its data has
changed. Pages reach the runner only through the HTTP client, so it may be on another machine.

- `data`: the client, polling, and the caches that all open pages share.
- `components`: widgets, charts and navigation that several pages use.
- `launch`: the form for a new run or sweep, and importing runs.
- `runs`: the list of runs, one run, the queue and one sweep.
- `episodes`: one episode, two side by side, and the group browser.
- `compare`: policies on held-out cases, and runs' curves overlaid.
- `endpoint`: inspecting an OpenEnv server and making a task of it.

A function named `show_*` draws, `render_*` returns HTML, and `build_*` returns a chart or other data. Text
that we did not write (a run's name, a model's reply) must be escaped: see `components.widgets`.
"""
