"""Commands that try a task out: check it, draft it from a URL, and play it by hand."""

import json
import os
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from rollboard.backend.client.cli.connection import connect
from rollboard.backend.client.cli.episodes import describe_outcome, print_turns
from rollboard.backend.client.cli.output import JsonFlag, note, print_file, print_json, print_table, say
from rollboard.backend.client.cli.task_values import (
    Assignments,
    Endpoint,
    Reset,
    TaskArgument,
    absolute_if_folder,
    build_values,
)
from rollboard.backend.client.internal import InspectorClient
from rollboard.backend.config.building import build_spec, flatten
from rollboard.backend.config.files import definition_to_yaml, parse_json_object
from rollboard.backend.config.spec import NAMED_POLICIES
from rollboard.backend.core.episodes import JsonObject
from rollboard.backend.core.errors import BadInput, RollboardError
from rollboard.backend.core.urls import is_address
from rollboard.backend.schemas import formatting
from rollboard.backend.schemas.choices import add_choices, choice_values
from rollboard.backend.schemas.endpoints import Choice, Preflight
from rollboard.backend.schemas.inspector import Proposal, Session, Trial

_POLL_SECONDS = 0.2
_STYLES = {"error": "bold red", "eval_only": "bold red", "warning": "bold yellow", "note": "bold"}


def inspect(
    task: TaskArgument,
    reset: Reset = None,
    endpoint: Endpoint = None,
    settings: Assignments = None,
    as_json: JsonFlag = False,
) -> None:
    """Test a task or an endpoint the way training will use it, with no model."""
    with connect() as client:
        values = build_values(client, task, {"endpoint": endpoint}, settings, reset)
        report = client.preflight(values)
        note_dataset(client, values)
    if as_json:
        print_json(report)
    else:
        _print_preflight(report)
    if not report.ok:
        raise typer.Exit(1)


def note_dataset(client: InspectorClient, values: dict[str, Any]) -> None:
    """Print what is in doubt about the dataset that the settings name, if they name one."""
    if flatten(values).get("dataset.source") and (preview := client.task_info(values).dataset_preview):
        for each in preview.notes():
            note(each)


def _print_preflight(report: Preflight) -> None:
    description = report.description
    facts = {
        "Name": description.metadata.get("name"),
        "Health": report.has_server and (description.health or "no answer"),
        "Tools": ", ".join(tool.name for tool in description.tools),
        **(formatting.preflight_facts(report) if report.ok else {}),
        "Accepted reply": description.example,
    }
    heading = ["endpoint" if report.has_server else "task", description.url]
    print_table(heading, ((key.lower(), value) for key, value in facts.items() if value))
    if report.baselines:
        rows = (
            [b.name, *map(formatting.number, (b.mean_reward, b.best_reward)), b.scored, b.invalid, b.unscored]
            for b in report.baselines
        )
        print_table(["actions", "mean reward", "best", "scored", "invalid", "unscored"], rows)
    for finding in report.findings:
        say(f"{finding.code} ({formatting.SEVERITIES[finding.severity]})", _STYLES[finding.severity])
        say(f"{finding.message}\n")
    print_choices(report.choices if report.can_train else [], say)
    say(f"{formatting.preflight_verdict(report)}. Checked in {report.seconds:.1f} s.", "bold")


def print_choices(choices: Sequence[Choice], write: Callable[[str], None]) -> None:
    """Print each of the settings that were chosen for a URL, and under it why."""
    if choices:
        write("Chosen from what the preflight saw. Change any with --set:")
        for each in choices:
            write(f"  {each.topic:<16}{choice_values(each)}\n  {'':<16}{each.reason}")


def draft(
    task: TaskArgument,
    reset: Reset = None,
    settings: Assignments = None,
    preview: Annotated[
        bool, typer.Option("--preview", help="Print the first prompt and its token count instead.")
    ] = False,
    proposer: Annotated[
        str | None,
        typer.Option("--with", metavar="SERVER", help="Have the model at http://host/v1#MODEL propose it."),
    ] = None,
    api_key_variable: Annotated[
        str | None, typer.Option(help="The runner's environment variable with that server's API key.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Print the task that a URL gives, as YAML to edit and then train on, or any task's first prompt."""
    with connect() as client:
        values, report = build_values(client, task, {}, settings, reset), None
        if proposer is not None:
            proposal = client.propose(values, proposer, api_key_variable)
            values, report = proposal.values, proposal.preflight
            _note_proposal(proposal)
        if preview and _needs_own_process(values):
            trial = client.trial(values)
            if trial.episode.error:
                raise RollboardError(trial.episode.error)
            fetch = partial(client.count_tokens, values, trial.messages)
        elif _has_server(values):
            overview = client.overview(add_choices(values, (report or client.preflight(values)).choices))
            if overview.problem is not None:
                raise RollboardError(overview.problem)
            spec, sample = overview.spec, overview.description.first_observation or {}
            if not preview:
                return print_json(spec) if as_json else print_file(definition_to_yaml(spec.model_dump()))
            values = spec.model_dump()
            fetch = partial(client.preview, values, sample)
        else:
            raise BadInput("task: only a URL has a task to draft. Add --preview for this one's first prompt.")
        while (prompt := fetch()).is_counting:
            time.sleep(_POLL_SECONDS)
    if prompt.problem:
        raise BadInput(prompt.problem)
    if as_json:
        return print_json(prompt)
    for message in prompt.messages:
        say(f"[{message['role']}]", "bold")
        say(message["content"])
    model = values.get("model") or build_spec(values, prompt.task.presets).model
    return say(f"\n{prompt.why_no_count or f'{prompt.tokens} tokens for {model}'}", "bold")


def _note_proposal(proposal: Proposal) -> None:
    note(f"The model proposed {', '.join(proposal.proposed) or 'nothing that you left out'}. Read it first.")
    for finding in proposal.preflight.findings:
        if finding.severity != "note":
            note(f"{finding.code}: {finding.message}")
    note(f"{formatting.preflight_verdict(proposal.preflight)}.")


def _has_server(values: dict[str, Any]) -> bool:
    return bool(values.get("endpoint")) or is_address(str(values.get("task")))


def _needs_own_process(values: dict[str, Any]) -> bool:
    """Whether the task's environment or functions are code, which the runner's sessions do not load."""
    definition = values.get("definition")
    names = [name for name, value in definition.items() if value] if isinstance(definition, dict) else []
    return not _has_server(values) or any(name.endswith(("_function", "_functions")) for name in names)


def play(
    task: TaskArgument,
    moves: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[MOVE]...", help="A JSON action or a reply, or a policy that is to take the step."
        ),
    ] = None,
    reset: Annotated[
        str | None, typer.Option(metavar="JSON", help="Default: the first scenario's arguments.")
    ] = None,
    seed: Annotated[int, typer.Option(help="The reset's seed, or a dataset's row.")] = 0,
    endpoint: Endpoint = None,
    settings: Assignments = None,
    frames: Annotated[bool, typer.Option("--frames", help="Print the raw frames instead.")] = False,
    save: Annotated[bool, typer.Option("--save", help="Keep the episode for replay.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Reset a task or an endpoint and take some steps, by hand or by a policy."""
    arguments = None if reset is None else parse_json_object(reset, "--reset")
    with connect() as client:
        values = build_values(client, task, {"endpoint": endpoint}, settings)
        if _needs_own_process(values):
            if frames:
                raise BadInput("--frames: only a server's session has frames to show.")
            given = list(map(_absolute_if_model, moves or []))
            trial = client.trial(values, given, seed=seed or None, reset=arguments, save=save)
            return _print_trial(trial, as_json)
        steps: list[JsonObject | str] = [
            parse_json_object(move, "MOVE")
            if move.lstrip().startswith(("{", "["))
            else absolute_if_folder(move)
            for move in moves or []
        ]
        policies = list(dict.fromkeys(each for each in steps if isinstance(each, str)))
        session = client.start_session(values, arguments, seed, policies)
        try:
            session = _wait_until_idle(client, session)
            for step in steps:
                if session.problem is None:
                    noted = session.note
                    session = _wait_until_idle(client, client.step(session.id, values, step))
                    if session.note and session.note != noted:
                        note(session.note)
            if as_json:
                print_json(session)
            else:
                _print_session(session, frames)
            if save and session.problem is None:
                note(f"Saved. See it again with: rollboard replay {client.save_session(session.id)}")
        finally:
            client.close_session(session.id)
    if session.problem is not None:
        is_unclear = any(each.isidentifier() and each not in NAMED_POLICIES for each in policies)
        hint = "\nA bare word names a policy. Write an action as JSON." if is_unclear else ""
        raise RollboardError(session.problem + hint)
    return None


def _absolute_if_model(move: str) -> str:
    return str(Path(move).absolute()) if os.path.isfile(f"{move}/config.json") else move  # noqa: PTH113


def _print_trial(trial: Trial, as_json: bool) -> None:
    episode = trial.episode
    if as_json:
        print_json(trial)
    else:
        print_turns(episode)
        if episode.stop_reason and episode.error is None:
            parts = ", ".join(f"{name} {formatting.number(each)}" for name, each in episode.rewards.items())
            say(f"\n{describe_outcome(episode)} ({parts})", "bold")
        elif trial.messages:
            say(f"\nnext prompt  {trial.messages[-1]['content']}")
    if trial.saved is not None:
        note(f"Saved. See it again with: rollboard replay {trial.saved}")
    if episode.error is not None:
        raise RollboardError(episode.error)


def _wait_until_idle(client: InspectorClient, session: Session) -> Session:
    while session.working_on is not None:
        time.sleep(_POLL_SECONDS)
        session = client.session(session.id)
    return session


def _print_session(session: Session, frames: bool) -> None:
    if frames:
        for frame in session.frames:
            say(f"{frame.direction:<9}{frame.text}")
    elif session.episode.first_observation is not None:
        print_turns(session.episode)
        say(f"\nstate        {json.dumps(session.state, ensure_ascii=False)}")
        if session.episode.stop_reason == "done":
            say("\nThe environment ended the episode.", "bold")
