"""Exporting a checkpoint as a model folder, or to the Hugging Face Hub.

This module starts exports and reads their state. The work is done by a process that outlives the runner.
"""

import json
import re
import threading
from dataclasses import replace
from pathlib import Path
from typing import TextIO

from rollboard.backend.config.outside_spec import require_run_spec
from rollboard.backend.core import locks
from rollboard.backend.core.episodes import Message
from rollboard.backend.core.errors import BadInput, NotFound
from rollboard.backend.core.home import Home
from rollboard.backend.core.processes import module_command, start_detached
from rollboard.backend.integrations.export.card import CardFacts, render_model_card
from rollboard.backend.integrations.export.folder import Card, ExportFolder, ExportOrder
from rollboard.backend.integrations.export.privacy import censor_for
from rollboard.backend.schemas.agent_file import AgentFile
from rollboard.backend.schemas.exports import Export, ExportKind, ExportRequest
from rollboard.backend.schemas.runs import Checkpoint, Run
from rollboard.backend.server.service import Runner
from rollboard.backend.training.models.chat_template import prompt_forms

_REPOSITORY = re.compile(r"(?!.*(--|\.\.|\.git$))\w([\w.-]{0,94}\w)?/\w([\w.-]{0,94}\w)?", re.ASCII)
_EPISODES_TRIED = 20


class Exports:
    """Starts and lists runs' exports. Their state is in their folders, and not in the database."""

    def __init__(self, runner: Runner, home: Home) -> None:
        self._runner, self._home = runner, home
        self._start_lock = threading.Lock()

    def of_run(self, reference: str) -> list[Export]:
        """Return the state of each export of a run."""
        folder = self._home.run_folder(self._runner.run(reference).id).exports
        states = (ExportFolder(folder / each.name[1:]).read_state() for each in sorted(folder.glob(".?*/")))
        return [state for state in states if state is not None]

    def file(self, reference: str, name: str, file: str) -> Path:
        """Return the path of one file of an export, or raise NotFound.

        Both names come from a request, so they are looked up before they are joined to a path.
        """
        for export in self.of_run(reference):
            if export.name == name and file in [each.name for each in export.files]:
                return Path(export.folder, file)
        raise NotFound("The run has no such export, or the export has no such file. Export again.")

    def start(self, reference: str, request: ExportRequest) -> Export:
        """Start an export, and return its state. One that is under way or up to date is not made again."""
        _check_destination(request)
        export, order = self._plan(self._runner.run(reference), request)
        export_folder = ExportFolder(Path(export.folder))
        with self._start_lock:
            earlier = export_folder.read_state()
            if earlier is not None and not earlier.is_finished:
                if request.hub and (request.hub, request.public) != (earlier.hub, earlier.public):
                    raise BadInput(f"{earlier.name} is still {earlier.status}. Ask again when it is done.")
                return earlier
            try:
                if earlier is not None and earlier.files and _is_up_to_date(export_folder, order):
                    if earlier.status == "ready" and not request.hub:
                        return earlier
                    export.files, export.status = earlier.files, "uploading" if request.hub else "ready"
                _begin(export_folder, export, order)
            except OSError as error:
                raise BadInput(f"The export could not be started on the runner: {error}.") from None
        return export

    def _plan(self, run: Run, request: ExportRequest) -> tuple[Export, ExportOrder]:
        spec = require_run_spec(
            run.spec, "Rollboard has no checkpoint of it. Export it with --archive or --metrics"
        )
        checkpoint, folder = _find_checkpoint(run, request.checkpoint), self._home.run_folder(run.id)
        source = folder.path / checkpoint.path
        if not any(source.glob("*.safetensors")):
            raise BadInput(f"The weights of {run.id}:{checkpoint.name} are no longer in {source}.")
        adapter = _adapter_config(source)
        kind: ExportKind = "merged" if request.merged else "adapter"
        if adapter is None:
            kind = "model"
        base, revision = str(run.provenance["model"]), run.provenance.get("model_revision")
        if request.hub and kind == "adapter" and Path(base).is_absolute():
            raise BadInput(
                "This adapter's base model is a folder on the runner, so nobody else could load it. "
                "Upload a merged model instead: --merged."
            )
        facts = CardFacts(
            run=run,
            spec=spec,
            checkpoint=checkpoint,
            kind=kind,
            base=None if Path(base).is_absolute() else base,
            revision=str(revision) if revision else None,
            adapter=adapter or {},
            comparison=self._runner.compare([run.id]) if run.held_out_episodes else None,
            prompt=self._training_prompt(run),
            censor=censor_for(spec, self._home, base),
        )
        name = f"{checkpoint.name}-{kind}"
        export = Export(
            run_id=run.id,
            name=name,
            checkpoint=checkpoint.name,
            step=checkpoint.step,
            kind=kind,
            status="building",
            folder=str(folder.exports / name),
            hub=request.hub,
            public=request.public,
        )
        return export, ExportOrder(
            checkpoint=source,
            base=base,
            revision=facts.revision,
            cards=_build_cards(facts, request.hub),
            merge_lock=self._home.merge_lock,
            template_arguments=dict(spec.sampling.chat_template_kwargs),
            for_whole_class="whole_class" in run.provenance,
            agent=AgentFile.of(spec, run.preflight.description if run.preflight else None),
            home=self._home.path,
        )

    def _training_prompt(self, run: Run) -> list[Message] | None:
        """Return a prompt from the first training step, for the model card's example."""
        for each in self._runner.episodes(run.id, "train", 1)[:_EPISODES_TRIED]:
            for turn in self._runner.episode(each.id).episode.turns:
                if turn.prompt and turn.player is None:
                    return turn.prompt
        return None


def _check_destination(request: ExportRequest) -> None:
    if request.hub is not None and not _REPOSITORY.fullmatch(request.hub):
        raise BadInput("hub: expected a repository's name as OWNER/NAME, such as ada/bank-agent.")
    if request.public and request.hub is None:
        raise BadInput("public: it applies to an upload. Name a repository with --hub, or leave it out.")


def _find_checkpoint(run: Run, name: str) -> Checkpoint:
    if name == "trained" and run.kind == "train" and not run.is_finished:
        raise BadInput(
            f"Run {run.id} has not finished, so trained may still change. Wait, or name another checkpoint."
        )
    for checkpoint in run.checkpoints:
        if checkpoint.name == name:
            return checkpoint
    choices = ", ".join(f"{run.id}:{each.name}" for each in run.checkpoints)
    hint = f"Choose from: {choices}." if choices else "It saved none."
    raise NotFound(f"Run {run.id} has no checkpoint named {name!r}. {hint}")


def _adapter_config(checkpoint: Path) -> dict[str, object] | None:
    file = checkpoint / "adapter_config.json"
    try:
        return dict(json.loads(file.read_bytes())) if file.exists() else None
    except (OSError, ValueError, TypeError) as error:
        raise BadInput(f"{file} is damaged: {error}. Export another checkpoint.") from None


def _build_cards(facts: CardFacts, repository: str | None) -> list[Card]:
    forms = [replace(facts, prompt=form) for form in prompt_forms(facts.prompt)] if facts.prompt else [facts]
    return [
        Card(
            prompt=each.prompt,
            text=render_model_card(each, None),
            hub_text=render_model_card(each, repository),
        )
        for each in forms
    ]


def _is_up_to_date(export_folder: ExportFolder, order: ExportOrder) -> bool:
    built_at = (export_folder.folder / "README.md").stat().st_mtime
    saved_at = max(file.stat().st_mtime for file in order.checkpoint.glob("*.safetensors"))
    return order.find_card(export_folder.folder) is not None and built_at >= saved_at


def _begin(export_folder: ExportFolder, export: Export, order: ExportOrder) -> None:
    export_folder.private.mkdir(parents=True, exist_ok=True)
    # The last process may still be on its way out.
    lock = locks.try_acquire(export_folder.lock, timeout_seconds=10)
    if lock is None:
        raise BadInput(f"{export.name} is being exported already. Ask again when it is done.")
    with lock:
        export_folder.write_state(export)
        if not export.is_finished:
            export_folder.order.write_text(order.model_dump_json(), encoding="utf-8")
            _start_process(export_folder, lock)


def _start_process(export_folder: ExportFolder, lock: TextIO) -> None:
    command = module_command("rollboard.backend.training.jobs.export", export_folder.folder, unbuffered=True)
    with export_folder.log.open("wb") as log:
        child = start_detached(command, export_folder.private, log, lock)
    lock.write(str(child.pid))
    threading.Thread(target=child.wait, name="export", daemon=True).start()  # Leaves no zombie.
