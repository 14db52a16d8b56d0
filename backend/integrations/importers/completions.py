"""Read TRL's completions_*.parquet files as training episodes."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from statistics import fmean
from typing import Any

import numpy as np

from rollboard.backend.core.errors import BadInput
from rollboard.backend.envs.data.rows import Row
from rollboard.backend.integrations.attach.replies import played_episodes
from rollboard.backend.integrations.importers.parsed import MAX_EPISODES, ParsedEpisode, ParsedRun
from rollboard.backend.schemas.curves import Curve, Curves
from rollboard.backend.schemas.events import PlayedEpisode
from rollboard.backend.schemas.group_filter import MAX_STEP

_TRL_COLUMNS = {"step", "prompt", "completion", "advantage"}

Batch = list[Mapping[str, Any]]


def is_completions(row: Row) -> bool:
    """Return whether a row has the columns of a TRL completions file."""
    return row.cells.keys() >= _TRL_COLUMNS and type(row.cells["step"]) is int


def add_completions(run: ParsedRun, rows: Iterable[Row]) -> None:
    """Add the saved replies to a run as episodes, and curves of their means if it has none.

    The files hold neither the group size nor the reward weights, so both are inferred.
    """
    if not (batches := _training_batches(rows, run)):
        return
    numeric = dict.fromkeys(
        name for batch in batches.values() for name, cell in batch[0].items() if type(cell) is float
    )
    numbers = [name for name in numeric if name not in _TRL_COLUMNS]
    # A column without a curve of its own is an extra that a reward function logged.
    functions = [name for name in numbers if f"rewards/{name}/mean" in run.curves] or numbers
    if (weights := _infer_weights(run.curves, functions)) is None:
        run.notes.append(
            "The replies' files do not hold the reward functions' weights, so each reply shows the plain "
            f"sum of {', '.join(functions) or 'nothing'}."
        )
    by_prompt = (groupby(batch, lambda row: row["prompt"]) for batch in batches.values())
    group_size = math.gcd(*(len(list(same)) for groups in by_prompt for _, same in groups))
    for step, batch in batches.items():
        columns = {name: [row.get(name) for row in batch] for name in (*_TRL_COLUMNS, *functions)}
        rewards = {name: columns[name] for name in functions}
        for each in played_episodes(
            columns["prompt"], columns["completion"], rewards, columns["advantage"], group_size, weights
        ):
            played = PlayedEpisode(**each)
            run.episodes.append(ParsedEpisode("train", "training", step, played, played.episode.scenario.key))
    if not run.curves:
        run.curves = _mean_curves(run.episodes)
        run.notes.append("There is no trainer state, so the curves are the means of the saved replies.")


def _training_batches(rows: Iterable[Row], run: ParsedRun) -> dict[int, Batch]:
    by_step: dict[int, Batch] = {}
    for count, row in enumerate(rows):
        if count == MAX_EPISODES:
            raise BadInput(f"it has more than {MAX_EPISODES:,} replies. Move some completions files away.")
        if not is_completions(row) or not 0 <= row.cells["step"] <= MAX_STEP:
            raise BadInput(f"{row.place} lacks TRL's step, prompt, completion or advantage.")
        by_step.setdefault(row.cells["step"], []).append(row.cells)
    eval_steps = run.curves["eval_reward"].steps.tolist() if "eval_reward" in run.curves else []
    if evaluated := by_step.keys() & set(eval_steps):
        run.notes.append(
            f"The replies of {len(evaluated)} of its steps are left out: TRL wrote an evaluation's over them."
        )
    batches, last = {}, ""
    for step in sorted(by_step.keys() - evaluated):
        # TRL saves a batch again at each step that trains on it.
        if (content := repr([{**row, "step": 0} for row in by_step[step]])) != last:
            batches[step], last = by_step[step], content
    return batches


def _infer_weights(curves: Curves, functions: Sequence[str]) -> dict[str, float] | None:
    """Infer the reward functions' weights, or return None if the curves do not determine them.

    The logged reward is the weighted sum of the functions' logged means.
    """
    needed = ["reward", *(f"rewards/{name}/mean" for name in functions)]
    if not functions or not all(name in curves for name in needed):
        return None
    if any(not np.array_equal(curves[name].steps, curves["reward"].steps) for name in needed):
        return None
    table = np.array([curves[name].values for name in needed]).T
    table = table[(np.abs(table) < 1e100).all(axis=1)]
    total, means = table[:, 0], table[:, 1:]
    if len(table) and np.allclose(means.sum(axis=1), total, atol=1e-5):
        return dict.fromkeys(functions, 1.0)
    if len(table) <= len(functions):
        return None
    weights, _, rank, _ = np.linalg.lstsq(means, total)
    is_determined = rank == len(functions) and np.allclose(means @ weights, total, atol=1e-5)
    return dict(zip(functions, weights.round(4).tolist(), strict=True)) if is_determined else None


def _mean_curves(episodes: Sequence[ParsedEpisode]) -> dict[str, Curve]:
    values: dict[str, dict[int, list[float]]] = {}
    for each in episodes:
        if (episode := each.played.episode).reward is not None:
            parts = {f"rewards/{name}/mean": value for name, value in episode.rewards.items()}
            for name, value in {"reward": episode.reward, **parts}.items():
                values.setdefault(name, {}).setdefault(each.step, []).append(value)
    return {
        name: Curve.of([(step, fmean(own)) for step, own in steps.items()]) for name, steps in values.items()
    }
