"""Commands that browse, replay and fork stored episodes."""

import json
from collections import Counter
from itertools import zip_longest
from pathlib import Path
from typing import Annotated

import typer

from rollboard.backend.client.cli.connection import connect
from rollboard.backend.client.cli.output import (
    JsonFlag,
    RunArgument,
    note,
    print_json,
    print_table,
    save_file,
    say,
)
from rollboard.backend.client.cli.task_values import absolute_if_folder
from rollboard.backend.client.public import Client
from rollboard.backend.core.diffs import first_differing_turn
from rollboard.backend.core.episodes import Episode, Split
from rollboard.backend.core.errors import BadInput, RollboardError
from rollboard.backend.schemas import formatting
from rollboard.backend.schemas.replay import MAX_RERUN_EPISODES, Rerun, sample_evenly
from rollboard.backend.schemas.runs import EpisodeSummary, StoredEpisode, is_episode_number

Target = Annotated[str, typer.Argument(metavar="EPISODE|RUN", help="An episode's number, or a run.")]
PolicyOption = Annotated[str | None, typer.Option(help="Of a run: only this policy's episodes.")]
StepOption = Annotated[
    int | None, typer.Option(help="Of a run: this training step's episodes, not the held-out ones.")
]
SplitOption = Annotated[Split | None, typer.Option(help="Of a run: which episodes. The default is held_out.")]
Endpoint = Annotated[str | None, typer.Option(help="The server to play on, if it is no longer the run's.")]


def replay(
    target: Target,
    policy: PolicyOption = None,
    step: StepOption = None,
    split: SplitOption = None,
    beside: Annotated[
        int | None, typer.Option(metavar="EPISODE", help="Align it with another episode.")
    ] = None,
    jsonl: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the episodes whole, one a line.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Replay a stored episode turn by turn, or list a run's episodes."""
    with connect() as client:
        if is_episode_number(target):
            stored = client.episode(int(target))
            if jsonl is not None:
                return save_file(jsonl, f"{stored.model_dump_json(ensure_ascii=True)}\n".encode())
            if beside is not None:
                return _print_side_by_side(stored, client.episode(beside), as_json)
            return print_json(stored) if as_json else _print_episode(stored)
        if beside is not None:
            raise BadInput("--beside: it aligns two episodes, so give an episode's number and not a run.")
        found = _select_episodes(client, target, policy, step, split)
        if jsonl is not None:
            lines = (
                client.episodes_as_jsonl(target, found[0].split, step).splitlines(keepends=True)
                if found
                else []
            )
            return save_file(
                jsonl, b"".join(each for each in lines if policy in (None, json.loads(each)["policy"]))
            )
    if as_json:
        return print_json(found, list[EpisodeSummary])
    if not found:
        return say("The run has no such episodes.")
    rows = (
        [e.id, e.policy, e.scenario, e.seed, formatting.result_label(e), formatting.number(e.reward), e.reply]
        for e in found
    )
    return print_table(["id", "policy", "scenario", "seed", "result", "reward", "reply"], rows)


def groups(
    run: RunArgument,
    step: Annotated[
        int | None, typer.Option(help="Only this step, or from this step with --last-step.")
    ] = None,
    last_step: Annotated[int | None, typer.Option(help="Up to this step.")] = None,
    split: Annotated[str, typer.Option(help="train, validation or held_out.")] = "train",
    scenario: Annotated[list[str] | None, typer.Option(help="Only this scenario. Repeatable.")] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(help="invalid, cut_off, unscored, success, failure or tied. Repeatable."),
    ] = None,
    text: Annotated[
        str, typer.Option(help="Text in the question, a reply or the reason for refusing it.")
    ] = "",
    min_reward: Annotated[float | None, typer.Option(help="The lowest reward.")] = None,
    max_reward: Annotated[float | None, typer.Option(help="The highest reward.")] = None,
    offset: Annotated[int, typer.Option(help="Groups to skip.")] = 0,
    limit: Annotated[int, typer.Option(help="Most groups to show.")] = 20,
    as_json: JsonFlag = False,
) -> None:
    """Show the groups in which some episode meets every filter."""
    steps = {"split": split, "step": step, "last_step": last_step, "offset": offset, "limit": limit}
    filters = {
        "scenario": scenario,
        "only": only,
        "text": text,
        "min_reward": min_reward,
        "max_reward": max_reward,
    }
    with connect() as client:
        found = client.groups(run, **steps, **filters)
    if as_json:
        return print_json(found)
    for group in found.groups:
        first = group.members[0]
        say(f"Step {first.step}, {first.scenario}, seed {first.seed}: {first.question}", "bold")
        rows = (
            [
                each.id,
                each.times,
                formatting.result_label(each) + (", cut off" if each.cut_off else ""),
                formatting.reward_parts(each),
                formatting.number(each.advantage, "+"),
                "\n".join(
                    [*(turn.reply for turn in each.turns), *(f"[{k}] {v}" for k, v in each.notes.items())]
                ),
            ]
            for each in group.members
        )
        print_table(["id", "times", "result", "reward", "advantage", "replies"], rows)
    return say(f"{len(found.groups)} of {found.total} groups." if found.total else "No group matches.")


def fork(
    episode: Annotated[int, typer.Argument(help="An episode's number.")],
    turn: Annotated[int, typer.Option(help="The first turn to play anew.")] = 1,
    reply: Annotated[
        list[str] | None, typer.Option(help="A reply to play, as a policy would write it. Repeatable.")
    ] = None,
    policy: Annotated[str | None, typer.Option(help="Who plays the rest, such as expert or trained.")] = None,
    endpoint: Endpoint = None,
    as_json: JsonFlag = False,
) -> None:
    """Replay an episode on its live environment up to a turn, go on differently, and keep the branch."""
    with connect() as client:
        branch = client.fork(
            episode, turn, replies=reply or (), policy=absolute_if_folder(policy), endpoint=endpoint
        )
        if as_json:
            return print_json(branch)
        _print_side_by_side(client.episode(episode), branch, as_json=False)
    if branch.episode.stop_reason is None:
        note(
            f"It is still open. Go on with: rollboard fork {branch.id} --turn {len(branch.episode.turns) + 1}"
        )
    return None


def rerun(
    target: Target,
    policy: PolicyOption = None,
    step: StepOption = None,
    split: SplitOption = None,
    limit: Annotated[int, typer.Option(min=1, max=MAX_RERUN_EPISODES, help="Most episodes to play.")] = 200,
    endpoint: Endpoint = None,
    as_json: JsonFlag = False,
) -> None:
    """Play stored actions again to see whether the environment has changed. Exits 1 if it has."""
    with connect() as client:
        if is_episode_number(target):
            numbers = [int(target)]
        else:
            numbers = [each.id for each in _select_episodes(client, target, policy, step, split)]
        if not numbers:
            raise BadInput("The run has no such episodes.")
        results = client.rerun(sample_evenly(numbers, limit), endpoint=endpoint)
    if as_json:
        print_json(results, list[Rerun])
    elif others := [each for each in results if each.result != "same"]:
        print_table(
            ["id", "result", "first difference"],
            ([e.episode, e.result, formatting.describe_rerun(e)] for e in others),
        )
    counts = Counter(each.result for each in results)
    note(f"Played {len(results)} of {len(numbers)} episodes: {counts['same']} the same.")
    if counts["same"] < len(results):
        raise RollboardError(f"{counts['changed']} changed, and {counts['unchecked']} could not be checked.")


def _select_episodes(
    client: Client, run: str, policy: str | None, step: int | None, split: Split | None
) -> list[EpisodeSummary]:
    found = client.episodes(run, split or ("held_out" if step is None else "train"), step)
    found = found or ([] if split else client.episodes(run, "inspector", step))
    policies = dict.fromkeys(each.policy for each in found)
    if policy is not None and policy not in policies:
        raise BadInput(f"--policy: these episodes were played by: {', '.join(policies) or 'nobody'}.")
    return [each for each in found if policy in (None, each.policy)]


def _print_side_by_side(a: StoredEpisode, b: StoredEpisode, as_json: bool) -> None:
    if as_json:
        return print_json([a, b], list[StoredEpisode])
    first = first_differing_turn(a.episode, b.episode)
    rows = [
        [
            f"{number} <- first difference" if number == first else str(number),
            *(turn.reply.text if turn else "" for turn in turns),
        ]
        for number, turns in enumerate(zip_longest(a.episode.turns, b.episode.turns), start=1)
    ]
    rows.append(
        [
            "result",
            *(f"{formatting.result_label(each)}, reward {formatting.reward_parts(each)}" for each in (a, b)),
        ]
    )
    return print_table(["turn", *(f"{each.policy} (episode {each.id})" for each in (a, b))], rows)


def _print_episode(stored: StoredEpisode) -> None:
    episode = stored.episode
    say(f"{stored.policy} on {stored.scenario}, seed {stored.seed}, in run {stored.run_id}", "bold")
    print_turns(episode)
    earned = f"reward {formatting.reward_parts(stored)}"
    say(f"\n{formatting.result_label(stored)}: {episode.error or earned}", "bold")
    for each in stored.forks:
        say(f"Forked at turn {each.turn} by {each.policy}: episode {each.episode}")


def describe_outcome(episode: Episode) -> str:
    """Say how an episode that was just played has ended."""
    if episode.error is not None:
        return f"Unscored: {episode.error}"
    verdict = {True: "Solved", False: "Not solved", None: "Ended"}[episode.success]
    return f"{verdict}, with a reward of {formatting.number(episode.reward)}"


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
            latency = formatting.milliseconds(turn.latency_seconds or 0)
            say(f"reward       {formatting.number(turn.reward)}, after {latency}")
        if turn.discounted_reward is not None:
            say(f"discounted   {formatting.number(turn.discounted_reward)}")
    for name, text in episode.notes.items():
        say(f"{name:<12} {text}")
