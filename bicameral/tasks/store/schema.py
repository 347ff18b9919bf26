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
    sa.Column("dropped", sa.BigInteger, nullable=False, server_default="0"),
    # The versions that were live before this one, and have not been rolled back from.
    sa.Column("history", sa.JSON, nullable=False, server_default="[]"),
    sa.Column("renames", sa.JSON, nullable=False, server_default="[]"),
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
    # True until an admin gives or confirms the label. Only then can any key's feedback change it.
    sa.Column("from_feedback", sa.Boolean, nullable=False, server_default=sa.false()),
    # What the latest fit said while it held the row out, and how likely it found the label then.
    sa.Column("predicted", sa.Text),
    sa.Column("label_probability", sa.Double),
    # Whether a person has set the label of this very row, which is then no suspect.
    sa.Column("checked", sa.Boolean, nullable=False, server_default=sa.false()),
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
    # When its fit read the rows, or when it was uploaded.
    sa.Column("read_at", sa.Double),
)
certificates = sa.Table(
    "certificates",
    metadata,
    _task_id(key=True),
    sa.Column("version", sa.Integer, primary_key=True),
    sa.Column("attempt", sa.Integer, primary_key=True),
    # Counts the changes of the document, so that a reader can tell when its copy is old.
    sa.Column("revision", sa.Integer, nullable=False, server_default="0"),
    sa.Column("document", sa.JSON, nullable=False),
)
jobs = sa.Table(
    "jobs",
    metadata,
    sa.Column("id", ID, primary_key=True),
    _task_id(),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("stage", sa.Text),
    sa.Column("progress", sa.Double, nullable=False, server_default="0"),
    sa.Column("error", sa.JSON),
    sa.Column("created", sa.Double, nullable=False),
    sa.Column("ended", sa.Double, index=True),
    # The registry that runs it. Another may fail it once the lease has run out.
    sa.Column("owner", sa.Text, nullable=False),
    sa.Column("lease_until", sa.Double, nullable=False),
    # What it takes to start the job again, for one that outlives its registry. Null once it ends.
    sa.Column("saved", sa.JSON(none_as_null=True)),
    sa.Column("restarts", sa.Integer, nullable=False, server_default="0"),
    sa.Index("jobs_by_task", "task_id"),
    sqlite_autoincrement=True,
)
test_rows = sa.Table(
    "test_rows",
    metadata,
    sa.Column("id", ID, primary_key=True),
    _task_id(),
    sa.Column("text_key", sa.LargeBinary, nullable=False, index=True),
    sa.Column("state", sa.JSON, nullable=False),
    sa.Column("label", sa.JSON, nullable=False),
    # Since when fits leave the text out. They do not if it was `trained` on before.
    sa.Column("held_at", sa.Double, nullable=False),
    sa.Column("trained", sa.Boolean, nullable=False),
    sa.Index("test_rows_by_task", "task_id"),
    sqlite_autoincrement=True,
)
texts = sa.Table(
    "texts",
    metadata,
    sa.Column("id", ID, primary_key=True),
    _task_id(),
    sa.Column("text_key", sa.LargeBinary, nullable=False),
    sa.Column("state", sa.JSON, nullable=False),
    sa.Column("created", sa.Double, nullable=False),
    sa.Column("skipped", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("suggestion", sa.JSON),
    sa.Column("suggestion_probability", sa.Double),
    sa.UniqueConstraint("text_key", "task_id"),
    sa.Index("texts_by_task", "task_id"),
    sqlite_autoincrement=True,
)
imports = sa.Table(
    "imports",
    metadata,
    sa.Column("id", ID, primary_key=True),
    _task_id(),
    sa.Column("created", sa.Double, nullable=False),
    sa.Column("target", sa.Text, nullable=False),
    sa.Column("file", sa.JSON),
    sa.Column("added", sa.Integer, nullable=False),
    sa.Column("relabelled", sa.Integer, nullable=False),
    sa.Column("changes", sa.JSON, nullable=False),
    sqlite_autoincrement=True,
)
subjects = sa.Table(
    "subjects",
    metadata,
    sa.Column("text_key", sa.LargeBinary, primary_key=True),
    sa.Column("subject", sa.Text, primary_key=True, index=True),
)
features = sa.Table(
    "features",
    metadata,
    sa.Column("text_key", sa.LargeBinary, primary_key=True),
    sa.Column("space", sa.Text, primary_key=True),
    sa.Column("vector", sa.LargeBinary, nullable=False),
)
decisions = sa.Table(
    "decisions",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    _task_id(),
    # Zero for an audit that was drawn from a sample of the pool. It has no answer, and is kept.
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
    # As for a test row, once the audit has been used to certify.
    sa.Column("held_at", sa.Double),
    sa.Column("trained", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Index("decisions_by_time", "task_id", "created"),
    sa.Index("decisions_by_text", "text_key", "task_id"),
)
