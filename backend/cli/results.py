"""Commands that read what runs have stored."""

import json
from typing import Annotated

import typer

from rollboard.backend import wording
from rollboard.backend.cli.connection import connect
from rollboard.backend.cli.output import JsonFlag, RunArgument, note, print_file, print_json, print_table, say
from rollboard.backend.episodes import Episode
from rollboard.backend.errors import BadInput
from rollboard.backend.records import (
    Comparison,
    EpisodeSummary,
    Metrics,
    RunSummary,
    StoredEpisode,
    TaskInfo,
    is_episode_number,
)
from rollboard.backend.spec_building import flatten
from rollboard.backend.spec_files import to_yaml


def tasks(as_json: JsonFlag = False) -> None:
    """List the tasks."""
    with connect() as client:
        found, folder = client.tasks(), client.tasks_folder()
    for file in folder.files:
        if file.problem or file.is_loading:
            note(f"Warning: {file.name} is left out. {file.problem or 'It is still being imported.'}")
    if as_json:
        return print_json(found, list[TaskInfo])
    rows = ([task.name, *task.scenarios.values(), task.description] for task in found)
    print_table(["task", "train", "validation", "held out", "description"], rows)
    if policies := [each for file in folder.files for each in file.policies]:
        say(f"Python policies: {', '.join(policies)}")
    return say(f"Your own tasks go in {folder.path}")


def runs(
    search: Annotated[str, typer.Option(help="Words in the id, name, status, task or model.")] = "",
    limit: Annotated[int, typer.Option(help="Most runs to list.")] = 1000,
    as_json: JsonFlag = False,
) -> None:
    """List runs, newest first."""
    with connect() as client:
        found = client.runs(search, limit)
    if as_json:
        return print_json(found, list[RunSummary])
    if not found:
        return say(
            "No run matches." if search else "No runs yet. Start one with: rollboard train bank --wait"
        )
    rows = (
        [run.id, run.name, run.status, run.task, run.step, f"{run.created_at.astimezone():%Y-%m-%d %H:%M}"]
        for run in found
    )
    return print_table(["id", "name", "status", "task", "step", "created"], rows)


def show(
    run: RunArgument,
    log: Annotated[bool, typer.Option("--log", help="Print the end of the job's log instead.")] = False,
    spec: Annotated[
        bool, typer.Option("--spec", help="Print the spec instead, as YAML to run again.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show a run's status, provenance and checkpoints."""
    with connect() as client:
        found = client.run(run)
        log_text = client.log(run) if log else ""
    if as_json:
        return print_json(log_text if log else found.spec if spec else found)
    if log or spec:
        return say(log_text) if log else print_file(to_yaml(found.spec))
    facts = {
        "name": found.name,
        "status": found.status,
        "task": found.task,
        "step": found.step,
        "pid": found.pid,
    }
    if found.progress and not found.is_finished:
        facts["progress"] = (
            f"{found.progress.phase}: {found.progress.detail} {wording.time_left(found.progress)}"
        )
    facts["error"] = found.error
    facts["checkpoints"] = ", ".join(each.name for each in found.checkpoints) or None
    rows = [
        *facts.items(),
        *(("warning", alert.message) for alert in found.alerts),
        *(("outage", wording.outage(each)) for each in found.outages),
        *flatten(found.provenance).items(),
    ]
    return print_table(["run", found.id], ((key, value) for key, value in rows if value is not None))


def metrics(
    run: RunArgument,
    name: Annotated[
        list[str] | None, typer.Option(help="Only this metric, at every step. Repeatable.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show a run's metrics."""
    with connect() as client:
        found = client.metrics(run, name or None)
    if missing := [each for each in name or [] if each not in found]:
        raise BadInput(
            f"The run has no metric {missing[0]!r}. `rollboard metrics RUN` lists those that it has."
        )
    if as_json:
        return print_json(found, Metrics)
    if not found:
        return say("The run has no metrics.")
    if name:
        return print_table(
            ["metric", "step", "value"],
            ([key, step, f"{value:.6g}"] for key in found for step, value in found[key]),
        )
    rows = (
        [key, len(series), f"{series[0][1]:.4g}", f"{series[-1][1]:.4g}"] for key, series in found.items()
    )
    return print_table(["metric", "points", "first", "last"], rows)


def compare(
    run: Annotated[list[str], typer.Argument(metavar="RUN...", help="One or more runs.")],
    as_json: JsonFlag = False,
) -> None:
    """Compare the policies that runs evaluated, case by case."""
    with connect() as client:
        comparison = client.compare(run)
        for each in map(client.run, run):
            if each.status != "succeeded":
                note(f"Warning: run {each.id} is {each.status}: its policies may have missed cases.")
    return print_json(comparison) if as_json else print_comparison(comparison)


def print_comparison(comparison: Comparison) -> None:
    scenarios = list(
        dict.fromkeys(score.name for policy in comparison.policies for score in policy.scenarios)
    )
    rows = []
    for policy in comparison.policies:
        rates = {score.name: score.success_rate for score in policy.scenarios}
        overall = [wording.percent(policy.success_rate), wording.number(policy.mean_reward)]
        counts = [policy.scored, policy.invalid, policy.unscored]
        rows.append(
            [policy.name, *overall, *counts, *(wording.percent(rates.get(name)) for name in scenarios)]
        )
    print_table(["policy", "success", "reward", "scored", "invalid", "unscored", *scenarios], rows)
    if columns := wording.task_columns(comparison):
        print_table(
            ["mean of", *next(iter(columns.values()))],
            ([name, *row.values()] for name, row in columns.items()),
        )
    if comparison.pairs:
        print_table(
            ["a", "b", "cases", "success, b - a", "reward, b - a", "95% interval", "b is"],
            (
                [
                    p.a,
                    p.b,
                    wording.cases(p),
                    wording.success_gain(p),
                    wording.number(p.delta, "+"),
                    wording.interval(p),
                    p.verdict,
                ]
                for p in comparison.pairs
            ),
        )


def replay(
    target: Annotated[
        str,
        typer.Argument(
            metavar="EPISODE|RUN", help="An episode's number, or a run's id to list its episodes."
        ),
    ],
    policy: Annotated[str | None, typer.Option(help="List only this policy's episodes.")] = None,
    step: Annotated[
        int | None, typer.Option(help="List this training step's episodes, not the held-out ones.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Replay a stored episode turn by turn, or list a run's episodes."""
    with connect() as client:
        if is_episode_number(target):
            stored = client.episode(int(target))
            return print_json(stored) if as_json else _print_episode(stored)
        found = client.episodes(target, "held_out" if step is None else "train", step)
        found = found or client.episodes(target, "inspector", step)
    policies = dict.fromkeys(each.policy for each in found)
    if policy is not None and policy not in policies:
        raise BadInput(f"--policy: these episodes were played by: {', '.join(policies) or 'nobody'}.")
    found = [each for each in found if policy in (None, each.policy)]
    if as_json:
        return print_json(found, list[EpisodeSummary])
    if not found:
        return say("The run has no such episodes.")
    rows = (
        [e.id, e.policy, e.scenario, e.seed, wording.result(e), wording.number(e.reward), e.reply]
        for e in found
    )
    return print_table(["id", "policy", "scenario", "seed", "result", "reward", "reply"], rows)


def _print_episode(stored: StoredEpisode) -> None:
    episode = stored.episode
    say(
        f"{stored.policy} on {stored.scenario}, seed {stored.seed}, in run {stored.run_id}",
        "bold",
    )
    print_turns(episode)
    parts = ", ".join(f"{name} {value:g}" for name, value in episode.rewards.items())
    earned = f"reward {wording.number(stored.reward)} ({parts})"
    say(
        f"\n{wording.result(stored)}: {episode.error or earned}",
        "bold",
    )


def print_turns(episode: Episode) -> None:
    say(f"reset        {json.dumps(episode.first_observation, ensure_ascii=False)}")
    for number, turn in enumerate(episode.turns, start=1):
        say(f"\nTurn {number}" + (f", by {turn.player}" if turn.player else ""), "bold")
        if turn.prompt:
            say(f"prompt ends  {turn.prompt[-1]['content']}")
        say(f"reply        {turn.reply.text}  ({turn.reply.finish_reason})")
        if turn.invalid_reason:
            say(f"invalid      {turn.invalid_reason}")
        if turn.observation is not None:
            say(f"observation  {json.dumps(turn.observation, ensure_ascii=False)}")
            latency = wording.milliseconds(turn.latency_seconds or 0)
            say(f"reward       {wording.number(turn.reward)}, after {latency}")
        if turn.discounted_reward is not None:
            say(f"discounted   {wording.number(turn.discounted_reward)}")
