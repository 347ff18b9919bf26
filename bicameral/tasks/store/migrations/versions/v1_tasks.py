"""Tasks, their rows and versions, and cached features."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "tasks",
        sa.Column("id", _ID, primary_key=True),
        sa.Column("name", sa.Text, nullable=False, unique=True),
        sa.Column("settings", sa.JSON, nullable=False),
        sa.Column("live", sa.Integer),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "rows",
        sa.Column("id", _ID, primary_key=True),
        sa.Column("task_id", _ID, sa.ForeignKey("tasks.id", ondelete="CASCADE"), nullable=False),
        sa.Column("text_key", sa.LargeBinary, nullable=False),
        sa.Column("state", sa.JSON, nullable=False),
        sa.Column("label", sa.Text, nullable=False),
        sa.UniqueConstraint("text_key", "task_id"),
        sa.Index("rows_by_task", "task_id", "label"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "versions",
        sa.Column("task_id", _ID, sa.ForeignKey("tasks.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("created", sa.Double, nullable=False),
        sa.Column("method", sa.Text),
        sa.Column("digest", sa.Text, index=True),
        sa.Column("error", sa.JSON),
        sa.Column("promotion", sa.JSON),
        sa.Column("was_live", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.Column("document", sa.Text),
        sa.Column("weights", sa.LargeBinary),
    )
    op.create_table(
        "features",
        sa.Column("text_key", sa.LargeBinary, primary_key=True),
        sa.Column("space", sa.Text, primary_key=True),
        sa.Column("vector", sa.LargeBinary, nullable=False),
    )
