"""Which run a run was cloned or branched from, and which were made from it."""

from sqlalchemy import Connection

from rollboard.backend.config.outside_spec import AnySpec
from rollboard.backend.config.spec import RunSpec
from rollboard.backend.schemas.runs import Relative
from rollboard.storage import runs
from rollboard.storage.database import Row

_MAX_ANCESTORS = 50


def origin_of(connection: Connection, spec: AnySpec, cloned: Row | None = None) -> Row | None:
    """Return the origin to store with a new run: the run that it branches or is cloned from, if any.

    A branch wins over a clone: where the weights come from matters more than where the settings do.
    """
    run_id, _, name = spec.model.partition(":")
    if isinstance(spec, RunSpec) and spec.kind == "train" and (parent := runs.by_id(connection, run_id)):
        name = name or "trained"
        steps = {each["name"]: each["step"] for each in runs.list_checkpoints(connection, parent["number"])}
        origin = Relative(
            run_id=run_id, name=parent["name"], relation="branch", checkpoint=name, step=steps.get(name)
        )
        return origin.model_dump()
    return cloned and Relative(run_id=cloned["id"], name=cloned["name"], relation="clone").model_dump()


def ancestors(connection: Connection, run: Row) -> list[Relative]:
    """Return the run's parent, that run's parent and so on. A deleted run ends the list."""
    found: list[Relative] = []
    origin = run["origin"]
    while origin and len(found) < _MAX_ANCESTORS:
        parent = runs.by_id(connection, origin["run_id"])
        found.append(Relative(**origin | ({"name": parent["name"]} if parent else {"is_deleted": True})))
        origin = parent and parent["origin"]
    return found


def children(connection: Connection, run: Row) -> list[Relative]:
    """Return the runs that were cloned or branched from this one."""
    return [
        Relative(**each["origin"] | {"run_id": each["id"], "name": each["name"]})
        for each in runs.children_of(connection, run["id"])
    ]
