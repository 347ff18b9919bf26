"""`bicameral backup`."""

from pathlib import Path
from typing import Annotated

import typer

from bicameral.config.environment import DATABASE_VARIABLE, database_url
from bicameral.config.serve_config import application_args, choose_config
from bicameral.config.server import parse_config
from bicameral.errors import ConfigError


def backup(
    file: Annotated[Path, typer.Argument(help="The file to write.")],
    config: Annotated[
        Path | None,
        typer.Option(help="The server's. By default serve_config.yaml, or the starter config."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """Copy the SQLite task database to a file. The server may be running."""
    # SQLAlchemy and Alembic come with the server extra.
    from bicameral.tasks.store.backup import back_up
    from bicameral.tasks.store.database import DATABASE_FILE

    if database_url():
        raise ConfigError(
            "the tasks are in PostgreSQL, and this command copies SQLite only; "
            f'use: pg_dump --format=custom --file=FILE "${DATABASE_VARIABLE}"',
            DATABASE_VARIABLE,
        )
    folders = {parse_config(args).state_dir for args in application_args(choose_config(config))}
    if len(folders) > 1:
        raise ConfigError("they have several state_dir; give a config with one", "applications")
    database = folders.pop() / DATABASE_FILE
    back_up(database, file, overwrite=force)
    print(f"Backed up {database} to {file} ({file.stat().st_size:,} bytes), and checked the copy.")
