"""Ranking a sweep's cells by their mean over seeds."""

from collections.abc import Iterator, Sequence
from math import comb, isfinite, sqrt
from statistics import fmean, stdev
from typing import NamedTuple

from sqlalchemy import Connection

from rollboard.backend.analysis.differences import confounding_settings, find_differences, flatten_settings
from rollboard.backend.analysis.estimates import ALPHA, Estimate, welch_difference
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.config.sweeps import cell_label
from rollboard.backend.core.errors import BadInput
from rollboard.backend.schemas.queue import RankedBy, Spread, Sweep, SweepCell, SweepRun
from rollboard.backend.schemas.runs import RESUMABLE, UNFINISHED
from rollboard.backend.server.queries.lookup import find_sweep
from rollboard.storage import episodes, metrics, runs
from rollboard.storage.database import Row

_VALIDATION_METRICS = {"success": "eval_success_rate", "reward": "eval_reward"}


class _Scores(NamedTuple):
    """One run's scores on each split, keyed by measure: "success" or "reward"."""

    validation: dict[str, float]
    held_out: Row


def rank_sweep(connection: Connection, reference: str, by: RankedBy | None = None) -> Sweep:
    """Return a sweep with its cells in rank order, a verdict and cautions.

    Cells are ranked by success rate or, if a run has none, by reward. The default split is validation,
    where every run has one, which keeps the winner's held-out score unbiased.
    """
    sweep = find_sweep(connection, reference)
    members = runs.of_sweep(connection, sweep["id"])
    policy = next((name for run in members for name in run["spec"]["evaluation"]["policies"]), "trained")
    succeeded = [run for run in members if run["status"] == "succeeded"]
    scores = {run["id"]: _load_scores(connection, run, policy) for run in succeeded}
    has_success = all(each.held_out["success"] is not None for each in scores.values())
    measure = "success" if has_success else "reward"
    is_training = all(run["spec"]["kind"] == "train" for run in members)
    can_validate = is_training and all(measure in each.validation for each in scores.values())
    if by == "validation" and not can_validate:
        raise BadInput("by: not all of this sweep's runs were checked on a validation split. Use held_out.")
    by = by or ("validation" if can_validate else "held_out")
    cells = [
        _build_cell(
            settings,
            [_build_run(run, scores.get(run["id"]), measure) for run in members if run["cell"] == index],
        )
        for index, settings in enumerate(sweep["cells"])
    ]
    cells = _rank_cells([cell for cell in cells if cell.runs], by)
    return Sweep(
        **sweep | {"cells": cells},
        policy=policy,
        measure=measure,
        ranked_by=by,
        verdict=_verdict([cell for cell in cells if cell.rank], by),
        cautions=list(_cautions(members, cells, by)),
    )


def _load_scores(connection: Connection, run: Row, policy: str) -> _Scores:
    curves = metrics.read(connection, run["number"], _VALIDATION_METRICS.values())
    step = run["provenance"].get("trained_step")
    validation = {
        measure: float(value)
        for measure, name in _VALIDATION_METRICS.items()
        if name in curves and run["provenance"].get("trained_chosen_by") in ("validation", "warm start")
        for value in curves[name][1][curves[name][0] == step]
    }
    return _Scores(validation, episodes.held_out_means(connection, run["number"], policy))


def _build_run(run: Row, scores: _Scores | None, measure: str) -> SweepRun:
    validation, held_out = scores or ({}, {})
    return SweepRun(
        **run,
        seed=run["spec"]["seed"],
        validation=validation.get(measure),
        held_out=held_out.get(measure),
        unscored=held_out.get("unscored", 0),
    )


def _build_cell(settings: Row, members: list[SweepRun]) -> SweepCell:
    spreads = {
        split: _spread([getattr(run, split) for run in members]) for split in ("validation", "held_out")
    }
    return SweepCell(rank=None, settings=settings, runs=members, **spreads)


def _spread(scores: Sequence[float | None]) -> Spread | None:
    known = [each for each in scores if each is not None and isfinite(each)]
    if not known:
        return None
    std = stdev(known) if len(known) > 1 else None
    return Spread(n=len(known), mean=fmean(known), std=std, low=min(known), high=max(known))


def _rank_cells(cells: list[SweepCell], by: RankedBy) -> list[SweepCell]:
    scored = [(cell, round(spread.mean, 12)) for cell in cells if (spread := getattr(cell, by))]
    for cell, mean in scored:
        cell.rank = 1 + sum(other > mean for _, other in scored)
    return sorted(cells, key=lambda cell: cell.rank or len(cells) + 1)


def _verdict(ranked: Sequence[SweepCell], by: RankedBy) -> str:
    """Say whether the best cell leads the second by more than seeds explain, by Welch's t-test."""
    if len(ranked) < 2:
        return ""
    best, second = (getattr(cell, by) for cell in ranked[:2])
    name, other = (cell_label(cell.settings) for cell in ranked[:2])
    if ranked[1].rank == 1:
        return f"{name} and {other} are level."
    if best.std is None or second.std is None:
        return f"{name} leads, but one seed cannot tell a lead from luck."
    if best.std == second.std == 0:
        return f"{name} leads {other}. Neither's score varies with the seed."
    means = (Estimate(each.mean, each.std / sqrt(each.n), each.n - 1) for each in (second, best))
    # The two were picked for being on top, so every pair counts as tested.
    if welch_difference(*means).p_value() * comb(len(ranked), 2) < ALPHA:
        return f"{name} leads {other} by more than the spread over seeds explains."
    return f"{name} leads, but its gap to {other} is within the spread over seeds."


def _cautions(members: Sequence[Row], cells: Sequence[SweepCell], by: RankedBy) -> Iterator[str]:
    total = len(members)
    if unfinished := sum(run["status"] in UNFINISHED for run in members):
        yield f"{unfinished} of {total} runs have yet to finish, so the ranking may change."
    if broken := sum(run["status"] in RESUMABLE for run in members):
        yield (
            f"{broken} of {total} runs failed, were lost or were stopped. They are left out, "
            "which flatters a setting that makes runs fail."
        )
    if unscored := sum(run.unscored for cell in cells for run in cell.runs):
        yield f"{unscored} held-out episodes are unscored, and are left out of the means."
    if by == "held_out" and sum(cell.rank is not None for cell in cells) > 1:
        yield "The best of several held-out scores overstates what that setting will do on new cases."
    specs = [RunSpec(**spec) for spec in {run["cell"]: run["spec"] for run in members}.values()]
    if any(spec.kind == "train" and spec.evaluation.effective_temperature for spec in specs):
        yield "Held-out scores are sampled where the evaluation's settings say so. Validation is greedy."
    if len(played := dict.fromkeys(name for spec in specs for name in spec.evaluation.policies)) > 1:
        yield f"Its runs play several policies, and are ranked by {next(iter(played))} alone."
    if unlike := confounding_settings(specs):
        yield f"The cells differ in {', '.join(unlike)}, which can change a score by itself."
    varied = {"seed", *(name for cell in cells for name in cell.settings)}
    differing = find_differences([flatten_settings(spec) for spec in specs])
    if not varied & {"task", "preset"} and (more := [name for name in differing if name not in varied]):
        yield f"The cells also differ in {', '.join(more)}, which the grid does not vary."
