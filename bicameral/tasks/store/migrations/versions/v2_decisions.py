"""Certificates, and the log of decisions."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.add_column("tasks", sa.Column("dropped", sa.BigInteger, nullable=False, server_default="0"))
    op.add_column("versions", sa.Column("certificate", sa.JSON))
    op.add_column("versions", sa.Column("certified_keys", sa.LargeBinary))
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
