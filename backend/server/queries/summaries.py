"""What a list shows of each run. The costly part is stored with the run, so a list reads no metric."""

from collections.abc import Sequence

from sqlalchemy import Connection

from rollboard.backend.schemas.runs import RunSummary
from rollboard.storage import episodes, runs
from rollboard.storage.database import Database, Row

_SPARKLINE_POINTS = 50


def list_runs(connection: Connection, search: str, limit: int, archived: bool = False) -> list[RunSummary]:
    found = runs.search(connection, search, limit, archived)
    return [RunSummary(**each) for each in with_summaries(connection, found)]


def with_summaries(connection: Connection, rows: Sequence[Row]) -> list[Row]:
    """Add to each run's row what else `RunSummary` needs: its summary and its checkpoints."""
    checkpoints = runs.checkpoints_of(connection, [row["number"] for row in rows])
    return [
        {
            **row,
            **(row["summary"] or _compute_summary(connection, row["number"])),
            "checkpoints": checkpoints.get(row["number"], []),
        }
        for row in rows
    ]


def refresh(connection: Connection, run: int) -> None:
    """Recompute a run's stored summary. Call it in the transaction that adds metrics or held-out episodes."""
    runs.change(connection, run, summary=_compute_summary(connection, run))


def fill_missing(database: Database) -> None:
    """Compute the summaries that are missing, such as those of a store from an earlier version."""
    with database.reading() as connection:
        missing = runs.without_summary(connection)
    if missing:
        with database.writing() as connection:
            for run in missing:
                refresh(connection, run)


def _compute_summary(connection: Connection, run: int) -> Row:
    # `rollboard runs` seldom gets here, and would otherwise wait for NumPy.
    import numpy as np

    from rollboard.backend.analysis.curves import downsample_indices
    from rollboard.storage import metrics

    source = runs.source_of(connection, run)
    curves = metrics.read(connection, run, ["reward", "step_time", "loss"])
    # Another trainer may log none of these. A warm start counts steps of its own.
    if source == "import" or (source != "rollboard" and not curves):
        names = [name for name in metrics.names_of(connection, run) if not name.startswith("warm_start/")]
        curves = metrics.read(connection, run, names)
    rewards = curves["reward"][1] if "reward" in curves else np.empty(0)
    rewards = rewards[np.isfinite(rewards)]
    return {
        "step": max((int(steps[-1]) for steps, _ in curves.values()), default=0),
        "reward_sparkline": rewards[downsample_indices(rewards, _SPARKLINE_POINTS)].tolist(),
        "held_out_episodes": episodes.count(connection, run, "held_out"),
    }
