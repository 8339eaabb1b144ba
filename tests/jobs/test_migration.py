from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import exc, select, text

from app.db.database import Database, UnusableDatabase, database_url
from app.db.migration import migrate
from app.db.schema import identity, metadata
from app.settings import Settings
from tests.jobs.harness import linserve


def test_the_migrations_build_the_schema(database):
    with database.connect() as connection:
        context = MigrationContext.configure(connection, opts={"compare_server_default": True})
        assert compare_metadata(context, metadata) == []


@pytest.mark.slow
def test_processes_may_race_to_migrate(settings, database_url, tmp_path):
    def run(_):
        return linserve("migrate", cwd=tmp_path, database_url=database_url)

    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(run, range(3)))
    assert [(result.returncode, result.stderr) for result in results] == [(0, "")] * 3
    database = Database(settings)
    with database.connect() as connection:
        assert len(connection.execute(select(identity)).all()) == 1
    database.close()


def test_a_newer_database_is_refused(database, settings):
    with database.begin() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(UnusableDatabase, match=r"revision 9999.*Install a newer linserve"):
        migrate(settings)


def test_a_migration_that_fails_leaves_nothing_half_done(settings):
    database = Database(settings)
    with database.begin() as connection:
        connection.execute(text("CREATE TABLE aliases (theirs INTEGER)"))
    with pytest.raises(UnusableDatabase, match="already exists"):
        migrate(settings)
    with database.begin() as connection:
        connection.execute(text("DROP TABLE aliases"))
    assert migrate(settings)
    database.close()


def test_a_faulty_query_is_not_taken_for_an_outage(database):
    with pytest.raises(exc.DBAPIError), database.connect() as connection:
        connection.execute(text("SELECT nothing FROM models"))


@pytest.mark.parametrize("scheme", ["postgres", "postgresql", "postgresql+psycopg2"])
def test_every_spelling_of_postgresql_uses_the_installed_driver(scheme):
    url = database_url(Settings(database_url=f"{scheme}://me@127.0.0.1/db?connect_timeout=9"))
    assert (url.drivername, url.query["connect_timeout"]) == ("postgresql+psycopg", "9")
