"""The tables as they are today. Every change here needs a migration."""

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


# Also the queue. Times are seconds since the epoch.
runs = Table(
    "runs",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("name", Text, nullable=False),
    Column("status", Text, nullable=False, index=True),
    Column("attempt", Integer, nullable=False),
    Column("spec", JSON, nullable=False),
    Column("sources", JSON, nullable=False),
    Column("provenance", JSON, nullable=False),
    Column("progress", JSON),
    Column("error", Text),
    Column("created_at", Double, nullable=False),
    Column("started_at", Double),
    Column("stop_requested_at", Double),
    Column("finished_at", Double),
    Column("metric_writes", Integer, nullable=False, server_default="0"),
    Column("summary", JSON(none_as_null=True)),  # Worked out from metrics and episodes. NULL: not yet.
    Column("position", Integer, nullable=False, server_default="0"),  # In the queue: the lowest goes first.
    # What its job was given. It is held until the job's processes are gone, so past the change of status.
    Column("slot", JSON(none_as_null=True)),
    Column("request_key", Text),  # A request that repeats it gets this run, and makes no other.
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
    Column("cells", JSON, nullable=False),  # Each is the grid's settings with one value each.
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
    Column("first_step", Integer, nullable=False),
    Column("last_event", Integer, nullable=False),
    Column("event_offset", Integer, nullable=False),
    Column("evaluates_anew", Boolean, nullable=False, server_default="0"),  # Even if it trains no step.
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
    Column("last_write", Integer, nullable=False),  # Among the run's `metric_writes`.
    Column("points", LargeBinary, nullable=False),
    Index("ix_metric_blocks_last_write", "run", "last_write"),
)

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

# Worked out from each episode's JSON, so that filters and searches never read that.
episode_details = Table(
    "episode_details",
    metadata,
    Column("episode", Integer, ForeignKey("episodes.id", ondelete="CASCADE"), primary_key=True),
    Column("transcript", Text, nullable=False),  # Hashes of all that the policy read, wrote and earned.
    Column("cut_off", Boolean, nullable=False),
    Column("text", Text, nullable=False),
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


def is_current(table: Table) -> ColumnElement[bool]:
    """False for a row whose step a later attempt has taken over. Such rows are kept, and hidden."""
    return ~exists().where(
        attempts.c.run == table.c.run,
        attempts.c.number > table.c.attempt,
        (attempts.c.first_step <= table.c.step) | (attempts.c.evaluates_anew & (table.c.split == "held_out")),
    )
