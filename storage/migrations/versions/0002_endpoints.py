"""Preflights and outages."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def _run_key() -> sa.Column[int]:
    return sa.Column("run", sa.Integer, sa.ForeignKey("runs.number", ondelete="CASCADE"), primary_key=True)


def upgrade() -> None:
    op.create_table("preflights", _run_key(), sa.Column("report", sa.JSON, nullable=False))
    op.create_table(
        "outages",
        _run_key(),
        sa.Column("attempt", sa.Integer, primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("outage", sa.JSON, nullable=False),
    )
