"""An episode that the inspector plays one request at a time."""

import logging
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace

from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.episodes import Episode, JsonObject, Scenario, Turn
from rollboard.backend.core.errors import BadInput, RollboardError
from rollboard.backend.envs.environment import EnvironmentFailure
from rollboard.backend.envs.openenv.client import Direction
from rollboard.backend.envs.registry import resolve_task
from rollboard.backend.envs.url.actions import ActionSpace
from rollboard.backend.rollouts.grading import grade
from rollboard.backend.rollouts.runner import play_turn
from rollboard.backend.rollouts.sessions.pool import Batch, Pool
from rollboard.backend.rollouts.sessions.retrying_env import RetryingEnv
from rollboard.backend.schemas.endpoints import Description, RewardHabits
from rollboard.backend.schemas.inspector import Frame, Session

logger = logging.getLogger(__name__)

IDLE_SECONDS = 60.0
MAX_TURNS = 1000
_WAIT_SECONDS = 2.0
_MAX_FRAMES = 200
_MAX_FRAME_CHARACTERS = 20_000


class LiveSession:
    """One episode that a person plays in the inspector.

    Resets and steps run in the background, and `view` shows their progress. The session releases its slot
    when it is idle or someone else waits. The next step then replays the episode and compares.
    """

    def __init__(self, spec: RunSpec, description: Description, pool: Pool, scenario: Scenario) -> None:
        self.id, self.spec, self.description = secrets.token_hex(8), spec, description
        self.episode = Episode(scenario=scenario)
        self.used_at = time.monotonic()
        self._frames: deque[Frame] = deque(maxlen=_MAX_FRAMES)
        self.pool = replace(pool, endpoint=replace(pool.endpoint, on_frame=self._record_frame))
        self._env = RetryingEnv(resolve_task(spec, description), Batch(self.pool))
        self._state: JsonObject | None = None
        self._reset_seconds: float | None = None
        self._working = threading.Lock()
        self._working_on: str | None = None
        self._problem: str | None = None
        self.note: str | None = None

    def view(self) -> Session:
        """Return the session's current state, as the API serves it."""
        working_on = self._working_on  # Read first, so that an idle view never shows older results.
        return Session(
            id=self.id,
            episode=self.episode,
            reset_seconds=self._reset_seconds,
            state=self._state,
            offered=ActionSpace(self.description).legal_actions(self.episode.observation),
            frames=list(self._frames.copy()),
            holds_slot=self._env.is_connected,
            working_on=working_on,
            problem=self._problem,
            note=self.note,
        )

    def reset(self) -> None:
        def work() -> None:
            first = self._env.reset(self.episode.scenario)
            self.episode.first_observation, self._reset_seconds = first.observation, first.seconds

        self._run_in_background("Resetting", work)

    def step(self, spec: RunSpec, label: str, choose: Callable[[], Turn]) -> None:
        """Play the turn that `choose` returns, showing `label` meanwhile.

        It may go on past `done` or an invalid action, to see what the server does then.
        """
        if self.episode.first_observation is None:
            raise BadInput("This session has no episode. Reset first.")
        if len(self.episode.turns) >= MAX_TURNS:
            raise BadInput(f"A session holds at most {MAX_TURNS} turns. Reset to go on.")

        def work() -> None:
            extended = self.episode.model_copy(update={"turns": [*self.episode.turns], "stop_reason": None})
            play_turn(resolve_task(spec, self.description), self._env, extended, choose())
            if extended.error is not None:
                raise EnvironmentFailure(extended.error)
            self.episode, self.spec = extended, spec

        self._run_in_background(label, work)

    def graded_episode(self) -> Episode:
        """Return a graded copy of the episode. Raises `BadInput` if it has no turn yet."""
        episode = self.episode.model_copy(deep=True)
        if not episode.turns:
            raise BadInput("There is nothing to save yet. Take a step first.")
        grade(resolve_task(self.spec, self.description, RewardHabits()), episode)
        return episode

    def release_if_due(self) -> None:
        """Release the slot if the session has been idle too long, or someone waits for one."""
        is_idle = time.monotonic() - self.used_at > IDLE_SECONDS
        if is_idle or self.pool.slots.has_waiter():
            self.release()

    def release(self) -> None:
        self._env.release_if_idle()

    def close(self) -> None:
        """Close the session once any request under way has ended, waiting only a moment for that."""

        def when_idle() -> None:
            with self._working:
                self._env.close()

        thread = threading.Thread(target=when_idle, daemon=True)
        thread.start()
        thread.join(_WAIT_SECONDS)

    def _record_frame(self, direction: Direction, text: str) -> None:
        cut = len(text) - _MAX_FRAME_CHARACTERS
        clipped = text if cut <= 0 else f"{text[:_MAX_FRAME_CHARACTERS]} ... and {cut:,} more characters"
        self._frames.append(Frame(direction=direction, text=clipped))

    def _run_in_background(self, label: str, work: Callable[[], None]) -> None:
        """Start `work`, and wait only a moment for it: a model or a server may take minutes."""
        if not self._working.acquire(timeout=0.1):
            raise BadInput("This session is still busy with its last request.")
        self._working_on, self._problem, self.used_at = label, None, time.monotonic()

        def run() -> None:
            try:
                work()
                self._state = self._env.state()
            except (EnvironmentFailure, RollboardError) as failure:
                self._problem = str(failure)
                self.release()
            except Exception as error:
                logger.exception("The inspector failed")
                self._problem = f"{type(error).__name__}: {error}"
            finally:
                self.used_at = time.monotonic()
                self._working_on = None
                self._working.release()

        thread = threading.Thread(target=run, name="inspector", daemon=True)
        thread.start()
        thread.join(_WAIT_SECONDS)
