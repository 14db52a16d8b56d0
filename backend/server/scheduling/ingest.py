"""Moving a job's events into the store, each exactly once.

A job never opens the database. It appends numbered events to a file in its run's folder, and may also post
them over HTTP. Here they become rows: metrics, episodes, checkpoints, progress and the final status. To
follow an episode into the store, read `apply_event`, `episode_row` and `storage.episodes.add`.

Each batch commits together with the number of its last event and the file offset. So a crash loses nothing,
and an event that arrives twice is skipped.
"""

from collections.abc import Sequence
from typing import assert_never

from sqlalchemy import Connection

from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.home import RunFolder
from rollboard.backend.core.packing import pack
from rollboard.backend.schemas import events
from rollboard.backend.schemas.runs import WITH_JOB
from rollboard.backend.server.housekeeping import prune_checkpoints
from rollboard.backend.server.queries import summaries
from rollboard.storage import endpoints, episodes, metrics, runs
from rollboard.storage.database import Database, Row
from rollboard.storage.details import details_of

_PREVIEW_CHARACTERS = 300


def ingest(database: Database, run: Row, folder: RunFolder) -> None:
    """Store everything new in the event file of the run's present attempt.

    The supervisor calls this on every tick. A half-written last line waits for the next call. A damaged
    line is skipped, and noted in the run's provenance.
    """
    number, attempt = run["number"], run["attempt"]
    while True:
        with database.reading() as connection:
            offset = runs.attempt(connection, number, attempt)["event_offset"]
        batch, next_offset = events.read_events(folder.events(attempt), offset)
        if next_offset == offset:
            return
        # Long episodes take seconds to pack, and other writers need not wait for that.
        rows = [_episode_rows(each.event) for each in batch if each]
        with database.writing() as connection:
            if not all(batch):
                runs.add_provenance(connection, number, {"damaged_events": True})
            _store_batch(connection, run, folder, list(filter(None, batch)), next_offset, rows)


def ingest_http(connection: Connection, run: Row, folder: RunFolder, batch: Sequence[events.Envelope]) -> int:
    """Store events that a job posted over HTTP, and return the number of the last event stored.

    They may come again, or from the file too. Raises BadInput if they are of another attempt, or if new
    ones leave a gap or come after the run has ended.
    """
    if not run["attempt"] or any(each.attempt != run["attempt"] for each in batch):
        raise BadInput("attempt: these events are not of the run's present attempt.")
    stored = runs.attempt(connection, run["number"], run["attempt"])
    new = [each for each in batch if each.number > stored["last_event"]]
    if not new:
        return int(stored["last_event"])
    if run["status"] not in WITH_JOB:
        raise BadInput(f"The run is {run['status']}, and takes no more events.")
    if any(each.number != number for number, each in enumerate(new, stored["last_event"] + 1)):
        raise BadInput(f"number: events must follow on from {stored['last_event']}, with none left out.")
    return _store_batch(connection, run, folder, new, stored["event_offset"])


def _store_batch(
    connection: Connection,
    run: Row,
    folder: RunFolder,
    batch: Sequence[events.Envelope],
    offset: int,
    rows: Sequence[list[Row]] = (),
) -> int:
    number, attempt = run["number"], run["attempt"]
    last_event: int = runs.attempt(connection, number, attempt)["last_event"]
    runs.change(connection, number, when=["starting"], status="running")
    for place, envelope in enumerate(batch):
        if envelope.number > last_event:
            apply_event(connection, number, envelope, rows[place] if rows else None)
            last_event = envelope.number
    if any(isinstance(each.event, events.CheckpointEvent) for each in batch):
        prune_checkpoints(connection, folder)
    summaries.refresh(connection, number)
    runs.mark_stored(connection, number, attempt, last_event, offset)
    return last_event


def apply_event(
    connection: Connection, run: int, envelope: events.Envelope, rows: list[Row] | None = None
) -> None:
    """Write one event to the tables that it concerns. The caller has ruled out a repeat.

    `rows` are those of its episodes, if the caller has built them already.
    """
    match event := envelope.event:
        case events.ProgressEvent():
            runs.change(connection, run, progress=event.progress.model_dump())
        case events.ProvenanceEvent():
            runs.add_provenance(connection, run, event.facts)
        case events.MetricsEvent():
            metrics.add(connection, run, envelope.attempt, event.step, event.values)
        case events.EpisodesEvent():
            where = event.model_dump(include={"split", "policy", "step"})
            where |= {"run": run, "attempt": envelope.attempt}
            episodes.add(connection, [where | row for row in rows or _episode_rows(event)])
        case events.CheckpointEvent():
            runs.put_checkpoint(connection, run, **event.checkpoint.model_dump())
        case events.PreflightEvent():
            endpoints.put_preflight(connection, run, event.preflight.model_dump(mode="json"))
        case events.OutageEvent(outage=outage):
            endpoints.put_outage(connection, run, envelope.attempt, outage.model_dump(mode="json"))
            status = "paused" if outage.state == "waiting" else "running"
            runs.change(connection, run, when=["running", "paused"], status=status)
        case events.FinishEvent():
            runs.change(
                connection,
                run,
                when=WITH_JOB,
                status=event.status,
                error=event.error,
                finished_at=envelope.time,
            )
        case _:
            assert_never(event)


def _episode_rows(event: events.Event) -> list[Row]:
    return list(map(episode_row, event.episodes)) if isinstance(event, events.EpisodesEvent) else []


def episode_row(played: events.PlayedEpisode) -> Row:
    """Return the columns of the episodes table that come from the episode itself, and its `details`.

    The caller adds where it belongs: run, attempt, split, policy and step.
    """
    episode, turns = played.episode, played.episode.own_turns
    in_full = episode.model_dump(mode="json")
    prompt = turns[0].prompt if turns else []
    return {
        "group": played.group,
        "advantage": played.advantage,
        "scenario": episode.scenario.name,
        "scenario_key": episode.scenario.key,
        "seed": episode.scenario.seed,
        "outcome": episode.outcome,
        "reward": episode.reward,
        "rewards": episode.rewards,
        "success": episode.success,
        "columns": episode.columns,
        "question": prompt[-1]["content"][:_PREVIEW_CHARACTERS] if prompt else "",
        "reply": turns[-1].reply.text[:_PREVIEW_CHARACTERS] if turns else "",
        "episode": pack(in_full),
        "details": details_of(in_full),
    }
