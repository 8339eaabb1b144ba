import pytest

from app.http.examples import TRAINING, TRAINING_ROWS
from tests.http.helpers import BODY_BYTES, FULL, METRICS, PREDICT, QUEUE_LIMIT, SPARE, UPLOAD_BYTES
from tests.support.server import Server, body


@pytest.fixture(scope="session")
def model(server):
    """A ready model on the shared server. Leave it as it is."""
    return server.train(**TRAINING)


@pytest.fixture(scope="session")
def guarded(tmp_path_factory):
    """A server with keys of every kind, tight limits and no trainer."""
    with Server(
        tmp_path_factory.mktemp("guarded"),
        flags=["--trainers", 0],
        log_level="debug",
        api_keys=f"{FULL},{SPARE}",
        predict_keys=PREDICT,
        metrics_keys=METRICS,
        max_body_bytes=BODY_BYTES,
        max_upload_bytes=UPLOAD_BYTES,
        max_json_depth=6,
        max_request_rows=len(TRAINING_ROWS),
        max_columns=4,
        max_terms=5,
    ) as server:
        yield server


def _without_trainers(tmp_path_factory, url=None):
    folder = tmp_path_factory.mktemp("no-trainers")
    settings = {"max_queue": QUEUE_LIMIT, "allowed_hosts": "Models.example.com"}
    return Server(folder, flags=["--trainers", 0], database_url=url, **settings)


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
