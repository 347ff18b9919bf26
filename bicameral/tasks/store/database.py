"""The connection to SQLite or PostgreSQL: migrations, transactions and their failures."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import sqlalchemy as sa
from alembic import command
from alembic.config import Config as AlembicConfig
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from bicameral.config.environment import DATABASE_VARIABLE
from bicameral.errors import ConfigError, Unavailable
from bicameral.tasks.store import reserve

P = ParamSpec("P")
T = TypeVar("T")

DATABASE_FILE = "tasks.db"
BUSY_SECONDS = 300
"""How long SQLite waits for a lock. A write has to outwait the copy that a backup makes."""
START_SECONDS = 60
"""How long a start waits for PostgreSQL, which may be starting too."""
_RETRY_SECONDS = 1
_LOCK_KEY = int.from_bytes(b"bicam")
_IDLE_SECONDS = 120
"""A server that freezes inside a transaction holds up another for no longer."""
_POSTGRES_TIMEOUTS = {"connect_timeout": 5, "tcp_user_timeout": 20_000}
# The journal is not a write-ahead log, which would keep the text of deleted rows.
_PRAGMAS = ("foreign_keys = ON", "synchronous = EXTRA", "secure_delete = ON")
logger = logging.getLogger("ray.serve")


class Database:
    """Runs one transaction at a time, in a thread. Nothing is written until `create` is called."""

    def __init__(self, state_dir: Path, url: str | None) -> None:
        self.exists = self._is_compaction_due = False
        self._file = None if url else state_dir / DATABASE_FILE
        self._setting = DATABASE_VARIABLE if url else "state_dir"
        self._thread = ThreadPoolExecutor(1, "database")
        if url:
            self._engine = _postgres(url)
        else:
            address = sa.URL.create("sqlite", database=str(self._file))
            self._engine = sa.create_engine(address, connect_args={"timeout": BUSY_SECONDS})
            sa.event.listen(self._engine, "connect", _set_up_sqlite)
            # Registries overlap in a redeploy, and a read that turns into a write would not wait.
            sa.event.listen(self._engine, "begin", lambda db: db.exec_driver_sql("BEGIN IMMEDIATE"))

    async def open(self) -> None:
        """Upgrades a database that an earlier release made."""
        deadline, warned = time.monotonic() + (0 if self._file else START_SECONDS), False
        while True:
            try:
                return await self.look_for_tables()
            except Unavailable as error:
                if time.monotonic() >= deadline:
                    raise ConfigError(error.message, self._setting) from None
                if not warned:
                    logger.warning("Trying for %s seconds, since %s", START_SECONDS, error)
                warned = True
            await asyncio.sleep(_RETRY_SECONDS)

    async def look_for_tables(self) -> None:
        """Another server on the same database may have made them."""
        if not self.exists and (self._file is None or self._file.exists()):
            found = await self.run(self._migrate, create=False)
            self.exists = self.exists or found
            await self._shrink_from_now_on()

    async def create(self) -> None:
        if self.exists:
            return
        if self._file:
            with _failures():
                self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._file.touch(mode=0o600)
        self.exists = await self.run(self._migrate, create=True)
        await self._shrink_from_now_on()

    async def close(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self._engine.dispose))
        self._thread.shutdown()

    async def run(
        self, work: Callable[Concatenate[sa.Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """It has been committed when this returns."""

        def transaction() -> T:
            with _failures(), self._engine.begin() as db:
                return work(db, *args, **kwargs)

        return await asyncio.wrap_future(self._thread.submit(transaction))

    async def free(
        self, work: Callable[Concatenate[sa.Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """As `run`, for work that deletes. On a full disk, it gets the space that was set aside."""
        return await self._with_reserve(lambda: self.run(work, *args, **kwargs))

    async def set_space_aside(self) -> None:
        if self._file and self.exists:
            await asyncio.wrap_future(self._thread.submit(reserve.top_up, self._file))

    async def compact(self) -> None:
        """Writes SQLite's file anew. It zeroes what is deleted, but not what it has moved."""
        if self._file:
            self._is_compaction_due = True
            await self._with_reserve(lambda: asyncio.wrap_future(self._thread.submit(self._vacuum)))
            self._is_compaction_due = False

    async def compact_if_due(self) -> None:
        """Makes up for a `compact` that has failed, or raises its error again."""
        if self._is_compaction_due:
            await self.compact()

    async def _with_reserve(self, attempt: Callable[[], Awaitable[T]]) -> T:
        try:
            return await attempt()
        except Unavailable:
            if not self._file:
                raise
            reserve.release(self._file)
            return await attempt()

    def _vacuum(self) -> None:
        with _failures(), closing(self._engine.raw_connection()) as connection:
            connection.cursor().execute("PRAGMA auto_vacuum = FULL")
            connection.cursor().execute("VACUUM")

    async def _shrink_from_now_on(self) -> None:
        """A file gives deleted pages back only once it has been compacted."""
        if self._file and self.exists:
            with suppress(Unavailable):
                if not await self.run(lambda db: db.exec_driver_sql("PRAGMA auto_vacuum").scalar()):
                    await self.compact()

    def _migrate(self, db: sa.Connection, create: bool) -> bool:
        found = MigrationContext.configure(db).get_current_revision()
        if found is None and not create:
            return False
        config = AlembicConfig(attributes={"connection": db})
        config.set_main_option("script_location", f"{__package__}:migrations")
        scripts = ScriptDirectory.from_config(config)
        if found not in (None, *(script.revision for script in scripts.walk_revisions())):
            problem = f"the task database has format {found}, from a newer release or from none"
            raise ConfigError(f"{problem}; it has not been changed", self._setting)
        if found != scripts.get_current_head():
            command.upgrade(config, "head")
        return True


def _postgres(url: str) -> sa.Engine:
    try:
        given = sa.make_url(url)
    except (sa.exc.ArgumentError, ValueError):
        raise ConfigError("is not a database URL", DATABASE_VARIABLE) from None
    timeouts = {key: value for key, value in _POSTGRES_TIMEOUTS.items() if key not in given.query}
    # An older PgBouncer loses prepared statements between transactions.
    settings = {**timeouts, "prepare_threshold": None}
    engine = sa.create_engine(given, pool_pre_ping=True, connect_args=settings)
    sa.event.listen(engine, "begin", _take_turn)
    return engine


def _take_turn(db: sa.Connection) -> None:
    """Servers that share a database run one transaction at a time, migrations included."""
    idle = f"set_config('idle_in_transaction_session_timeout', '{_IDLE_SECONDS}s', true)"
    db.exec_driver_sql(f"SELECT {idle}, pg_advisory_xact_lock({_LOCK_KEY})")


def _set_up_sqlite(connection: Any, _: object) -> None:
    # Python's driver would leave a migration's CREATE TABLE outside the transaction.
    connection.isolation_level = None
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


@contextmanager
def _failures() -> Iterator[None]:
    """The driver's first line names the cause, and never a password or a row's text."""
    try:
        yield
    except (sa.exc.DBAPIError, sqlite3.Error, OSError) as error:
        cause = str(getattr(error, "orig", error)).partition("\n")[0]
        raise Unavailable(f"the task database cannot be used: {cause}") from None
