"""The first released format: tasks, rows, versions, cached features and the log."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = None

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "tasks",
        sa.Column("id", _ID, primary_key=True),
        sa.Column("name", sa.Text, nullable=False, unique=True),
        sa.Column("settings", sa.JSON, nullable=False),
        sa.Column("live", sa.Integer),
        sa.Column("dropped", sa.BigInteger, nullable=False, server_default="0"),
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
        sa.Column("certificate", sa.JSON),
        sa.Column("certified_keys", sa.LargeBinary),
    )
    op.create_table(
        "features",
        sa.Column("text_key", sa.LargeBinary, primary_key=True),
        sa.Column("space", sa.Text, primary_key=True),
        sa.Column("vector", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "decisions",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("task_id", _ID, sa.ForeignKey("tasks.id", ondelete="CASCADE"), nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("created", sa.Double, nullable=False),
        sa.Column("text_key", sa.LargeBinary, nullable=False),
        sa.Column("state", sa.JSON, nullable=False),
        sa.Column("choice", sa.JSON, nullable=False),
        sa.Column("probability", sa.Double, nullable=False),
        sa.Column("margin", sa.Double, nullable=False),
        sa.Column("out_of_scope", sa.Double, nullable=False),
        sa.Column("accepted", sa.Boolean),
        sa.Column("audit", sa.Boolean, nullable=False),
        sa.Column("suggestion", sa.JSON),
        sa.Column("suggestion_probability", sa.Double),
        sa.Column("label", sa.Text),
        sa.Column("skipped", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.Index("decisions_by_time", "task_id", "created"),
    )
