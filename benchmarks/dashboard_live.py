"""What live pages cost: the points that they fetch, and how much ten of them slow a real training run."""

import tempfile
import threading
import time
from collections import defaultdict
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from statistics import fmean

import numpy as np
import psutil
from dashboard_store import METRICS
from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg
from support.browser import open_page, wait_for_chart
from support.live_runs import live_run, recording_dashboard
from support.processes import ROLLBOARD, kill_jobs, server
from websockets.sync.client import connect

from rollboard import Client
from rollboard.backend.core.home import Home
from rollboard.backend.schemas.events import MetricsEvent, read_events

PAGES = 10
_OLD_STEPS, _NEW_STEPS = 2000, 5


@contextmanager
def _new_home():
    with tempfile.TemporaryDirectory() as folder:
        try:
            yield Home(Path(folder))
        finally:
            kill_jobs(Home(Path(folder)))


def measure_new_points():
    """Count the points that a run's page fetches when it opens, and then for each new step."""
    with _new_home() as home, live_run(home) as run:
        for step in range(1, _OLD_STEPS + 1):
            run.reporter.metrics(step, dict.fromkeys(METRICS, 0.1))
        run.store()
        with recording_dashboard(home) as (url, sent), open_page() as page:
            page.goto(f"{url}/run?id={run.id}")
            wait_for_chart(page, "curve-KL", f"data[0].x.at(-1) == {_OLD_STEPS}")
            at_first = len(sent)
            for step in range(_OLD_STEPS + 1, _OLD_STEPS + _NEW_STEPS + 1):
                run.reporter.metrics(step, dict.fromkeys(METRICS, 0.1))
                wait_for_chart(page, "curve-KL", f"data[0].x.at(-1) == {step}")
    return {
        "curves_on_the_page": len({name for name, _ in sent}),
        "points_fetched_on_opening": at_first,
        "points_fetched_for_each_new_step": (len(sent) - at_first) / _NEW_STEPS,
        "points_fetched_twice": len(sent) - len(set(sent)),
    }


def _simulate_viewer(url, run_id, done, draws):
    """Act as a browser on another machine: request the page, then fire each timer that it sets."""
    timers, page_hash = {}, ""

    def ask(**more):
        message = BackMsg()
        state = {"query_string": f"id={run_id}", "page_name": "run", "page_script_hash": page_hash, **more}
        for name, value in state.items():
            setattr(message.rerun_script, name, value)
        socket.send(message.SerializeToString())

    address = f"{url.replace('http', 'ws', 1)}/_stcore/stream"
    with connect(address, subprotocols=["streamlit"], max_size=None, proxy=None, compression=None) as socket:
        ask()
        while not done.is_set():
            for fragment, (due, interval) in list(timers.items()):
                if due <= time.monotonic():
                    timers[fragment] = (due + interval, interval)
                    ask(fragment_id=fragment, is_auto_rerun=True)
            wait = min([1, *(due - time.monotonic() for due, _ in timers.values())])
            with suppress(TimeoutError):
                message = ForwardMsg.FromString(socket.recv(max(0, wait)))
                match message.WhichOneof("type"):
                    case "navigation":
                        page_hash = message.navigation.page_script_hash
                    case "stop_auto_rerun":
                        for fragment in message.stop_auto_rerun.fragment_ids:
                            timers.pop(fragment, None)
                    case "auto_rerun":
                        fragment, interval = message.auto_rerun.fragment_id, message.auto_rerun.interval
                        if fragment not in timers or timers[fragment][1] != interval:
                            timers[fragment] = (time.monotonic() + interval, interval)
                    case "delta" if "curve-KL" in message.delta.new_element.plotly_chart.id:
                        draws.append(time.time())


@contextmanager
def _remote_pages(url, run_id):
    done, draws = threading.Event(), [[] for _ in range(PAGES)]
    threads = [threading.Thread(target=_simulate_viewer, args=(url, run_id, done, own)) for own in draws]
    for thread in threads:
        thread.start()
    try:
        yield lambda: draws
    finally:
        done.set()
        for thread in threads:
            thread.join()


_RECORD_DRAWS = """() => {
    window.draws = [];
    let last;
    setInterval(() => {
        const step = document.querySelector(".st-key-curve-KL .js-plotly-plot")?.data?.[0]?.x?.at(-1);
        if (step && step !== last) window.draws.push(Date.now() / 1000);
        last = step ?? last;
    }, 1000);
}"""


@contextmanager
def _chromium_pages(url, run_id):
    """Open all ten pages in Chromium, in view at once and on the cores that train."""
    with open_page() as first:
        context = first.context.browser.new_context(viewport=first.viewport_size)
        pages = [context.new_page() for _ in range(PAGES)]
        for page in pages:
            page.goto(f"{url}/run?id={run_id}")
            page.locator(".rb-phases").wait_for()
            page.evaluate(_RECORD_DRAWS)
        yield lambda: [page.evaluate("window.draws") for page in pages]


VIEWERS = {"none": lambda *_: nullcontext(list), "remote": _remote_pages, "chromium": _chromium_pages}


def _time_watched_run(home, client, dashboard, viewers, steps):
    """Time the quick start, with a fixed seed, from the end of its second step to the end of its last."""
    evaluation = {"validate_every": 0, "episodes": 1}
    run = client.submit({"task": "bank", "steps": steps, "seed": 0, "evaluation": evaluation})
    ended, cpu, offset = {}, {}, 0
    with VIEWERS[viewers](client.url, run.id) as draws:
        while steps not in ended:
            time.sleep(0.5)
            batch, offset = read_events(home.run_folder(run.id).events(1), offset)
            for each in filter(None, batch):
                assert getattr(each.event, "status", "") != "failed", each.event.error
                if isinstance(each.event, MetricsEvent) and "kl" in each.event.values:
                    ended[each.event.step] = each.time
                    cpu[each.event.step] = np.array([sum(dashboard.cpu_times()[:2]), time.time()])
        counts = [sum(ended[2] <= at <= ended[steps] for at in own) for own in draws()]
    assert all(counts), "a page did not follow the run"
    client.stop(run.id)
    kill_jobs(home)
    used, passed = cpu[steps] - cpu[2]
    return {
        "seconds_a_step": (ended[steps] - ended[2]) / (steps - 2),
        "dashboard_share_of_a_core": used / passed,
        **({"seconds_between_redraws": (ended[steps] - ended[2]) / fmean(counts)} if counts else {}),
    }


def measure_slowdown(steps, order):
    """Train once for each kind of viewer in `order`, and compare their step times with those for "none"."""
    runs = defaultdict(list)
    with (
        _new_home() as home,
        server(home, [*ROLLBOARD, "serve", "--port", "0", "--no-browser"]) as (process, url),
        Client(url, home.token()) as client,
    ):
        for viewers in order:
            runs[viewers].append(_time_watched_run(home, client, psutil.Process(process.pid), viewers, steps))
    results = {
        viewers: {name: fmean(run[name] for run in own) for name in own[0]}
        | {"each_run_seconds_a_step": [round(run["seconds_a_step"], 3) for run in own]}
        for viewers, own in runs.items()
    }
    for viewers in results.keys() - {"none"}:
        results[viewers]["slowdown"] = (
            results[viewers]["seconds_a_step"] / results["none"]["seconds_a_step"] - 1
        )
    return results
