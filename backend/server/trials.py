"""Trying a task out before a run: its preflight, some moves, a proposed definition, and its judge."""

import json
import os
import re
import time
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection

from rollboard.backend.config.building import flatten, overlay
from rollboard.backend.config.references import is_script, is_user_reference
from rollboard.backend.config.spec import NAMED_POLICIES, RunSpec, SamplingSettings
from rollboard.backend.core.episode_secrets import without_secrets
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.home import Home
from rollboard.backend.core.secrets import check_hub_token_destination
from rollboard.backend.envs.registry import resolve_task
from rollboard.backend.envs.url.choosing import is_open_to_choices, with_prerequisites
from rollboard.backend.envs.url.drafting import draft_definition
from rollboard.backend.rollouts.inspector import proposing
from rollboard.backend.rollouts.policies.scripted import scripted_policy
from rollboard.backend.rollouts.policies.server import ServerPolicy, is_server
from rollboard.backend.rollouts.runner import EnvRolloutRunner
from rollboard.backend.rollouts.sessions.access import (
    build_endpoint,
    build_slots,
    require_usable_key,
    secret_from_variable,
)
from rollboard.backend.rollouts.sessions.pool import Pool
from rollboard.backend.schemas.choices import add_choices
from rollboard.backend.schemas.endpoints import Description, Preflight
from rollboard.backend.schemas.events import TrialMove, TrialOrder
from rollboard.backend.schemas.inspector import Proposal, ProposalRequest, Trial, TrialRequest
from rollboard.backend.schemas.judging import JudgeReport, MeasureRequest
from rollboard.backend.server.admission.catalog import Catalog
from rollboard.backend.server.admission.checks import require_fit
from rollboard.backend.server.admission.resolve import locate_policy, resolve_spec, with_fitting_grader
from rollboard.backend.server.admission.run_names import to_run_id
from rollboard.backend.server.inspector import Inspector, save_session
from rollboard.storage import runs
from rollboard.storage.database import Database

_HUB_MODEL = re.compile(r"[A-Za-z][\w.-]+/[A-Za-z][\w.-]*\d[\w.-]*")


class Trials:
    """Tries any kind of task at once, outside the queue. Whatever needs its code runs in a child process."""

    def __init__(self, home: Home, database: Database, catalog: Catalog, inspector: Inspector) -> None:
        self._home, self._database, self._catalog, self._inspector = home, database, catalog, inspector

    def preflight(self, values: dict[str, Any]) -> Preflight:
        spec, server = self._prepare(values)
        has_functions = bool(spec.definition and spec.definition.functions)
        if server is not None and not (has_functions and server.ok):
            return server
        return Preflight(**self._catalog.play("The preflight", self._order(spec, server), "check"))

    def play(self, request: TrialRequest) -> Trial:
        spec, server = self._prepare_to_play(request.values)
        with self._database.reading() as connection:
            moves = [self._read_move(each, spec, connection) for each in request.moves]
        order = self._order(spec, server, seed=request.seed, reset=request.reset, moves=moves)
        trial = Trial(**self._catalog.play("The episode", order, "play"))
        trial.episode = without_secrets(trial.episode)
        if request.save and trial.episode.error is None:
            if trial.episode.stop_reason is None:
                raise BadInput("--save: the episode has not ended, so it has no reward to store.")
            description = server.description if server else Description(url=spec.task)
            trial.saved = save_session(self._database, spec, description, trial.episode)
        return trial

    def measure_judge(self, request: MeasureRequest) -> JudgeReport:
        spec, server = self._prepare_to_play(request.values)
        if not spec.judge.is_on:
            raise BadInput("judge.model, judge.rubric: give the judge to measure.")
        order = self._order(spec, server, cases=request.cases)
        return JudgeReport(**self._catalog.play("Measuring the judge", order, "measure"))

    def propose(self, request: ProposalRequest) -> Proposal:
        """Have a model fill in what the user left out of a URL task's definition, and check the result."""
        key = secret_from_variable(field := "api_key_variable", request.api_key_variable)
        check_hub_token_destination(field, key, request.server.partition("#")[0])
        model = ServerPolicy(
            request.server, key, SamplingSettings(max_reply_tokens=proposing.MAX_REPLY_TOKENS)
        )
        spec, server = self._prepare_to_play(request.values)
        if spec.definition is None or server is None:
            raise BadInput("task: only a task that is a URL has a definition to propose.")
        endpoint = build_endpoint(spec, self._home, time.monotonic() + spec.endpoint_check_seconds)
        task = resolve_task(spec, server.description)
        task = replace(task, max_turns=proposing.TURNS, rewards={}, success=None)
        runner = EnvRolloutRunner(task, Pool(endpoint, build_slots(endpoint, self._home), retries=1))
        played = runner.play(scripted_policy("random", task, 0), task.first_scenarios[: proposing.EPISODES])
        played = [without_secrets(each) for each in played if each.first_observation is not None]
        proposed = proposing.propose_definition(model, server.description, spec.definition, played)
        values = overlay({"definition": proposed}, request.values)
        names = [name for each in proposed if (name := f"definition.{each}") not in flatten(request.values)]
        return Proposal(values=values, proposed=names, preflight=self.preflight(values))

    def _prepare(self, values: dict[str, Any]) -> tuple[RunSpec, Preflight | None]:
        """Return the spec as a run would have it, and the preflight of its server if it has one."""
        if is_script(values.get("task")):
            raise BadInput("task: a script plays its own episodes, so there is nothing here to try.")
        spec = resolve_spec(given := with_prerequisites(values), self._catalog)
        require_usable_key(spec)
        info = self._catalog.info(spec)
        if spec.server is None or not info.takes_endpoint:
            require_fit(spec, info)
            return with_fitting_grader(spec, values, self._catalog), None
        report = self._inspector.preflight(spec, given if is_open_to_choices(spec, values) else None)
        if report.choices:
            spec = resolve_spec(with_prerequisites(add_choices(values, report.choices)), self._catalog)
        return draft_definition(spec, report.description), report

    def _prepare_to_play(self, values: dict[str, Any]) -> tuple[RunSpec, Preflight | None]:
        spec, server = self._prepare(values)
        if server is not None and not server.ok:
            raise BadInput(server.blocking_findings("eval"))
        return spec, server

    def _order(self, spec: RunSpec, server: Preflight | None, **more: Any) -> TrialOrder:
        # As an evaluation, which goes on whatever would stop training.
        evaluation = spec.evaluation.model_copy(update={"policies": ["base"]})
        spec = spec.model_copy(update={"kind": "eval", "evaluation": evaluation})
        return TrialOrder(attempt=0, spec=spec, sources={}, home=self._home.path, preflight=server, **more)

    def _read_move(self, text: str, spec: RunSpec, connection: Connection) -> TrialMove:
        """A move that names a policy is played by it. Any other is the reply, as is one in JSON's quotes."""
        if re.fullmatch(r'".*"', text, re.DOTALL):
            try:
                return TrialMove(reply=json.loads(text))
            except ValueError:
                return TrialMove(reply=text)
        is_word = bool(text) and len(text.split()) == 1 and not text.startswith(("{", "["))
        reference = to_run_id(text, connection, self._home) if is_word else ""
        file = self._home.tasks / f"{text.partition(':')[0].removesuffix('.py')}.py"
        is_policy = is_word and (
            text in NAMED_POLICIES
            or is_server(text)
            or runs.by_id(connection, reference.partition(":")[0])
            or (is_user_reference(text) and file.is_file())
            or _HUB_MODEL.fullmatch(text)
            or (os.path.isabs(text) and os.path.isfile(f"{text}/config.json"))  # noqa: PTH113, PTH117
        )
        if not is_policy:
            return TrialMove(reply=text)
        model = locate_policy(reference, spec, connection, self._home, self._catalog)
        return TrialMove(policy=reference, model=model)
