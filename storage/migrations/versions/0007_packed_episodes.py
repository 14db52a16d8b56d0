"""Episodes may be packed, which earlier releases cannot read. Lists those that packing may shrink."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    key = sa.ForeignKey("episodes.id", ondelete="CASCADE")
    op.create_table("episodes_to_pack", sa.Column("episode", sa.Integer, key, primary_key=True))
    # A row that fits one page has little to give back.
    op.execute("INSERT INTO episodes_to_pack SELECT id FROM episodes WHERE length(episode) > 4000")
