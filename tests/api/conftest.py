import pytest

from app.api.examples import TRAINING
from tests.api.helpers import QUEUE_LIMIT
from tests.support.server import Server, body


@pytest.fixture(scope="session")
def model(server):
    """A ready model on the shared server. Leave it as it is."""
    return server.train(**TRAINING)


@pytest.fixture(scope="session", params=["sqlite", "postgresql"])
def _server_without_trainers(request, tmp_path_factory):
    on_postgres = request.param == "postgresql"
    url = request.getfixturevalue("shared_postgres").new_database() if on_postgres else None
    folder = tmp_path_factory.mktemp("no-trainers")
    flags = ["--trainers", 0]
    with Server(folder, flags=flags, database_url=url, max_queue=QUEUE_LIMIT) as server:
        yield server


@pytest.fixture
def idle_server(_server_without_trainers):
    """An empty server, on each database, whose jobs stay queued."""
    client = _server_without_trainers.client
    for resource, key in (("aliases", "name"), ("models", "id"), ("datasets", "id")):
        for item in body(client.get(f"/{resource}?limit=1000"))["items"]:
            assert client.delete(f"/{resource}/{item[key]}").status_code == 204
    return _server_without_trainers
