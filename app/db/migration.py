"""Brings the database up to date. Any number of processes may do so at once."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, exc, func, select

from app.db.database import Database, DatabaseUnavailable, UnusableDatabase
from app.db.files import locked
from app.settings import Settings

_ADVISORY_LOCK = int.from_bytes(b"linserve")
_TIMEOUT_SECONDS = 120
"""A migration may copy a whole table, or wait for another process that is doing so."""


def migrate(settings: Settings) -> str:
    """Returns the revision now in force. Raises UnusableDatabase."""
    timeout = max(settings.database_timeout_seconds, _TIMEOUT_SECONDS)
    patient = settings.model_copy(update={"database_timeout_seconds": timeout})
    with closing(Database(patient)) as database:
        try:
            with _exclusive(database) as connection:
                return _upgrade(connection)
        except (DatabaseUnavailable, exc.DBAPIError) as error:
            reason = str(error.__cause__).strip().partition("\n")[0]
            raise UnusableDatabase(f"Cannot use the database {database}: {reason}") from None


@contextmanager
def _exclusive(database: Database) -> Iterator[Connection]:
    """Gives one transaction under a lock, as Alembic takes none."""
    if not database.is_sqlite:
        with database.begin() as connection:
            connection.execute(select(func.pg_advisory_xact_lock(_ADVISORY_LOCK)))
            yield connection
        return
    # Turning on WAL fails, rather than waits, if another process is doing the same.
    with locked(Path(str(database.url.database)).parent):
        with database.connect() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        with database.begin() as connection:
            yield connection


def _upgrade(connection: Connection) -> str:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_scripts_folder()).replace("%", "%%"))
    known = [script.revision for script in ScriptDirectory.from_config(config).walk_revisions()]
    current = MigrationContext.configure(connection).get_current_revision()
    if current is not None and current not in known:
        raise UnusableDatabase(
            f"The database is at revision {current}, and this linserve ends at {known[0]}. "
            "Install a newer linserve, or give it a database of its own."
        )
    if current != known[0]:
        command.upgrade(config, "head")
    return known[0]


def _scripts_folder() -> Path:
    in_wheel = Path(__file__).with_name("alembic")
    return in_wheel if in_wheel.is_dir() else Path(__file__).parents[2] / "alembic"
