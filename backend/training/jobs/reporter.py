"""Writing a job's events to its run's folder, and forwarding them to the server over HTTP."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from rollboard.backend.core import files
from rollboard.backend.core.episode_secrets import without_secrets
from rollboard.backend.core.episodes import JsonObject, Split
from rollboard.backend.core.home import RunFolder
from rollboard.backend.integrations.attach.outbox import read_complete_lines
from rollboard.backend.schemas import events
from rollboard.backend.schemas.endpoints import Outage, Preflight
from rollboard.backend.schemas.runs import Checkpoint, Phase, Progress

logger = logging.getLogger(__name__)

EVENTS_URL, JOB_TOKEN = "ROLLBOARD_JOB_EVENTS_URL", "ROLLBOARD_JOB_TOKEN"
_PAUSE_SECONDS = 0.5


class Reporter:
    """Reports a job's progress, metrics, episodes and checkpoints: all that the dashboard shows of them.

    Each report appends a numbered event to the attempt's file in the run's folder. The server reads that file
    when it can, so a job goes on while the server is down. Workers and samplers have an
    `is_silent` reporter, which writes no events.
    """

    def __init__(self, folder: RunFolder, attempt: int, is_silent: bool = False) -> None:
        self._folder, self._file = folder, folder.events(attempt)
        self.write: Callable[[events.Event], None] = (
            (lambda _: None) if is_silent else events.EventWriter(self._file, attempt).write
        )
        self.last_preflight: Preflight | None = None
        self._phase: Phase | None = None
        self._pace_from = (time.monotonic(), 0)

    def progress(self, phase: Phase, detail: str, done: int = 0, total: int = 0) -> None:
        """Report how far the phase has come. The time left is estimated from its pace so far."""
        now = time.monotonic()
        if phase != self._phase:
            logger.info("Phase: %s", phase)
        if phase != self._phase or done == 0:
            self._phase, self._pace_from = phase, (now, done)
        since, done_before = self._pace_from
        left = (now - since) / (done - done_before) * max(0, total - done) if done > done_before else None
        progress = Progress(phase=phase, detail=detail, done=done, total=total, seconds_left=left)
        self.write(events.ProgressEvent(progress=progress))

    def flush(self) -> None:
        """Make sure that the events written so far are on disk."""
        files.fsync(self._file)

    def provenance(self, facts: JsonObject) -> None:
        """Add facts to the run's provenance."""
        self.write(events.ProvenanceEvent(facts=facts))

    def metrics(self, step: int, values: Mapping[str, float]) -> None:
        self.write(events.MetricsEvent(step=step, values=dict(values)))

    def episodes(self, split: Split, policy: str, step: int, played: Sequence[events.PlayedEpisode]) -> None:
        played = [each.model_copy(update={"episode": without_secrets(each.episode)}) for each in played]
        self.write(events.EpisodesEvent(split=split, policy=policy, step=step, episodes=played))
        if causes := [each.episode.error for each in played if each.episode.error]:
            logger.warning(
                "%d of %d episodes are unscored. The first: %s", len(causes), len(played), causes[0]
            )

    def preflight(self, preflight: Preflight) -> None:
        self.last_preflight = preflight
        self.write(events.PreflightEvent(preflight=preflight))
        for finding in preflight.findings:
            logger.info("Preflight, %s: %s", finding.code, finding.message)

    def outage(self, outage: Outage) -> None:
        self.write(events.OutageEvent(outage=outage))
        logger.warning("Outage %d, %s. %s", outage.number, outage.state, outage.cause)
        if outage.ended_at is not None:  # The pause says nothing about the pace.
            since, done = self._pace_from
            paused = (outage.ended_at - outage.started_at).total_seconds()
            self._pace_from = (min(since + paused, time.monotonic()), done)

    def checkpoint(self, folder: Path, step: int) -> None:
        path = str(folder.relative_to(self._folder.path))
        self.write(events.CheckpointEvent(checkpoint=Checkpoint(name=folder.name, step=step, path=path)))


@contextmanager
def forward_events(events: Path) -> Iterator[None]:
    """Post new events to the server in the background, if the executor gave a URL for them.

    The watchdog runs the job inside this. The file stays the record: what cannot be sent is read from there.
    """
    if not os.environ.get(EVENTS_URL):
        yield
        return
    done = threading.Event()
    thread = threading.Thread(target=_post_events, args=(events, done), daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _post_events(events: Path, done: threading.Event) -> None:
    import httpx  # Imported late, to keep a watchdog that forwards nothing small.

    headers = {"Authorization": f"Bearer {os.environ[JOB_TOKEN]}", "Content-Type": "application/json"}
    offset, is_last = 0, False
    with httpx.Client(headers=headers, timeout=10, trust_env=False) as http:
        while not is_last:
            is_last = done.wait(_PAUSE_SECONDS)
            with suppress(httpx.HTTPError, OSError):
                while lines := read_complete_lines(events, offset):
                    http.post(os.environ[EVENTS_URL], content=b"[%b]" % b",".join(lines)).raise_for_status()
                    offset += sum(map(len, lines))
