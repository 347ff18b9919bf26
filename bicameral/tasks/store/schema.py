"""The tables as they are today. A change here needs a migration in migrations/versions."""

import sqlalchemy as sa

metadata = sa.MetaData()
ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _task_id(key: bool = False) -> sa.Column[int]:
    owner = sa.ForeignKey("tasks.id", ondelete="CASCADE")
    return sa.Column("task_id", ID, owner, nullable=False, primary_key=key)


tasks = sa.Table(
    "tasks",
    metadata,
    sa.Column("id", ID, primary_key=True),
    sa.Column("name", sa.Text, nullable=False, unique=True),
    sa.Column("settings", sa.JSON, nullable=False),
    sa.Column("live", sa.Integer),
    sqlite_autoincrement=True,
)
rows = sa.Table(
    "rows",
    metadata,
    sa.Column("id", ID, primary_key=True),
    _task_id(),
    sa.Column("text_key", sa.LargeBinary, nullable=False),
    # JSON, because PostgreSQL's text cannot hold a null character.
    sa.Column("state", sa.JSON, nullable=False),
    sa.Column("label", sa.Text, nullable=False),
    sa.UniqueConstraint("text_key", "task_id"),
    sa.Index("rows_by_task", "task_id", "label"),
    sqlite_autoincrement=True,
)
versions = sa.Table(
    "versions",
    metadata,
    _task_id(key=True),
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
features = sa.Table(
    "features",
    metadata,
    sa.Column("text_key", sa.LargeBinary, primary_key=True),
    sa.Column("space", sa.Text, primary_key=True),
    sa.Column("vector", sa.LargeBinary, nullable=False),
)
