"""Commands that compare policies and runs."""

import difflib
from pathlib import Path
from typing import Annotated

import typer

from rollboard.backend.analysis import tables
from rollboard.backend.analysis.verdicts import headline_pairs, other_pairs, power_notes, regression_pairs
from rollboard.backend.client.cli.connection import connect
from rollboard.backend.client.cli.output import (
    JsonFlag,
    note,
    print_json,
    print_rows,
    print_table,
    save_file,
    say,
)
from rollboard.backend.core.diffs import format_json
from rollboard.backend.schemas import formatting
from rollboard.backend.schemas.comparisons import Comparison

Runs = Annotated[list[str], typer.Argument(metavar="RUN...", help="One or more runs.")]


def compare(
    run: Runs,
    policy: Annotated[list[str] | None, typer.Option(help="Compare only this policy. Repeatable.")] = None,
    cases: Annotated[
        bool, typer.Option("--cases", help="Add every measure by scenario, and the worst regressions.")
    ] = False,
    csv: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the comparison as CSV.")
    ] = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a self-contained report.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Compare the policies that runs evaluated, case by case."""
    with connect() as client:
        comparison = client.compare(run, policy or ())
        if csv is not None:
            save_file(csv, client.report(run, "csv", policy or ()))
        if html is not None:
            save_file(html, client.report(run, "html", policy or ()))
        changes = [
            (pair, client.compare_cases(run, pair.a, pair.b))
            for pair in regression_pairs(comparison)
            if cases
        ]
    for caution in comparison.cautions:
        note(f"Warning: {caution}")
    if as_json:
        return print_json(comparison)
    print_comparison(comparison)
    if cases:
        print_rows(tables.score_table(comparison, by_scenario=True))
    for pair, found in changes:
        worst = tables.worst_regressions(found)
        rows = zip(worst, tables.change_table(comparison, pair, worst), strict=True)
        print_rows([{"Episodes": f"{each.a.id} {each.b.id}", **row} for each, row in rows])
    return None


def print_comparison(comparison: Comparison) -> None:
    """Print the scores, pass@k, the success by scenario, the pairs and the headline verdicts."""
    print_rows(tables.score_table(comparison))
    print_rows(tables.pass_at_k_table(comparison))
    if len(scenarios := tables.scenario_names(comparison)) > 1:
        rates = [
            {each.name: each.success_rate for each in policy.scenarios} for policy in comparison.policies
        ]
        print_table(
            ["Success on", *(policy.label for policy in comparison.policies)],
            ([name, *(formatting.percent(each.get(name)) for each in rates)] for name in scenarios),
        )
    print_rows(tables.pair_table(comparison))
    for line in power_notes(comparison, other_pairs(comparison)):
        say(line)
    for pair in headline_pairs(comparison):
        say(f"{pair.summary}.", "bold")
        say(pair.explanation)
        for sentence in pair.worse_scenarios:
            say(sentence, "bold yellow")


def diff(run: Runs, as_json: JsonFlag = False) -> None:
    """Show only the settings, versions and prompts in which runs differ."""
    with connect() as client:
        found = client.differences(run)
    if as_json:
        return print_json(found)
    for heading, values in (("setting", found.settings), ("version", found.versions)):
        if values:
            print_table(
                [heading, *found.runs], ([name, *map(format_json, row)] for name, row in values.items())
            )
        else:
            say(f"No {heading} differs.")
    known = [(name, text) for name, text in zip(found.runs, found.prompts, strict=False) if text is not None]
    for name, text in known[1:]:
        lines = difflib.unified_diff(
            known[0][1].splitlines(), text.splitlines(), known[0][0], name, lineterm=""
        )
        say("\n".join(lines))
    return say(found.prompts_note)
