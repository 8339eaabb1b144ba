from contextlib import closing

import pytest

from app.db.database import Database
from app.db.migration import migrate
from app.settings import Settings


@pytest.fixture
def settings(database_url, tmp_path):
    return Settings(database_url=database_url, data_dir=tmp_path / "data")


@pytest.fixture
def database(settings):
    """A migrated database of each kind."""
    migrate(settings)
    with closing(Database(settings)) as database:
        yield database
