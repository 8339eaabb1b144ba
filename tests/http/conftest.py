import pytest

from app.http.examples import TRAINING
from tests.http.helpers import QUEUE_LIMIT
from tests.support.server import Server, body


@pytest.fixture(scope="session")
def model(server):
    """A ready model on the shared server. Leave it as it is."""
    return server.train(**TRAINING)


def _without_trainers(tmp_path_factory, url=None):
    folder = tmp_path_factory.mktemp("no-trainers")
    return Server(folder, flags=["--trainers", 0], database_url=url, max_queue=QUEUE_LIMIT)


# Two fixtures, as one with parameters would restart its server at each change of database.
@pytest.fixture(scope="session")
def _idle_on_sqlite(tmp_path_factory):
    with _without_trainers(tmp_path_factory) as server:
        yield server


@pytest.fixture(scope="session")
def _idle_on_postgresql(tmp_path_factory, shared_postgres):
    with _without_trainers(tmp_path_factory, shared_postgres.new_database()) as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def idle_server(request):
    """An empty server, on each database, whose jobs stay queued."""
    server = request.getfixturevalue(f"_idle_on_{request.param}")
    client = server.client
    for resource, key in (("aliases", "name"), ("models", "id"), ("datasets", "id")):
        for item in body(client.get(f"/{resource}?limit=1000"))["items"]:
            assert client.delete(f"/{resource}/{item[key]}").status_code == 204
    return server
