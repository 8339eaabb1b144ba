import pytest

from tests.exports.engines import DATABASES, Database


@pytest.fixture(scope="module", params=DATABASES)
def database(request):
    if request.param == "postgresql":
        return Database("postgresql", request.getfixturevalue("shared_postgres").new_database())
    return Database(request.param)
