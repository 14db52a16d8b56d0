"""Answering an engine's script while it trains. `engines.job_client` is the other end."""

import json
import logging
import signal
import socket
import tempfile
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from rollboard.backend.core.episodes import Episode
from rollboard.backend.core.errors import RollboardError
from rollboard.backend.schemas.events import PlayedEpisode
from rollboard.backend.training.advantages import compute_advantages, discounted_returns, turn_rewards
from rollboard.backend.training.jobs.engine.interpreter import Interpreter
from rollboard.backend.training.jobs.engine.scoring import Case, ReadReply, SampledGroup, grade_groups
from rollboard.backend.training.jobs.job import MAX_UNSCORED_STEPS, Job, Stopped
from rollboard.backend.training.jobs.script_process import ScriptProcess
from rollboard.backend.training.metrics import rollout_metrics

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.1
_READ_SECONDS = 60.0
_EXIT_SECONDS = 120.0  # After its last checkpoint, a script has only to clean up.

# Makes a step's checkpoint of the folder that the script saved, and returns it.
Keep = Callable[[Path, int], Path]


class EngineSession:
    """Runs the script, and turns what it asks and reports into the run's episodes, curves and checkpoints.

    Requests are answered one at a time on the calling thread, where graders may use signals.
    """

    def __init__(self, job: Job, cases: Sequence[Case], steps: int, read: ReadReply, keep: Keep) -> None:
        self._job, self._cases, self._steps, self._read, self._keep = job, cases, steps, read, keep
        self._watch, self._reporter = job.rollout_runner.watch, job.reporter
        self._step = self._saved_step = job.resume_step
        self._unreported: deque[list[PlayedEpisode]] = deque()
        self._unscored_groups, self._has_sampled, self._is_ending = 0, False, False
        self._step_began, self._exit_by = time.monotonic(), float("inf")

    def run(self, interpreter: Interpreter, plan: Mapping[str, Any]) -> None:
        """Train to the last step. Raises `Stopped`, `ServerGone` or RollboardError if it ends before that."""
        title = interpreter.engine.title
        self._reporter.progress("downloading", f"Starting {title}")
        self._job.rollout_runner.take_metrics()  # What came before is no part of the first step.
        previous = signal.signal(signal.SIGTERM, lambda *_: self._watch.stop_requested.set())
        try:
            script = self._run_script(interpreter, plan)
        finally:
            signal.signal(signal.SIGTERM, previous)
        if self._watch.stop_requested.is_set():
            raise Stopped
        self._watch.require_server()
        if self._saved_step < self._steps:
            raise RollboardError(script.describe_exit(f"At step {self._step} of {self._steps}, {title}"))

    def _run_script(self, interpreter: Interpreter, plan: Mapping[str, Any]) -> ScriptProcess:
        with (
            tempfile.TemporaryDirectory(prefix="rollboard-") as private,
            socket.socket(socket.AF_UNIX) as server,
        ):
            server.bind(address := str(Path(private, "job")))
            server.listen(socket.SOMAXCONN)
            server.settimeout(_POLL_SECONDS)
            self._job.folder.output.mkdir(exist_ok=True)
            (file := self._job.folder.output / "plan.json").write_text(
                json.dumps({**plan, "socket": address})
            )
            with interpreter.start(file) as script:
                try:
                    while script.process.poll() is None and not self._has_nothing_to_wait_for():
                        self._serve(server, interpreter.engine.title)
                finally:
                    script.signal(signal.SIGKILL)  # Its workers too: the evaluation needs their memory.
                    script.process.wait()
        return script

    def _has_nothing_to_wait_for(self) -> bool:
        is_stopped_early = self._watch.stop_requested.is_set() and not self._has_sampled
        return is_stopped_early or time.monotonic() > self._exit_by

    def _serve(self, server: socket.socket, title: str) -> None:
        try:
            connection, _ = server.accept()
        except TimeoutError:
            return
        connection.settimeout(_READ_SECONDS)
        with connection, connection.makefile("rb") as requests:
            if not (line := requests.readline()).endswith(b"\n"):  # Its process was killed.
                return
            answer = self._answer(json.loads(line), title)
            with suppress(ConnectionError):
                connection.sendall(json.dumps(answer).encode() + b"\n")

    def _answer(self, request: dict[str, Any], title: str) -> dict[str, Any]:
        match request["kind"]:
            case "score":
                return {"advantages": self._score([SampledGroup(**each) for each in request["groups"]])}
            case "step":
                return self._end_step(request["step"], request["metrics"])
            case "saved":
                self._save(Path(request["folder"]), request["step"])
            case "failed" if self._exit_by == float("inf"):  # A failed clean-up has lost nothing.
                raise RollboardError(f"{title} failed. {request['cause'][-2000:]}")
        return {}

    def _score(self, sampled: Sequence[SampledGroup]) -> list[list[float | None]]:
        if not self._has_sampled:
            self._has_sampled, self._step_began = True, time.monotonic()
            self._report_progress()
        grpo, self._watch.step = self._job.spec.grpo, self._step + 1
        groups = grade_groups(self._job.rollout_runner, self._cases, sampled, self._read)
        advantages = [
            [None if each is None else each.episode for each in group]
            for group in compute_advantages(groups, grpo.scale_rewards)
        ]
        for group, values in zip(groups, advantages, strict=True):
            self._unreported.append(list(map(self._with_advantage, group, values)))
            is_scored = any(value is not None for value in values)
            self._unscored_groups = 0 if is_scored else self._unscored_groups + 1
        limit = min(MAX_UNSCORED_STEPS, self._steps) * grpo.prompts_per_step
        if self._unscored_groups >= limit and not self._watch.abandoned:
            self._report_groups(self._step + 1, len(self._unreported))
            raise RollboardError(f"No episode was scored in {limit} groups in a row. {groups[0][0].error}")
        return advantages

    def _with_advantage(self, episode: Episode, advantage: float | None) -> PlayedEpisode:
        """Show on each turn the share of the advantage that the script gives it."""
        if advantage is not None and (discount := self._job.spec.rollouts.turn_discount):
            returns = discounted_returns(turn_rewards(episode), discount)
            for later, turn in enumerate(reversed(episode.own_turns)):
                turn.discounted_reward, turn.advantage = returns[-1 - later], advantage * discount**later
        return PlayedEpisode(episode=episode, advantage=advantage)

    def _end_step(self, step: int, own_metrics: dict[str, float]) -> dict[str, bool]:
        grpo, now = self._job.spec.grpo, time.monotonic()
        metrics = own_metrics | self._report_groups(step, grpo.prompts_per_step)
        metrics |= self._job.rollout_runner.take_metrics() | {"step_time": now - self._step_began}
        self._reporter.metrics(step, metrics)
        self._step, self._step_began = step, now
        self._report_progress()
        reward = f"reward {metrics['reward']:.3f}" if "reward" in metrics else "unscored"
        logger.info("Step %d of %d in %.1f s: %s", step, self._steps, metrics["step_time"], reward)
        self._is_ending = self._watch.stop_requested.is_set() or self._watch.abandoned is not None
        is_due = step == self._steps or step % grpo.checkpoint_every == 0
        return {"save": is_due or self._is_ending, "stop": self._is_ending or step == self._steps}

    def _report_groups(self, step: int, wanted: int) -> dict[str, float]:
        """Report the oldest groups as a step's, up to `wanted` scored ones, and return their metrics.

        The rest were sampled ahead, for a later step.
        """
        groups = []
        while self._unreported and wanted:
            groups.append(group := self._unreported.popleft())
            wanted -= any(each.advantage is not None for each in group)
        played = [each.model_copy(update={"group": n}) for n, group in enumerate(groups) for each in group]
        self._reporter.episodes("train", "training", step, played)
        return rollout_metrics([[each.episode for each in group] for group in groups])

    def _save(self, folder: Path, step: int) -> None:
        self._reporter.flush()  # A resume will not write these steps' events again.
        self._reporter.checkpoint(self._keep(folder, step), step)
        self._saved_step = step
        if self._is_ending or step == self._steps:
            self._exit_by = time.monotonic() + _EXIT_SECONDS

    def _report_progress(self) -> None:
        self._reporter.progress("training", f"Step {self._step} of {self._steps}", self._step, self._steps)
