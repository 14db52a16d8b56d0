"""Runs, attempts, metrics, episodes and checkpoints."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _run_key(primary_key: bool = True) -> sa.Column[int]:
    reference = sa.ForeignKey("runs.number", ondelete="CASCADE")
    return sa.Column("run", sa.Integer, reference, primary_key=primary_key, nullable=False)


def upgrade() -> None:
    op.create_table(
        "runs",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("id", sa.Text, nullable=False, unique=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("status", sa.Text, nullable=False, index=True),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("spec", sa.JSON, nullable=False),
        sa.Column("sources", sa.JSON, nullable=False),
        sa.Column("provenance", sa.JSON, nullable=False),
        sa.Column("progress", sa.JSON),
        sa.Column("error", sa.Text),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("started_at", sa.Double),
        sa.Column("stop_requested_at", sa.Double),
        sa.Column("finished_at", sa.Double),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "attempts",
        _run_key(),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("first_step", sa.Integer, nullable=False),
        sa.Column("last_event", sa.Integer, nullable=False),
        sa.Column("event_offset", sa.Integer, nullable=False),
    )
    op.create_table(
        "metric_names",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("name", sa.Text, nullable=False, unique=True),
    )
    op.create_table(
        "metrics",
        _run_key(),
        sa.Column("metric", sa.Integer, sa.ForeignKey("metric_names.id"), primary_key=True),
        sa.Column("step", sa.Integer, primary_key=True),
        sa.Column("attempt", sa.Integer, primary_key=True),
        sa.Column("value", sa.Double),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "episodes",
        sa.Column("id", sa.Integer, primary_key=True),
        _run_key(primary_key=False),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("split", sa.Text, nullable=False),
        sa.Column("policy", sa.Text, nullable=False),
        sa.Column("step", sa.Integer, nullable=False),
        sa.Column("group", sa.Integer),
        sa.Column("scenario", sa.Text, nullable=False),
        sa.Column("scenario_key", sa.Text, nullable=False),
        sa.Column("seed", sa.Integer, nullable=False),
        sa.Column("outcome", sa.Text, nullable=False),
        sa.Column("reward", sa.Double),
        sa.Column("rewards", sa.JSON, nullable=False),
        sa.Column("advantage", sa.Double),
        sa.Column("success", sa.Boolean),
        sa.Column("question", sa.Text, nullable=False),
        sa.Column("reply", sa.Text, nullable=False),
        sa.Column("episode", sa.JSON, nullable=False),
        sa.Index("ix_episodes_run_split_step", "run", "split", "step"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "checkpoints",
        _run_key(),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("step", sa.Integer, nullable=False),
        sa.Column("path", sa.Text, nullable=False),
    )
