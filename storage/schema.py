"""The store's tables, in SQLAlchemy Core. Every change here needs a migration.

`runs` is the centre. Other tables refer to a run by its `number`, and their rows are deleted with it; users
see only its `id`. Each start of a run's job is a row of `attempts`. Metrics (`metric_blocks`) and
`episodes` record the attempt that produced them, so a resumed run can supersede steps without deleting any:
see `is_current`. Checkpoints' weights, logs and event files are in the run's folder, and not here.

A new migration goes in migrations/versions/, and its revision in `database.REVISIONS`.
"""

from functools import cache

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    ColumnElement,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    exists,
    text,
)

metadata = MetaData()


def _run_key(primary_key: bool = True) -> Column[int]:
    return Column(
        "run", Integer, ForeignKey("runs.number", ondelete="CASCADE"), primary_key=primary_key, nullable=False
    )


# One row for each run. The queue is the rows whose status is "queued". Times are seconds since the epoch.
runs = Table(
    "runs",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("name", Text, nullable=False),
    Column("status", Text, nullable=False, index=True),
    Column("attempt", Integer, nullable=False),  # The latest attempt, or 0 before the first start.
    Column("spec", JSON, nullable=False),
    Column("sources", JSON, nullable=False),  # Where each model that the run needs is loaded from.
    Column("provenance", JSON, nullable=False),  # Facts that its job reported, such as versions.
    Column("progress", JSON),
    Column("error", Text),
    Column("created_at", Double, nullable=False),
    Column("started_at", Double),
    Column("stop_requested_at", Double),
    Column("finished_at", Double),
    Column("metric_writes", Integer, nullable=False, server_default="0"),
    Column("summary", JSON(none_as_null=True)),  # Derived from metrics and episodes. NULL until then.
    Column("position", Integer, nullable=False, server_default="0"),  # In the queue: the lowest goes first.
    # Its job's GPUs or CPU slot. Held until the job's processes are gone, which is after the status changes.
    Column("slot", JSON(none_as_null=True)),
    Column("request_key", Text),  # Idempotency key: a repeated request gets this run, and adds none.
    Column("origin", JSON(none_as_null=True)),  # The run that it was cloned or branched from.
    Column("sweep", Text),
    Column("cell", Integer),  # Its place in the sweep's grid.
    Column("tags", JSON, nullable=False, server_default="[]"),
    Column("note", Text, nullable=False, server_default=""),
    Column("archived", Boolean, nullable=False, server_default="0"),
    Index("ix_runs_with_slot", "number", sqlite_where=text("slot IS NOT NULL")),
    Index("ix_runs_request_key", "request_key", unique=True),
    Index("ix_runs_sweep", "sweep"),
    sqlite_autoincrement=True,
)

sweeps = Table(
    "sweeps",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("cells", JSON, nullable=False),  # One for each combination of the grid's values.
    Column("seeds", JSON, nullable=False),
    Column("request_key", Text, unique=True),
    Column("created_at", Double, nullable=False),
)

# One row for each start of a run's job, with how far its event file has been stored.
attempts = Table(
    "attempts",
    metadata,
    _run_key(),
    Column("number", Integer, primary_key=True),
    Column("first_step", Integer, nullable=False),  # It supersedes earlier attempts from this step on.
    Column("last_event", Integer, nullable=False),
    Column("event_offset", Integer, nullable=False),
    Column("evaluates_anew", Boolean, nullable=False, server_default="0"),  # See `is_current`.
)

metric_names = Table(
    "metric_names",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
)

# Up to 256 steps of one metric. A value that was not measured has no point. `storage.metrics` packs them.
metric_blocks = Table(
    "metric_blocks",
    metadata,
    _run_key(),
    Column("metric", Integer, ForeignKey("metric_names.id"), primary_key=True),
    Column("attempt", Integer, primary_key=True),
    Column("block", Integer, primary_key=True),
    Column("last_write", Integer, nullable=False),  # The run's `metric_writes` when last appended to.
    Column("points", LargeBinary, nullable=False),
    Index("ix_metric_blocks_last_write", "run", "last_write"),
)

# `episode` is the complete episode as packed JSON. The other columns place it, or copy what lists show of it.
episodes = Table(
    "episodes",
    metadata,
    Column("id", Integer, primary_key=True),
    _run_key(primary_key=False),
    Column("attempt", Integer, nullable=False),
    Column("split", Text, nullable=False),
    Column("policy", Text, nullable=False),
    Column("step", Integer, nullable=False),
    Column("group", Integer),
    Column("scenario", Text, nullable=False),
    Column("scenario_key", Text, nullable=False),
    Column("seed", Integer, nullable=False),
    Column("outcome", Text, nullable=False),
    Column("reward", Double),
    Column("rewards", JSON, nullable=False),
    Column("advantage", Double),
    Column("success", Boolean),
    Column("question", Text, nullable=False),
    Column("reply", Text, nullable=False),
    Column("columns", JSON, nullable=False, server_default="{}"),
    Column("episode", JSON, nullable=False),  # Last, so that listing rows never reads it.
    # A row fills a page or more, so totals and filters over a whole run are answered from here.
    Index(
        "ix_episodes_totals",
        *("run", "split", "step", "attempt", "group", "scenario_key", "scenario"),
        *("outcome", "reward", "success"),
    ),
    sqlite_autoincrement=True,  # Links hold these ids, so one is never used twice.
)

# Derived from each episode's JSON by `storage.details`, so that filters and searches never read the JSON.
episode_details = Table(
    "episode_details",
    metadata,
    Column("episode", Integer, ForeignKey("episodes.id", ondelete="CASCADE"), primary_key=True),
    Column("transcript", Text, nullable=False),  # Hashes of all that the policy read, wrote and earned.
    Column("cut_off", Boolean, nullable=False),
    Column("text", Text, nullable=False),
)

# Episodes that an earlier release stored in full. Opening the store packs them, and empties this list.
episodes_to_pack = Table(
    "episodes_to_pack",
    metadata,
    Column("episode", Integer, ForeignKey("episodes.id", ondelete="CASCADE"), primary_key=True),
)

# `episode` repeats `parent` up to `turn`, which is the first that was played anew.
forks = Table(
    "forks",
    metadata,
    Column("episode", Integer, ForeignKey("episodes.id", ondelete="CASCADE"), primary_key=True),
    Column("parent", Integer, ForeignKey("episodes.id", ondelete="CASCADE"), nullable=False, index=True),
    Column("turn", Integer, nullable=False),
)

checkpoints = Table(
    "checkpoints",
    metadata,
    _run_key(),
    Column("name", Text, primary_key=True),
    Column("step", Integer, nullable=False),
    Column("path", Text, nullable=False),  # Relative to the run's folder.
)

# The endpoint's checks, as they stood when the run began.
preflights = Table("preflights", metadata, _run_key(), Column("report", JSON, nullable=False))

outages = Table(
    "outages",
    metadata,
    _run_key(),
    Column("attempt", Integer, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("outage", JSON, nullable=False),
)


@cache
def is_current(table: Table) -> ColumnElement[bool]:
    """Return the SQL condition that no later attempt has superseded a row of `table`.

    An attempt supersedes the steps from its `first_step` on. With `evaluates_anew` it also supersedes all
    held-out episodes, even if it trains no step. Such rows are kept, and hidden.
    """
    return ~exists().where(
        attempts.c.run == table.c.run,
        attempts.c.number > table.c.attempt,
        (attempts.c.first_step <= table.c.step) | (attempts.c.evaluates_anew & (table.c.split == "held_out")),
    )
