"""Queueing, finding and stopping sweeps. A sweep has one run for each cell of its grid and each seed."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from rollboard.backend.config.building import flatten
from rollboard.backend.config.references import is_script
from rollboard.backend.config.sweeps import SweepPlan, cell_label, plan_sweep
from rollboard.backend.core.errors import BadInput
from rollboard.backend.schemas.queue import SweepSummary
from rollboard.backend.server.admission.pipeline import AdmittedRun
from rollboard.backend.server.admission.warm_start import store_transcripts
from rollboard.backend.server.new_runs import new_id, task_label
from rollboard.backend.server.queries.lookup import find_sweep
from rollboard.backend.server.scheduling.queue import RunQueue, stop_run
from rollboard.storage import runs, sweeps

_NAME_CHARACTERS = 200


def submit_sweep(queue: RunQueue, values: dict[str, Any], key: str | None) -> str:
    """Queue all of a sweep's runs, or none, and return its id. A repeated `key` returns the same sweep."""
    if is_script(values.get("task")):
        raise BadInput(
            "sweep: a script has no held-out score to rank. Start or clone it once for each setting."
        )
    plan = plan_sweep(values)
    admitted = _admit_cells(queue, plan)
    # Take the values from the validated specs, so that "1e-4" has become a number.
    cells = [
        {name: flatten(each.spec.model_dump(mode="json")).get(name) for name in cell}
        for each, cell in zip(admitted, plan.cells, strict=True)
    ]
    if repeated := [cell for place, cell in enumerate(cells) if cell in cells[:place]]:
        raise BadInput(f"sweep.grid: it holds {cell_label(repeated[0])} twice. Give each value once.")
    first, sweep = admitted[0], new_id()
    label = task_label(first.spec, first.description)
    name = first.spec.name or f"{label}-sweep-{sweep[:4]}"
    seeds = plan.seeds or [first.spec.model_dump()["seed"]]
    stored: dict[str, Path] = {}
    with queue.database.writing() as connection:
        if earlier := sweeps.id_by_request_key(connection, key):
            return earlier
        sweeps.add(
            connection, id=sweep, name=name, cells=cells, seeds=seeds, request_key=key, created_at=time.time()
        )
        # Seed by seed, so that a sweep that is cut short has tried every cell.
        for seed in seeds:
            for place, each in enumerate(admitted):
                words = [name[:_NAME_CHARACTERS], cell_label(cells[place])[:_NAME_CHARACTERS], f"seed={seed}"]
                own = {"seed": seed, "name": " ".join(" ".join(words).split())}
                run_id = replace(each, spec=each.spec.model_copy(update=own)).enqueue(
                    connection, sweep=sweep, cell=place
                )
                store_transcripts(queue.home.run_folder(run_id), each.transcripts, stored)
    return sweep


def list_sweeps(connection: Connection) -> list[SweepSummary]:
    return [SweepSummary(**each) for each in sweeps.find(connection)]


def stop_sweep(connection: Connection, reference: str) -> None:
    for run in runs.of_sweep(connection, find_sweep(connection, reference)["id"]):
        stop_run(connection, run)


def _admit_cells(queue: RunQueue, plan: SweepPlan) -> list[AdmittedRun]:
    admitted = []
    for number, cell in enumerate(plan.cells, start=1):
        try:
            admitted.append(queue.admission.admit(plan.values_for_cell(cell)))
        except BadInput as error:
            raise BadInput(f"{error}\nThis is in cell {number} of the grid. No run was queued.") from None
    return admitted
