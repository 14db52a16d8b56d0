"""The queue's order and slots, labels, lineage and sweeps."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("runs", sa.Column("position", sa.Integer, nullable=False, server_default="0"))
    op.add_column("runs", sa.Column("slot", sa.JSON))
    op.add_column("runs", sa.Column("request_key", sa.Text))
    op.add_column("runs", sa.Column("origin", sa.JSON))
    op.add_column("runs", sa.Column("sweep", sa.Text))
    op.add_column("runs", sa.Column("cell", sa.Integer))
    op.add_column("runs", sa.Column("tags", sa.JSON, nullable=False, server_default="[]"))
    op.add_column("runs", sa.Column("note", sa.Text, nullable=False, server_default=""))
    op.add_column("runs", sa.Column("archived", sa.Boolean, nullable=False, server_default="0"))
    op.execute("UPDATE runs SET position = number")
    op.create_index("ix_runs_with_slot", "runs", ["number"], sqlite_where=sa.text("slot IS NOT NULL"))
    op.create_index("ix_runs_request_key", "runs", ["request_key"], unique=True)
    op.create_index("ix_runs_sweep", "runs", ["sweep"])
    op.add_column("attempts", sa.Column("evaluates_anew", sa.Boolean, nullable=False, server_default="0"))
    op.create_table(
        "sweeps",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("cells", sa.JSON, nullable=False),
        sa.Column("seeds", sa.JSON, nullable=False),
        sa.Column("request_key", sa.Text, unique=True),
        sa.Column("created_at", sa.Double, nullable=False),
    )
