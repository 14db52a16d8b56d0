"""How long every page and tab takes to be drawn in Chromium, and the dashboard's peak memory."""

import re
import time
from collections import defaultdict
from pathlib import Path
from statistics import median
from urllib.parse import urlencode

from dashboard_store import RARE_WORD, bank_server
from support.browser import open_page
from support.processes import ROLLBOARD, server

# True once the script has ended, the awaited element shows, and every chart and table has been painted.
_IS_DRAWN = """([selector, text]) => {
    const shown = query => [...document.querySelectorAll(query)].filter(each => each.offsetParent);
    return document.querySelector('[data-test-script-state="notRunning"]')
        && shown(selector).some(each => each.textContent.includes(text))
        && !shown('[data-testid="stSkeleton"], [data-stale="true"]').length
        && shown('[data-testid="stPlotlyChart"]').every(each => each.querySelector(".main-svg .xtick"))
        && shown('[data-testid="stDataFrame"]').every(each => each.querySelector("canvas"));
}"""
_NEXT_FRAME = "() => new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
_CHART, _TABLE, _TAB = '[data-testid="stPlotlyChart"]', '[data-testid="stDataFrame"]', '[role="tabpanel"]'
_RUN_TABS = {
    "By scenario": (".st-key-scenario-Success", ""),
    "Latest replies": (f".st-key-replies {_TABLE}", ""),
    "Re-run": (_TAB, "Episodes to play"),
    "Export": (_TAB, "An export holds"),
    "Log": (_TAB, "Nothing is logged"),
    "Spec": (f"{_TAB} code", "task:"),
}
_LAUNCH_TABS = ("Rollouts", "LoRA", "Sampling", "Warm start", "Evaluation", "Compute", "Environment")


class _Visitor:
    """Opens pages and tabs, and records in `seconds` how long each takes to be drawn."""

    def __init__(self, page, url, screenshots):
        self.page, self._url, self._screenshots = page, url, screenshots
        self.seconds, self._opened = {}, ""

    def time(self, name, act, selector, text=""):
        started = time.perf_counter()
        act()
        self.page.wait_for_function(_IS_DRAWN, arg=[selector, text], polling=40, timeout=60_000)
        self.page.evaluate(_NEXT_FRAME)
        self.seconds[name] = time.perf_counter() - started
        assert not self.page.get_by_test_id("stException").count(), name
        if self._screenshots:
            self.page.screenshot(path=self._screenshots / f"{re.sub(r'[^A-Za-z0-9]+', '-', name)}.png")

    def open(self, name, path, selector, text="", **query):
        """Time a page as opened from a pasted link, which loads the whole application again."""
        self._opened, address = name, f"{self._url}/{path}?{urlencode(query, doseq=True)}"
        self.page.goto("about:blank")
        self.time(name, lambda: self.page.goto(address, wait_until="commit"), selector, text)

    def tab(self, tab, selector, text=""):
        button = self.page.get_by_role("tab", name=tab, exact=True)
        self.time(f"{self._opened}: {tab}", button.click, selector, text)

    def search(self, name, words, selector, text):
        box = self.page.get_by_role("textbox", name="Text", exact=True)
        box.fill(words)
        self.time(name, lambda: box.press("Enter"), selector, text)


def _visit_all(visit, ids, endpoint):
    longest, compared, (episode, *_, other) = ids["long"][0], ids["compared"], ids["episodes"]
    visit.open("first visit", "", _TABLE)
    visit.open("first chart", "run", _CHART, id=ids["usual"][-1])
    visit.open("runs", "", _TABLE)
    for name, run in (("run", compared[0]), ("longest run", longest)):
        visit.open(name, "run", ".st-key-curve-Counts", id=run)
        for tab, awaited in _RUN_TABS.items():
            visit.tab(tab, *awaited)
    visit.open("evaluation run", "run", ".rb-cards", id=ids["bank"])
    visit.tab("Endpoint", _TAB, "Inspect this endpoint")
    visit.open("groups of the longest run", "groups", ".rb-group", run=longest)
    visit.search("search: a word in one reply", RARE_WORD, '[data-testid="stCaptionContainer"]', "1 group.")
    visit.search("search: a word in most", "verify", '[data-testid="stCaptionContainer"]', " groups.")
    visit.search("search: a word in none", "no such words", '[data-testid="stCaptionContainer"]', "No group")
    visit.open("episode", "episode", "textarea", id=episode)
    visit.open("side by side", "beside", ".rb-pair", a=episode, b=other)
    for name, runs in (("compare 1 run", compared[1:2]), ("compare 5 runs", compared[:5])):
        visit.open(name, "compare", f".st-key-regressions {_TABLE}", run=runs)
        visit.tab("Every policy", f".st-key-cases {_TABLE}")
    visit.open(
        f"compare {len(compared)} runs",
        "compare",
        f".st-key-regressions {_TABLE}",
        run=compared,
    )
    visit.open(
        f"compare all policies of {len(compared)} runs",
        "compare",
        f".st-key-regressions {_TABLE}",
        run=compared,
        policy=["base", "warm-start", "trained", "expert"],
    )
    visit.open("curves of 20 runs", "curves", f".st-key-differing-Setting {_TABLE}", run=ids["usual"])
    visit.open("curves of the long runs", "curves", f".st-key-differing-Setting {_TABLE}", run=ids["long"])
    visit.open("runs, 5 ticked", "", f".st-key-differing-Setting {_TABLE}", selected=ids["usual"][:5])
    visit.open("new run", "launch", "code", "task:")
    visit.open("new run, advanced", "launch", f"{_TAB} label", advanced=True)
    for tab in _LAUNCH_TABS:
        visit.tab(tab, f"{_TAB} label")
    visit.open("new evaluation", "launch", "code", "task:", kind="eval")
    visit.open("endpoint", "endpoint", "button", "Connect", url=endpoint)
    visit.time("endpoint: Connect", visit.page.get_by_role("button", name="Connect").click, _TAB, "Reset")
    visit.tab("Preflight", _TAB, "Run the checks")
    visit.tab("Task", f"{_TAB} textarea")
    visit.tab("Schemas", f"{_TAB} [data-testid='stJson'], {_TAB} code")


def _peak_mb(pid):
    """Return the kernel's high-water mark of a process's memory, which misses no peak. Linux only."""
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 / 1e6


def measure(store, passes, screenshots):
    times, memory = defaultdict(list), []
    if screenshots:
        screenshots.mkdir(parents=True, exist_ok=True)
    for _ in range(passes):
        with (
            server(store.home, [*ROLLBOARD, "serve", "--port", "0", "--no-browser"]) as (process, url),
            bank_server() as endpoint,
            open_page() as page,
        ):
            visitor = _Visitor(page, url, screenshots)
            _visit_all(visitor, store.ids, endpoint)
            memory.append(_peak_mb(process.pid))
        for name, seconds in visitor.seconds.items():
            times[name].append(seconds)
    seconds = {name: median(each) for name, each in times.items()}
    first = {name: seconds.pop(name) for name in ("first visit", "first chart")}
    searches = {name: seconds.pop(name) for name in list(seconds) if name.startswith("search")}
    return {
        "seconds": seconds,
        "seconds_with_a_new_server_and_browser": first,
        "search_seconds": searches,
        "slowest_page_seconds": max(seconds.values()),
        "slowest_search_seconds": max(searches.values()),
        "peak_mb": max(memory),
    }
