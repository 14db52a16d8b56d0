"""Metrics in packed blocks, a stored summary of each run, and indexes that spare reading whole episodes."""

import math
import struct
from itertools import groupby, islice

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("runs", sa.Column("metric_writes", sa.Integer, nullable=False, server_default="0"))
    op.add_column("runs", sa.Column("summary", sa.JSON))
    _pack_metrics()
    op.drop_index("ix_episodes_run_split_step", "episodes")
    totals = ["attempt", "group", "scenario_key", "scenario", "outcome", "reward", "success"]
    op.create_index("ix_episodes_totals", "episodes", ["run", "split", "step", *totals])


def _pack_metrics() -> None:
    blocks = op.create_table(
        "metric_blocks",
        sa.Column("run", sa.Integer, sa.ForeignKey("runs.number", ondelete="CASCADE"), primary_key=True),
        sa.Column("metric", sa.Integer, sa.ForeignKey("metric_names.id"), primary_key=True),
        sa.Column("attempt", sa.Integer, primary_key=True),
        sa.Column("block", sa.Integer, primary_key=True),
        sa.Column("last_write", sa.Integer, nullable=False),
        sa.Column("points", sa.LargeBinary, nullable=False),
    )
    op.create_index("ix_metric_blocks_last_write", "metric_blocks", ["run", "last_write"])
    stored = op.get_bind().exec_driver_sql(
        "SELECT run, metric, attempt, step >> 8, step & 255, value FROM metrics "
        "ORDER BY run, metric, attempt, step"
    )
    rows = (
        {
            **dict(zip(("run", "metric", "attempt", "block"), key, strict=True)),
            "last_write": 0,
            # The old table held NaN as NULL.
            "points": b"".join(
                struct.pack("<BId", offset, 0, math.nan if value is None else value)
                for *_, offset, value in points
            ),
        }
        for key, points in groupby(stored, key=lambda row: row[:4])
    )
    while batch := list(islice(rows, 500)):
        op.bulk_insert(blocks, batch)
    op.drop_table("metrics")
