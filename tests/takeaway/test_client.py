"""The Python client against a real server."""

import subprocess
import sys

import pytest

from app.client import Client, ClientError
from tests.support.processes import free_port
from tests.takeaway.data import CHURN, NEW_CUSTOMERS

ROOMS = [{"rooms": rooms, "price": 5 + 10 * rooms} for rooms in range(1, 60)]


@pytest.fixture
def client(server):
    with Client(server.url) as client:
        yield client


def test_a_models_whole_life(client):
    model = client.wait(client.train("linear", target="price", rows=ROOMS, name="rooms").id)
    assert (model.name, model.features) == ("rooms", ["rooms"])
    assert model.parameters[0].coefficients["rooms"] == pytest.approx(10)

    answer = client.predict(model.id, [{"rooms": 2.5}, {"rooms": None}], interval=0.8)
    assert answer.predictions == pytest.approx([30, 305])
    assert answer.intervals[0] == pytest.approx((30, 30))
    assert [(notice.code, notice.rows) for notice in answer.warnings] == [("missing_values", [2])]

    assert b'FROM "houses"' in client.export(model.id, "sql", table="houses")
    assert "<h1>rooms</h1>" in client.report(model.id)
    client.delete(model.id)
    with pytest.raises(ClientError) as refusal:
        client.model(model.id)
    assert (refusal.value.status, refusal.value.code) == (404, "model_not_found")


def test_files_train_and_score(client, server):
    model = client.wait(client.upload(CHURN, "logistic", "churn", options={"l2": 1}).id)
    rows = [{"plan": "pro", "months": 4, "support_calls": 2}]
    answer = client.probability(model.id, rows)
    assert answer.probabilities == server.probability(model.id, rows)["probabilities"]
    scored = client.predict_file(model.id, NEW_CUSTOMERS, keep=["plan"])
    assert scored.csv.splitlines()[0] == "plan,prediction"


def test_a_failed_training_raises_its_cause(client):
    options = {"solver": "gd", "learning_rate": 1e6}
    queued = client.train("linear", target="price", rows=ROOMS, options=options)
    with pytest.raises(ClientError, match="learning"):
        client.wait(queued.id)


def test_a_models_name_cannot_reach_another_route(client):
    for name in ("../health/live", "a?limit=1", "", ".."):
        with pytest.raises(ClientError):
            client.model(name)


def test_an_error_holds_no_secret():
    url = f"http://me:hunter2@127.0.0.1:{free_port()}"
    with Client(url) as client, pytest.raises(ClientError, match="No answer") as unreachable:
        client.model("any")
    with pytest.raises(ClientError) as malformed:
        Client(key="hunter2\nx")
    assert "hunter2" not in str(unreachable.value) + str(malformed.value)


def test_the_commands_are_light_to_import():
    script = "import sys, app.client.commands; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"httpx", "numpy", "pydantic"} & set(loaded)
