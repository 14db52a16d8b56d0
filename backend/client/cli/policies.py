"""Commands that use a run's policies: chatting with them, serving one, and reading their tokens."""

import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Literal

import typer

from rollboard.backend.client.cli.connection import connect
from rollboard.backend.client.cli.episodes import describe_outcome
from rollboard.backend.client.cli.export import parse_target
from rollboard.backend.client.cli.output import (
    JsonFlag,
    console,
    note,
    print_json,
    print_table,
    printable,
    say,
)
from rollboard.backend.client.cli.serve import Host
from rollboard.backend.client.cli.task_values import absolute_if_folder
from rollboard.backend.client.internal import InspectorClient
from rollboard.backend.config.outside_spec import require_run_spec
from rollboard.backend.core.errors import BadInput, NotFound, RollboardError
from rollboard.backend.core.home import Home
from rollboard.backend.core.processes import module_command
from rollboard.backend.core.urls import local_url
from rollboard.backend.schemas.agent_file import AgentFile
from rollboard.backend.schemas.playground import Chat, ServeOrder
from rollboard.backend.schemas.tokens import ActionOdds, TokenView

_POLL_SECONDS = 0.05


def chat(
    run: Annotated[
        str, typer.Argument(help="A run's id or name. RUN:CHECKPOINT puts that one in place of trained.")
    ],
    messages: Annotated[
        list[str] | None, typer.Argument(metavar="[MESSAGE]...", help="Default: each line that you type.")
    ] = None,
    policy: Annotated[
        list[str] | None, typer.Option(help="Who answers. Repeatable. Default: base and trained.")
    ] = None,
    case: Annotated[
        int | None, typer.Option(min=1, help="Instead, play the run's Nth held-out case.")
    ] = None,
    save: Annotated[bool, typer.Option("--save", help="Keep each policy's side as an episode.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Send messages or a case to several of a run's policies, with the run's own prompt and constraint."""
    if case is not None and messages:
        raise BadInput("Give messages or --case, not both.")
    policies, found = list(map(absolute_if_folder, policy or [])), None
    with connect() as client:
        run, checkpoint = parse_target(client, run)
        run = client.run(run).id
        if checkpoint != "trained":
            policies = list(dict.fromkeys([*(policies or ["base"]), checkpoint]))
        if case is not None:
            found = _follow(
                client, client.start_chat(run, policies, episode=_find_case(client, run, case)), as_json
            )
        for message in () if case is not None else messages or _typed_lines():
            sent = (
                client.send_message(found.id, message) if found else client.start_chat(run, policies, message)
            )
            found = _follow(client, sent, as_json)
        if found and save:
            found.saved = client.save_chat(found.id)
            note(f"Saved. See them again with: rollboard replay {' or '.join(map(str, found.saved))}")
    if as_json:
        print_json(found, Chat | None)
    for each in found.columns if found else ():
        if problem := each.problem or (case is not None and each.episode and each.episode.error):
            raise RollboardError(f"{each.policy}: {problem}")


def _typed_lines() -> Iterator[str]:
    if sys.stdin.isatty():
        note("Type a message. End with Ctrl-D.")
    return filter(None, map(str.strip, sys.stdin))


def _find_case(client: InspectorClient, run: str, number: int) -> int:
    cases = list({each.scenario_key: each.id for each in client.episodes(run)}.values())
    if number > len(cases):
        raise BadInput(f"--case: the run has played {len(cases)} held-out cases.")
    return cases[number - 1]


def _follow(client: InspectorClient, found: Chat, is_quiet: bool) -> Chat:
    """Print each policy's part as it is written. They answer one after another."""
    # A column that is done already has this message's turn among its own.
    shown, first = (
        "",
        [max(0, len(each.heard) - (not each.status and not each.problem)) for each in found.columns],
    )
    try:
        while True:
            text = printable(_transcript(found, first))
            if not is_quiet and text.startswith(shown):
                console().file.write(text[len(shown) :])
                console().file.flush()
                shown = text
            if not found.is_busy:
                return found
            time.sleep(_POLL_SECONDS)
            found = client.chat(found.id)
    except KeyboardInterrupt:
        with suppress(RollboardError):
            client.stop_chat(found.id)
        raise


def _transcript(found: Chat, first_turns: list[int]) -> str:
    text, width = "", max(len(each.policy) for each in found.columns) + 2

    def beside(label: str, lines: str, margin: str = "") -> str:
        return f"{label:<{width}}{margin}" + lines.replace("\n", f"\n{'':<{width}}{margin}")

    for column, first in zip(found.columns, first_turns, strict=True):
        turns = column.episode.turns[first:] if column.episode else []
        for prompt, reply, end in [
            *((t.prompt, t.reply.text, "\n") for t in turns),
            (column.prompt, column.text, ""),
        ]:
            if prompt:
                text += "" if found.messages else beside("", prompt[-1]["content"], "> ") + "\n"
                text += beside(column.policy, reply) + end
        if column.status is not None:
            break
        if column.problem:
            text += f"\n{column.policy:<{width}}({column.problem})\n"
        elif column.episode and not found.messages:
            text += beside("" if turns else column.policy, describe_outcome(column.episode)) + "\n\n"
    return text


def tokens(
    episode: Annotated[int, typer.Argument(help="An episode's number.")],
    policy: Annotated[str | None, typer.Option(help="Whose figures. Default: the one that played.")] = None,
    against: Annotated[str | None, typer.Option(help="Default: the warm start, or else base.")] = None,
    turn: Annotated[int | None, typer.Option(min=1, help="Only this turn.")] = None,
    checkpoints: Annotated[
        bool, typer.Option("--checkpoints", help="Instead, one turn's legal replies under each checkpoint.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Print each token's probability and entropy, and how much training changed it."""
    with connect() as client:
        found = (
            client.follow(episode, turn or 1)
            if checkpoints
            else client.tokens([episode], policy, against, turn)
        )
    if as_json:
        print_json(found)
    elif isinstance(found, ActionOdds):
        _print_odds(found)
    else:
        _print_tokens(found)


def _print_tokens(view: TokenView) -> None:
    for turn in view.turns:
        say(
            f"Turn {turn.turn}, by {view.policy}" + (f" against {view.against}" if view.against else ""),
            "bold",
        )
        rows = (
            [repr(each.text), "forced", "", "", ""]
            if each.forced
            else [
                repr(each.text),
                f"{each.probability:.4f}",
                f"{each.entropy:.3f}",
                "" if each.change is None else f"{each.change:+.3f}",
                ", ".join(f"{other.text!r} {other.probability:.2f}" for other in each.alternatives[:3]),
            ]
            for each in turn.tokens
        )
        print_table(["token", "probability", "entropy", "change", "likeliest"], rows)
        if turn.actions:
            _print_odds(turn.actions)
    if view.turns_left_out:
        note(f"{view.turns_left_out} more turns are left out. Choose one with --turn.")


def _print_odds(odds: ActionOdds) -> None:
    rows = zip(odds.replies, *odds.probabilities.values(), strict=True)
    print_table(["legal reply", *odds.probabilities], ([r, *(f"{p:.4f}" for p in rest)] for r, *rest in rows))


def serve(
    target: Annotated[
        str, typer.Argument(metavar="RUN[:CHECKPOINT]", help="The default checkpoint is trained.")
    ],
    host: Host = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    device: Annotated[
        Literal["auto", "cpu", "cuda"], typer.Option(help="cpu leaves a GPU to runs.")
    ] = "auto",
) -> None:
    """Serve a checkpoint with the OpenAI chat API, behind the runner's token."""
    from rollboard.backend.server.api.servers import listen, warn_of_plain_http

    with connect() as client:
        run_id, name = parse_target(client, target)
        run = client.run(run_id)
        played = client.episodes(run_id)
        observation = client.episode(played[0].id).episode.first_observation if played else None
    spec = require_run_spec(run.spec, "Rollboard has no checkpoint of it")
    if (checkpoint := next((each for each in run.checkpoints if each.name == name), None)) is None:
        choices = ", ".join(each.name for each in run.checkpoints) or "none"
        raise NotFound(f"Run {run_id} has no checkpoint named {name!r}. It has: {choices}.")
    if not (folder := Home.from_environment().run_folder(run_id).path / checkpoint.path).is_dir():
        raise BadInput(f"The weights are not in {folder}. Run this on the runner's machine.")
    with listen(host, port) as listener, tempfile.TemporaryFile("w+") as file:
        order = ServeOrder(
            name=f"{run_id}:{name}",
            source=str(folder),
            agent=AgentFile.of(spec, run.preflight.description if run.preflight else None),
            observation=observation or {},
            device=device,
            listener=listener.fileno(),
            url=local_url(host, listener.getsockname()[1]),
        )
        file.write(order.model_dump_json())
        file.seek(0)
        warn_of_plain_http(host, "the runner's token")
        for descriptor in (listener.fileno(), file.fileno()):
            os.set_inheritable(descriptor, True)
        command = module_command("rollboard.backend.training.jobs.policy_server", file.fileno())
        os.execv(command[0], command)
