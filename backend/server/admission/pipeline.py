"""A run's way into the queue: resolve its spec, gather the facts, check, enqueue."""

import os
import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import Connection

from rollboard.backend.config.checks import check_runnable, needs_probe
from rollboard.backend.config.engines import engine_of
from rollboard.backend.config.outside_spec import AnySpec, OutsideSpec, require_run_spec
from rollboard.backend.config.references import is_script
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.core.errors import BadInput
from rollboard.backend.core.home import Home
from rollboard.backend.envs.plugins.scripts import build_script_spec, find_script
from rollboard.backend.envs.tasks.math.agents import explain_missing_client
from rollboard.backend.envs.url.choosing import is_open_to_choices, with_prerequisites
from rollboard.backend.envs.url.drafting import draft_definition
from rollboard.backend.rollouts.preflight.checks import find_obstacles
from rollboard.backend.rollouts.sessions.access import require_usable_key
from rollboard.backend.schemas.choices import add_choices
from rollboard.backend.schemas.endpoints import Description, Preflight
from rollboard.backend.server.admission.catalog import Catalog
from rollboard.backend.server.admission.checks import CHECKS, Facts, require_fit
from rollboard.backend.server.admission.resolve import resolve_run, with_fitting_grader
from rollboard.backend.server.admission.warm_start import read_transcripts
from rollboard.backend.server.new_runs import add_run
from rollboard.backend.server.queries.lineage import origin_of
from rollboard.storage import endpoints, runs
from rollboard.storage.database import Database, Row

_INSTALL = {
    "unsloth": "python3 -m venv {folder} && {folder}/bin/pip install unsloth",
    "areal": "make one at {folder}, as the guide to Unsloth and AReaL shows. pip alone cannot install it.",
}


@dataclass(frozen=True)
class Admission:
    """Decides whether a run may be queued. A refusal is a `BadInput`, and stores nothing."""

    home: Home
    database: Database
    catalog: Catalog
    runs_here: bool  # Whether jobs run on this machine, so that its hardware is worth checking.
    # Why no CPU or GPU slot could take it.
    slot_problem: Callable[[dict[str, Any], dict[str, str]], str | None]
    preflight: Callable[[RunSpec, dict[str, Any] | None], Preflight]

    def check(self, values: dict[str, Any]) -> "AdmittedRun":
        """Resolve and check a run without contacting its environment, as the launch form does."""
        if is_script(values.get("task")):
            return self._check_script(values)
        with self.database.reading() as connection:
            spec, sources = resolve_run(with_prerequisites(values), connection, self.home, self.catalog)
        # Quick refusals come first, since gathering the facts may read a dataset or load torch.
        require_fit(spec, self.catalog.info(spec))
        check_runnable(spec)
        require_usable_key(spec)
        if spec.rollouts.mode == "agent" and (cause := explain_missing_client(spec.rollouts.agent_client)):
            raise BadInput(f"rollouts.agent_client: {cause}")
        if engine_of(spec):
            self._require_engine(spec, sources)
        spec = with_fitting_grader(spec, values, self.catalog)
        facts = self._gather_facts(spec, sources)
        for check in CHECKS:
            check(spec, facts)
        if spec.kind == "eval" or not spec.warm_start.reads_transcripts:
            return AdmittedRun(spec, sources)
        transcripts = read_transcripts(spec.warm_start, self.database, self.home)
        self.catalog.require_trainable(spec, transcripts)
        return AdmittedRun(spec, sources, transcripts=transcripts)

    def admit(self, values: dict[str, Any]) -> "AdmittedRun":
        """Check a run, and then its environment's server and its warm start's function. Nothing is stored.

        The preflight chooses the settings that a URL task's user left out, and the result is checked again.
        """
        run = self.check(values)
        if isinstance(spec := run.spec, OutsideSpec):
            return run
        preflight = None
        # A URL task's prompt is drafted from what its server says, and training from stored mid-episode
        # states needs a server that replays. These must answer now; any other is checked by the job.
        if spec.definition or (spec.endpoint and spec.uses_stored_states):
            given = with_prerequisites(values) if is_open_to_choices(spec, values) else None
            preflight = self.preflight(spec, given)
            if preflight.choices:
                run = self.check(add_choices(values, preflight.choices))
                spec = require_run_spec(run.spec, "it has no settings to choose")
            if cause := find_obstacles(preflight, spec):
                raise BadInput(cause)
            spec = draft_definition(spec, preflight.description)
        can_play = self.runs_here and (spec.server is None or preflight is not None)
        if spec.kind == "train" and spec.warm_start.kind == "function" and can_play:
            self.catalog.require_teacher(spec, preflight)
        return replace(run, spec=spec, preflight=preflight)

    def _require_engine(self, spec: RunSpec, sources: dict[str, str]) -> None:
        """Name missing GPUs before a missing interpreter, which would be installed in vain."""
        missing = _explain_missing_interpreter(spec, self.home) if self.runs_here else None
        if cause := self.slot_problem(spec.model_dump(), sources) or missing:
            raise BadInput(cause)

    def _gather_facts(self, spec: RunSpec, sources: dict[str, str]) -> Facts:
        probes_hardware = self.runs_here and needs_probe(spec)
        return Facts(
            task=self.catalog.info_with_data(spec),
            hardware_problem=self.catalog.hardware_problem(spec) if probes_hardware else None,
            slot_problem=self.slot_problem(spec.model_dump(), sources),
        )

    def _check_script(self, values: dict[str, Any]) -> "AdmittedRun":
        spec = build_script_spec(find_script(self.home, values["task"].strip()), values)
        if problem := self.slot_problem(spec.model_dump(), {}):
            raise BadInput(problem)
        return AdmittedRun(spec, {})


@dataclass(frozen=True)
class AdmittedRun:
    """A run that has passed admission, and is not stored yet."""

    spec: AnySpec
    sources: dict[str, str]  # Where each model that the spec names is found.
    preflight: Preflight | None = None
    transcripts: str | None = None  # The warm start's examples, if they come from a file or a run.

    @property
    def description(self) -> Description | None:
        """What its server said of itself, if it was asked."""
        return self.preflight.description if self.preflight else None

    def enqueue(self, connection: Connection, cloned: Row | None = None, **columns: Any) -> str:
        """Store it as queued, and return its id. Call `store_transcripts` before the transaction ends."""
        columns |= {"sources": self.sources, "origin": origin_of(connection, self.spec, cloned)}
        run_id, number = add_run(connection, self.spec, self.description, status="queued", **columns)
        self.store_preflight(connection, number)
        return run_id

    def store_preflight(self, connection: Connection, number: int) -> None:
        report = self.preflight.model_dump(mode="json") if self.preflight else None
        endpoints.put_preflight(connection, number, report)
        if report and isinstance(self.spec, RunSpec) and self.spec.definition:
            # Apart from the report, which a job's own preflight replaces.
            runs.add_provenance(connection, number, {"choices": report["choices"]})


def _explain_missing_interpreter(spec: RunSpec, home: Home) -> str | None:
    """Return what to install if the spec's engine has no interpreter, or else None."""
    python = home.engine_python(spec.engine)
    if (engine := engine_of(spec)) is None or os.access(python, os.X_OK):
        return None
    how = _INSTALL[spec.engine].format(folder=shlex.quote(str(python.parents[1])))
    return f"engine: {engine.title} needs an environment of its own. On the runner:\n{how}"
