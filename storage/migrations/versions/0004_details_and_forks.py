"""Searchable details of each episode, and forks."""

import json

import sqlalchemy as sa
from alembic import op

from rollboard.storage.details import details_of

revision = "0004"
down_revision = "0003"


def _episode_key(name: str, primary_key: bool) -> sa.Column[int]:
    key = sa.ForeignKey("episodes.id", ondelete="CASCADE")
    return sa.Column(name, sa.Integer, key, primary_key=primary_key, nullable=False)


def upgrade() -> None:
    details = op.create_table(
        "episode_details",
        _episode_key("episode", True),
        sa.Column("transcript", sa.Text, nullable=False),
        sa.Column("cut_off", sa.Boolean, nullable=False),
        sa.Column("text", sa.Text, nullable=False),
    )
    op.create_table(
        "forks",
        _episode_key("episode", True),
        _episode_key("parent", False),
        sa.Column("turn", sa.Integer, nullable=False),
    )
    op.create_index("ix_forks_parent", "forks", ["parent"])
    stored = op.get_bind().exec_driver_sql("SELECT id, episode FROM episodes")
    while rows := stored.fetchmany(500):
        op.bulk_insert(
            details, [{"episode": number, **details_of(json.loads(text))} for number, text in rows]
        )
