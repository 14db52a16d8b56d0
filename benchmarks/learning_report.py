"""The tables, targets and picture of learning.py."""

from collections import defaultdict
from pathlib import Path
from shutil import which
from statistics import fmean

from learning_runs import METHODS, Result

from rollboard.backend.client.cli.output import print_table

TARGETS = {"bank-calls": 0.85, "flatmate": 0.9, "audit": 0.6, "maze-steps": 0.7}  # Mean greedy success.
MAX_MINUTES = 30
_LINES = {"default": ("Defaults", "#0b6bcb"), "grpo": ("Plain GRPO", "#d9730d")}
_COLUMNS = 4


def _by_task(results: list[Result]) -> dict[str, list[Result]]:
    found = defaultdict(list)
    for each in sorted(results, key=lambda each: (METHODS.index(each.method), each.seed)):
        found[each.task].append(each)
    return dict(sorted(found.items(), key=lambda item: (item[0] not in TARGETS, item[0])))


def print_results(results: list[Result]) -> None:
    names = ["task", "method", "seed", "random", "base", "start", "greedy", "sampled", "gain_interval"]
    names += ["steps", "training_minutes", "minutes"]

    def cell(value: object) -> str:
        if isinstance(value, tuple):
            return " to ".join(map(cell, value))
        return f"{value:.3g}" if isinstance(value, float) else "" if value is None else str(value)

    rows = [each for of_task in _by_task(results).values() for each in of_task]
    print_table(names, ([cell(getattr(each, name)) for name in names] for each in rows))


def _targets(task: str, runs: list[Result]) -> dict[str, bool]:
    mean = fmean(each.greedy for each in runs)
    met = {
        "three seeds": len(runs) >= 3,
        f"at most {MAX_MINUTES} minutes a run": all(each.minutes <= MAX_MINUTES for each in runs),
    }
    if task in TARGETS:
        met[f"mean success at least {TARGETS[task]:.0%}"] = mean >= TARGETS[task]
    else:
        met["half way from random play to the best"] = mean >= fmean((e.random + e.best) / 2 for e in runs)
    if task == "bank-calls":
        met["worst success at least 75%"] = all(each.greedy >= 0.75 for each in runs)
        met["40 points above the constrained base"] = mean - fmean(each.base for each in runs) >= 0.4
    if task == "flatmate":
        met["most cases of each scenario"] = all(min(each.scenarios.values()) > 0.5 for each in runs)
    if task == "flatmate" or task not in TARGETS:
        met["each gain's interval above 0"] = all((each.gain_interval[0] or 0) > 0 for each in runs)
    return met


def print_targets(results: list[Result]) -> bool:
    """Print each target of the tasks that were run, and return whether all were met."""
    rows = [
        (task, target, is_met)
        for task, runs in _by_task([each for each in results if each.method == "default"]).items()
        for target, is_met in _targets(task, runs).items()
    ]
    print_table(["task", "target", "met"], rows)
    return all(is_met for *_, is_met in rows)


def draw_curves(results: list[Result], path: Path) -> None:
    """Draw every run's validation curve, with a panel for each task."""
    from playwright.sync_api import sync_playwright
    from plotly.subplots import make_subplots

    tasks = _by_task([each for each in results if each.method in _LINES])
    rows, named = -(-len(tasks) // _COLUMNS), set()
    figure = make_subplots(rows, _COLUMNS, subplot_titles=list(tasks), vertical_spacing=0.4 / rows)
    for place, runs in enumerate(tasks.values()):
        panel = {"row": place // _COLUMNS + 1, "col": place % _COLUMNS + 1}
        for run in runs:
            (name, color), (minutes, scores) = _LINES[run.method], zip(*run.curve, strict=True)
            style = {"mode": "lines", "line": {"color": color, "width": 2}, "showlegend": name not in named}
            figure.add_scatter(x=minutes, y=scores, name=name, **style, **panel)
            named.add(name)
        is_success = runs[0].best is None
        axis = {"range": [-0.02, 1.02], "tickformat": ".0%"} if is_success else {}
        title = "Validation success" if is_success else "Validation reward"
        figure.update_yaxes(title=title, title_standoff=2, **axis, **panel)
        figure.update_xaxes(title="Minutes of training", **panel)
    legend = {"orientation": "h", "yref": "container", "y": 0.99, "yanchor": "top"}
    figure.update_layout(template="simple_white", width=1300, height=320 * rows, legend=legend)
    figure.update_layout(margin={"l": 60, "r": 20, "t": 70, "b": 50})
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=which("chromium")).new_page()
        page.set_content(figure.to_html(config={"staticPlot": True}))
        page.locator(".plotly-graph-div").screenshot(path=path)
