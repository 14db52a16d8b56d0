"""A comparison as tables of text for the pages, the terminal and the report, and as CSV."""

import csv
import io
from collections.abc import Iterator, Sequence
from typing import Any

from rollboard.backend.analysis.verdicts import like_pairs
from rollboard.backend.schemas import formatting
from rollboard.backend.schemas.comparisons import CaseChange, Comparison, Pair, PolicyScore, Score

Table = list[dict[str, str]]
_TURNS_COLUMN = "turns"
_REGRESSIONS_SHOWN = 10
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n", "\uff1d", "\uff0b", "\uff0d", "\uff20")


def scenario_names(comparison: Comparison) -> list[str]:
    return list(dict.fromkeys(score.name for policy in comparison.policies for score in policy.scenarios))


def score_table(comparison: Comparison, by_scenario: bool = False) -> Table:
    """Return a row for each policy or, with `by_scenario`, for each scenario and policy."""
    columns = _task_columns(comparison)
    if not by_scenario:
        return [{"Policy": policy.label, **_score_cells(policy, columns)} for policy in comparison.policies]
    rows = [
        {"Scenario": score.name, "Policy": policy.label, **_score_cells(score, columns)}
        for policy in comparison.policies
        for score in policy.scenarios
    ]
    order = {name: place for place, name in enumerate(scenario_names(comparison))}
    return sorted(rows, key=lambda row: order[row["Scenario"]])


def sample_sizes(comparison: Comparison) -> list[str]:
    """Return every k for which some policy has a pass@k, in order."""
    return sorted({k for policy in comparison.policies for k in policy.pass_at_k}, key=int)


def pass_at_k_table(comparison: Comparison) -> Table:
    """Return a row for each policy that was sampled or played a case more than once."""
    sizes = sample_sizes(comparison)
    return [
        {
            "Policy": policy.label,
            "Decoding": formatting.decoding(policy.temperature),
            "Samples": str(policy.samples),
            **{f"pass@{k}": formatting.pass_at_k(policy, k) for k in sizes},
        }
        for policy in comparison.policies
        if policy.samples > 1 or policy.temperature
    ]


def pair_table(comparison: Comparison) -> Table:
    """Return a row for each pair of policies, except a greedy with a sampled one."""
    labels = {policy.name: policy.label for policy in comparison.policies}
    return [
        {
            "Policy": labels[pair.b],
            "Against": labels[pair.a],
            "Verdict on reward": formatting.verdict(pair),
            "Reward": formatting.number(pair.delta, "+"),
            "95% interval": formatting.delta_interval(pair),
            "Success (95% interval)": formatting.success_gain(pair),
            "Wins / ties / losses": formatting.wins_ties_losses(pair),
            "Cases": formatting.case_count(pair),
            "Detectable gain": formatting.detectable_gain(pair),
        }
        for pair in like_pairs(comparison)
    ]


def worst_regressions(changes: Sequence[CaseChange]) -> list[CaseChange]:
    """Return the first few regressions among changes that are sorted worst first."""
    return [each for each in changes if each.is_regression][:_REGRESSIONS_SHOWN]


def change_table(comparison: Comparison, pair: Pair, changes: Sequence[CaseChange]) -> Table:
    """Return a row for each case, with both policies' results."""
    labels = {policy.name: policy.label for policy in comparison.policies}
    return [
        {
            "Scenario": each.b.scenario,
            "Seed": str(each.b.seed),
            "Change": formatting.number(each.delta, "+"),
            f" {labels[pair.a]}": each.a_result,
            f" {labels[pair.b]}": each.b_result,
            "Asked": each.b.question,
            "Last reply": each.b.reply,
        }
        for each in changes
    ]


def render_csv(comparison: Comparison) -> str:
    """Return CSV with a row for each policy, policy's scenario, pair and caution, told apart by `kind`."""
    rows = list(_csv_rows(comparison))
    text = io.StringIO()
    writer = csv.writer(text)
    names = list(dict.fromkeys(name for row in rows for name in row))
    writer.writerows([names, *([escape_formula(row.get(name)) for name in names] for row in rows)])
    return f"\ufeff{text.getvalue()}"  # Without a byte order mark, Excel does not read it as UTF-8.


def _task_columns(comparison: Comparison) -> list[str]:
    names = dict.fromkeys(name for policy in comparison.policies for name in policy.columns)
    return [name for name in names if name != _TURNS_COLUMN]


def _score_cells(score: Score, columns: list[str]) -> dict[str, str]:
    def mean_of(name: str) -> str:
        return f"{score.columns[name]:.2f}" if name in score.columns else formatting.MISSING

    success = formatting.percent(score.success_rate)
    reward = formatting.number(score.mean_reward)
    if score.success_interval:
        success += f" ({formatting.value_range(score.success_interval, True)})"
    if score.reward_interval:
        reward += f" ({formatting.value_range(score.reward_interval)})"
    return {
        "Success": success,
        "Reward": reward,
        "Turns": mean_of(_TURNS_COLUMN),
        "Scored": str(score.scored),
        "Invalid": str(score.invalid),
        "Unscored": str(score.unscored),
        # The leading space keeps a task's column apart from the fixed ones, whatever its name.
        **{f" {name}": mean_of(name) for name in columns},
    }


def _csv_rows(comparison: Comparison) -> Iterator[dict[str, Any]]:
    labels = {policy.name: policy.label for policy in comparison.policies}
    for policy in comparison.policies:
        yield _score_row("policy", policy, policy)
    for policy in comparison.policies:
        yield from (_score_row("scenario", policy, score) for score in policy.scenarios)
    for pair in comparison.pairs:
        measures = pair.model_dump(exclude={"a", "b", "n", "summary", "explanation"})
        yield {
            "kind": "pair",
            "policy": labels[pair.b],
            "against": labels[pair.a],
            "cases": pair.n,
            **measures,
        }
    yield from ({"kind": "caution", "note": caution} for caution in comparison.cautions)


def _score_row(kind: str, policy: PolicyScore, score: Score) -> dict[str, Any]:
    reward, success = (each or (None, None) for each in (score.reward_interval, score.success_interval))
    return {
        "kind": kind,
        "run": policy.run_id,
        "policy": policy.label,
        "scenario": score.name if kind == "scenario" else None,
        **score.model_dump(include={"cases", "scored", "invalid", "unscored"}),
        **dict(zip(("mean_reward", "reward_low", "reward_high"), (score.mean_reward, *reward), strict=True)),
        **dict(
            zip(("success_rate", "success_low", "success_high"), (score.success_rate, *success), strict=True)
        ),
        **{f"mean {name}": value for name, value in score.columns.items()},
        "temperature": policy.temperature,
        "samples": score.samples,
        **{name: value for k in score.pass_at_k for name, value in _pass_at_k_cells(score, k).items()},
    }


def _pass_at_k_cells(score: Score, k: str) -> dict[str, float | None]:
    low, high = score.pass_at_k_intervals[k] or (None, None)
    cells = {"": score.pass_at_k[k], "_low": low, "_high": high, "_cases": score.pass_at_k_cases[k]}
    return {f"pass_at_{k}{ending}": value for ending, value in cells.items()}


def escape_formula(cell: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would run as a formula, such as =A1."""
    is_risky = isinstance(cell, str) and (
        cell.startswith(_FORMULA_STARTS) or cell.lstrip().startswith(_FORMULA_STARTS)
    )
    return f"'{cell}" if is_risky else cell
