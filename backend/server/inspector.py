"""The runner's side of the endpoint page and its commands: probing an environment, and playing by hand."""

import json
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from rollboard.backend.config.spec import SCRIPTED_POLICIES, RunSpec
from rollboard.backend.core.episode_secrets import without_secrets
from rollboard.backend.core.episodes import Episode, Reply, Scenario, Turn
from rollboard.backend.core.errors import BadInput, NotFound, RollboardError
from rollboard.backend.core.home import Home
from rollboard.backend.core.policy import PolicyFailure
from rollboard.backend.core.urls import http_url
from rollboard.backend.envs.environment import EnvironmentFailure, Refusal, ServerFull
from rollboard.backend.envs.registry import resolve_task
from rollboard.backend.envs.url.actions import ActionSpace
from rollboard.backend.envs.url.drafting import draft_definition
from rollboard.backend.rollouts.inspector.live import LiveSession
from rollboard.backend.rollouts.inspector.model_worker import ModelWorker, TokenCounter
from rollboard.backend.rollouts.policies.scripted import scripted_policy
from rollboard.backend.rollouts.preflight.checks import run_preflight
from rollboard.backend.rollouts.preflight.connection import diagnose_failure
from rollboard.backend.rollouts.runner import next_request
from rollboard.backend.rollouts.sessions.access import (
    build_endpoint,
    build_slots,
    check_token,
    load_token,
    save_token,
)
from rollboard.backend.rollouts.sessions.description import describe_server
from rollboard.backend.rollouts.sessions.pool import Pool
from rollboard.backend.schemas.endpoints import Description, Preflight
from rollboard.backend.schemas.events import PlayedEpisode
from rollboard.backend.schemas.inspector import (
    BY_HAND,
    Move,
    Overview,
    Preview,
    PreviewRequest,
    Session,
    SessionStart,
    TokenChange,
)
from rollboard.backend.server.admission.catalog import Catalog
from rollboard.backend.server.admission.resolve import locate_model, resolve_as_trained, resolve_spec
from rollboard.backend.server.admission.run_names import to_run_id
from rollboard.backend.server.new_runs import add_run
from rollboard.backend.server.scheduling.ingest import episode_row
from rollboard.storage import episodes, runs
from rollboard.storage.database import Database

MAX_SESSIONS = 32
_SLOT_WAIT_SECONDS = 10.0
_RESETS_TO_RESUME = 20
_IDLE_CHECK_SECONDS = 0.1


class Inspector:
    """Describes endpoints, previews prompts, and holds the sessions that users play turn by turn.

    Sessions live in memory. Beyond `MAX_SESSIONS`, the least recently used is closed. Models and tokenizers
    load in child processes.
    """

    def __init__(self, home: Home, database: Database, catalog: Catalog) -> None:
        self._home, self._database, self._catalog = home, database, catalog
        self._sessions: dict[str, LiveSession] = {}
        # Two processes, so that counting tokens never waits for a model to reply.
        self._player, self._counter = ModelWorker(home.path), ModelWorker(home.path)
        self._token_counts = TokenCounter(self._counter)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Release idle sessions and model processes in the background, and all of them at the end."""
        done = threading.Event()

        def release_idle() -> None:
            while not done.wait(_IDLE_CHECK_SECONDS):
                for session in self._sessions.copy().values():
                    session.release_if_due()
                self._player.close_if_idle()
                self._counter.close_if_idle()

        threading.Thread(target=release_idle, name="inspector-sweep", daemon=True).start()
        try:
            yield
        finally:
            done.set()
            self._token_counts.close()
            self._player.close()
            self._counter.close()
            for session in self._sessions.copy().values():
                session.release()

    def preflight(self, spec: RunSpec, given: dict[str, Any] | None = None) -> Preflight:
        """Run the preflight on a spec's endpoint, after releasing the inspector's sessions on it."""
        folder = self._pool(spec).slots.folder
        for session in self._sessions.copy().values():
            if session.pool.slots.folder == folder:
                session.release()  # Otherwise the server's session cap could not be probed.
        return run_preflight(spec, self._home, given)

    def overview(self, values: dict[str, Any]) -> Overview:
        """Describe an endpoint, and draft a spec for it. An unplayable one is reported in `problem`."""
        spec = resolve_spec(values)
        description, failure = self._describe(spec, resolve_task(spec).first_scenarios[0])
        return Overview(
            description=description,
            spec=draft_definition(spec, description),
            action_kinds=ActionSpace(description).kinds,
            problem=None if failure is None else diagnose_failure(failure, description).message,
            has_saved_token=load_token(self._home, description.url) is not None,
        )

    def change_token(self, change: TokenChange) -> None:
        """Save an endpoint's token, or forget it if the token is None."""
        try:
            url = http_url(change.url)
        except ValueError as error:
            raise BadInput(f"url: {error}.") from None
        if change.token is not None and change.values is not None:
            self._try_token(resolve_spec(change.values), url, check_token(self._home, url, change.token))
        save_token(self._home, url, change.token)

    def _try_token(self, spec: RunSpec, url: str, token: str) -> None:
        pool = self._pool(spec, spec.endpoint_check_seconds)
        pool.endpoint = replace(pool.endpoint, url=url, token=token)
        description, failure = describe_server(pool, resolve_task(spec).first_scenarios[0])
        if failure is not None and not isinstance(
            failure, Refusal | ServerFull
        ):  # Those come after the login.
            raise BadInput(f"The token was not saved. {diagnose_failure(failure, description).message}")

    def preview(self, request: PreviewRequest) -> Preview:
        """Render the prompt that the policy would get next. Its tokens are counted in the background."""
        spec = resolve_spec(request.values, self._catalog)
        preview = Preview(task=self._catalog.info(spec), messages=request.messages or [])
        if request.messages is None:
            self._render(spec, request, preview)
        if preview.problem:
            return preview
        try:
            source, arguments = self._locate("model", spec.model), spec.sampling.chat_template_kwargs
            preview.tokens = self._token_counts.count(source, preview.messages, arguments)
            preview.is_counting = preview.tokens is None
        except RollboardError as error:
            preview.why_no_count = str(error)
        return preview

    def _render(self, spec: RunSpec, request: PreviewRequest, preview: Preview) -> None:
        if spec.definition and (function := spec.definition.prompt_function):
            preview.problem = f"{function} writes the prompt. See it with: rollboard draft FILE --preview"
            return
        task = replace(resolve_task(spec), constraint=None)  # That would need the server's schema.
        if live := self._sessions.get(request.session or ""):
            episode = live.episode.model_copy()
        else:
            episode = Episode(scenario=task.first_scenarios[0], first_observation=request.observation)
        prompt = next_request(task, episode)
        preview.messages, preview.problem = (
            prompt.messages if prompt else [],
            episode.error if not prompt else None,
        )

    def start(self, request: SessionStart) -> Session:
        """Open a session, and reset its environment."""
        trained = (self._as_trained(request.values, each)[0] for each in dict.fromkeys(request.policies))
        spec = next(filter(None, trained), None) or resolve_spec(request.values)
        reset = (
            resolve_task(spec).first_scenarios[0].reset_arguments if request.reset is None else request.reset
        )
        if "seed" in reset:
            raise BadInput("reset: give the seed on its own, not among the reset arguments.")
        scenario = Scenario(name="inspector", seed=request.seed, reset_arguments=reset)
        description, failure = self._describe(spec, scenario)
        if failure is not None:
            raise BadInput(diagnose_failure(failure, description).message)
        live = LiveSession(draft_definition(spec, description), description, self._pool(spec), scenario)
        if len(self._sessions) >= MAX_SESSIONS:
            self.close(min(self._sessions.copy().values(), key=lambda each: each.used_at).id)
        self._sessions[live.id] = live
        live.reset()
        return live.view()

    def session(self, session: str) -> Session:
        return self._find(session).view()

    def step(self, session: str, move: Move) -> Session:
        """Begin one turn, with the given action or a policy's reply. Poll `session` for the result."""
        live = self._find(session)
        trained = None
        if move.action is None:
            trained, live.note = self._as_trained(move.own_values or move.values, move.policy)
        spec = draft_definition(trained or resolve_spec(move.values), live.description)
        if move.action is not None:
            reply = Reply(text=json.dumps(move.action, ensure_ascii=False))
            action = ActionSpace(live.description).to_wire(move.action)
            live.step(spec, "Stepping", lambda: Turn(prompt=[], reply=reply, action=action, player=BY_HAND))
        else:
            live.step(spec, f"Asking {move.policy}", self._policy_turn(spec, live, move.policy))
        return live.view()

    def save(self, session: str) -> int:
        """Grade and store a session's episode, and return the episode's id."""
        live = self._find(session)
        _require_no_functions(live.spec)
        return save_session(
            self._database, live.spec, live.description, without_secrets(live.graded_episode())
        )

    def close(self, session: str) -> None:
        if live := self._sessions.pop(session, None):
            live.close()

    def _as_trained(self, values: dict[str, Any], policy: str) -> tuple[RunSpec | None, str | None]:
        """Return the spec under which a run's policy plays, if it has its own, and a note that says so."""
        with self._database.reading() as connection:
            reference = to_run_id(policy, connection, self._home)
            if (run := runs.by_id(connection, reference.partition(":")[0])) is None:
                return None, None
            if (spec := resolve_as_trained(values, reference, connection)) is None:
                return (
                    None,
                    f"{run['name']} was trained on {run['task']}, so its prompt here may be new to it.",
                )
        return spec, f"{run['name']} plays with the prompt and limits of its training, but for what you set."

    def _policy_turn(self, spec: RunSpec, live: LiveSession, policy: str) -> Callable[[], Turn]:
        """Return a function that gives the policy's turn.

        Whatever can be refused is refused now. A model's reply, which is slow, waits for the call.
        """
        _require_no_functions(spec)
        task, episode = resolve_task(spec, live.description), live.episode.model_copy()
        if (prompt := next_request(task, episode)) is None:
            raise BadInput(episode.error)
        if policy in SCRIPTED_POLICIES:
            (reply,) = scripted_policy(policy, task, spec.seed).reply([prompt])
            if isinstance(reply, PolicyFailure):
                raise BadInput(reply.cause)
            return lambda: Turn(prompt=prompt.messages, reply=reply, player=policy)
        source = self._locate("policy", spec.model if policy == "base" else policy)

        def ask_model() -> Turn:
            answer = self._player.ask(
                source=source,
                messages=prompt.messages,
                sampling=spec.sampling.model_dump(),
                constraint=prompt.constraint and vars(prompt.constraint),
            )
            return Turn(prompt=prompt.messages, reply=Reply(**answer), player=policy)

        return ask_model

    def _describe(self, spec: RunSpec, scenario: Scenario) -> tuple[Description, EnvironmentFailure | None]:
        return describe_server(self._pool(spec, spec.endpoint_check_seconds), scenario)

    def _locate(self, field: str, reference: str) -> str:
        with self._database.reading() as connection:
            return locate_model(field, to_run_id(reference, connection, self._home), connection, self._home)

    def _pool(self, spec: RunSpec, seconds: float = float("inf")) -> Pool:
        endpoint = build_endpoint(spec, self._home, time.monotonic() + seconds)
        slots = build_slots(endpoint, self._home)
        return Pool(
            endpoint, slots, max_resets=_RESETS_TO_RESUME, retries=1, slot_wait_seconds=_SLOT_WAIT_SECONDS
        )

    def _find(self, session: str) -> LiveSession:
        if (live := self._sessions.get(session)) is None:
            raise NotFound("This session has ended, or the runner was restarted. Reset to begin another.")
        return live


def _require_no_functions(spec: RunSpec) -> None:
    if spec.definition and spec.definition.functions:
        raise BadInput("This task names functions of its own, which sessions do not run. Use rollboard play.")


def save_session(database: Database, spec: RunSpec, description: Description, episode: Episode) -> int:
    """Store a session's episode in a new run, and return the episode's id.

    Its split, "inspector", keeps it out of comparisons. Its policy names everyone who played a turn.
    """
    players = list(dict.fromkeys(turn.player or "" for turn in episode.turns))
    evaluation = spec.evaluation.model_copy(update={"policies": players[:32]})
    spec = spec.model_copy(update={"kind": "eval", "evaluation": evaluation})
    with database.writing() as connection:
        _, run = add_run(
            connection, spec, description, "session", status="succeeded", sources={}, finished_at=time.time()
        )
        runs.add_provenance(connection, run, {"source": "inspector", "environment": description.url})
        where = {"run": run, "attempt": 0, "split": "inspector", "policy": " + ".join(players), "step": 0}
        return episodes.add(connection, [where | episode_row(PlayedEpisode(episode=episode))])[0]
