"""Click the quick start in Chromium and watch it to the end, as a new user would.

    .venv/bin/python benchmarks/live_page.py

Reports the time from click to result, how long each step took to reach the chart, and the peak memory
of the dashboard and the job together. It uses a new data folder and the usual model cache.
"""

import json
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil

from rollboard import Client
from rollboard.backend.core.home import Home
from rollboard.backend.schemas.events import MetricsEvent, read_events

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.browser import open_page
from support.processes import ROLLBOARD, kill_jobs, server

# Notes, inside the page, when each step's point first reaches the KL chart.
WATCH_CHART = """() => {
    window.drawnAt = {};
    setInterval(() => {
        const step = document.querySelector(".st-key-curve-KL .js-plotly-plot")?.data?.[0]?.x?.at(-1);
        if (step) window.drawnAt[step] ??= Date.now() / 1000;
    }, 50);
}"""


def sample_memory(server_pid: int, samples: list[int]) -> None:
    while psutil.pid_exists(server_pid):
        with suppress(psutil.Error):
            dashboard = psutil.Process(server_pid)
            samples.append(
                sum(each.memory_info().rss for each in [dashboard, *dashboard.children(recursive=True)])
            )
        time.sleep(0.2)


def step_end_times(events: Path) -> dict[int, float]:
    ended, offset = {}, 0
    while offset < events.stat().st_size:
        batch, offset = read_events(events, offset)
        for each in filter(None, batch):
            if isinstance(each.event, MetricsEvent) and "kl" in each.event.values:
                ended[each.event.step] = each.time
    return ended


def measure(home: Home) -> dict[str, float]:
    memory: list[int] = []
    with (
        server(home, [*ROLLBOARD, "serve", "--port", "0", "--no-browser"]) as (process, url),
        open_page() as page,
    ):
        threading.Thread(target=sample_memory, args=(process.pid, memory), daemon=True).start()
        page.goto(url)
        page.evaluate(WATCH_CHART)
        page.get_by_role("button", name="Quick start").click()
        clicked = time.time()
        page.locator(".rb-cards").wait_for(timeout=3_600_000)
        seconds = time.time() - clicked
        drawn = page.evaluate("window.drawnAt")
        with Client(url, home.token()) as client:
            (run,) = client.runs()
    ended = step_end_times(home.run_folder(run.id).events(1))
    delays = [
        min(at for shown, at in drawn.items() if int(shown) >= step) - end for step, end in ended.items()
    ]
    return {
        "click_to_result_seconds": seconds,
        "steps": len(delays),
        "step_to_chart_median_seconds": median(delays),
        "step_to_chart_worst_seconds": max(delays),
        "peak_gb": max(memory) / 1e9,
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        try:
            print(json.dumps(measure(Home(Path(folder))), indent=2))
        finally:
            kill_jobs(Home(Path(folder)))
