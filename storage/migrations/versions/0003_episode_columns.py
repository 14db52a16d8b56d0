"""What a task counts in each episode."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    # The table is rebuilt so that the large `episode` column stays last.
    with op.batch_alter_table(
        "episodes", recreate="always", table_kwargs={"sqlite_autoincrement": True}
    ) as table:
        column = sa.Column("columns", sa.JSON, nullable=False, server_default="{}")
        table.add_column(column, insert_before="episode")
