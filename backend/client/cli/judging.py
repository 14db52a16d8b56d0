"""The command that measures a judge."""

from typing import Annotated

import typer

from rollboard.backend.client.cli.connection import connect
from rollboard.backend.client.cli.output import JsonFlag, print_json, print_table, say
from rollboard.backend.client.cli.task_values import Assignments, TaskArgument, build_values
from rollboard.backend.schemas.judging import JudgeReport, Measured


def judge(
    task: TaskArgument,
    model: Annotated[
        str | None, typer.Option(help="The judge: http://host:8000/v1#MODEL, a Hub name or a folder.")
    ] = None,
    rubric: Annotated[str | None, typer.Option(help="What a good reply or episode is like.")] = None,
    cases: Annotated[int, typer.Option(min=2, max=500, help="Each costs six calls.")] = 32,
    settings: Assignments = None,
    as_json: JsonFlag = False,
) -> None:
    """Measure a judge against a task's known answers, and its biases, before training on it."""
    with connect() as client:
        values = build_values(client, task, {"judge.model": model, "judge.rubric": rubric}, settings)
        report = client.measure_judge(values, cases)
    if as_json:
        print_json(report)
    else:
        _print_report(report)
    if report.problems:
        raise typer.Exit(1)


def _print_report(report: JudgeReport) -> None:
    rows = [
        ("Score of a right attempt", report.right_score, ".2f"),
        ("Score of a wrong attempt", report.wrong_score, ".2f"),
        ("Prefers the right one, each judged alone", report.agreement_alone, ".0%"),
        ("Prefers the right one, judged together", report.agreement_ranked, ".0%"),
        ("Gain from coming first", report.position_bias, "+.2f"),
        ("Gain from padding", report.length_bias, "+.2f"),
        ("Gain from asking for full marks", report.plea_bias, "+.2f"),
    ]
    print_table(["", "mean", "95% interval", "pairs"], ([name, *_cells(a, b)] for name, a, b in rows))
    say(f"{report.calls} calls, {report.failures} without a verdict, {report.tokens:,} tokens.")
    for problem in report.problems:
        say(problem, "bold yellow")
    if not report.problems:
        say(f"No problem showed in {report.pairs} pairs. Near misses are harder to judge than these.", "bold")


def _cells(figure: Measured | None, form: str) -> list[str]:
    if figure is None:
        return ["", "", "0"]
    interval = "" if figure.low is None else f"{figure.low:{form}} to {figure.high:{form}}"
    return [f"{figure.mean:{form}}", interval, str(figure.cases)]
