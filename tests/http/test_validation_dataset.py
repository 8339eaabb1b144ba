"""A training that names a second dataset, in `validation.dataset_id`, to be tested on."""

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.metrics import mean_absolute_error

from tests.jobs import harness
from tests.support.server import body, problem


def table(seed, rows):
    random = np.random.default_rng(seed)
    x = random.normal(size=rows)
    return np.column_stack([x, 2 * x + seed + random.normal(size=rows)])


def upload(server, rows, header="x,y"):
    text = f"{header}\n" + "".join(f"{x},{y}\n" for x, y in rows)
    return body(server.client.post("/datasets", files={"file": ("a.csv", text)}), 201)["id"]


def training(server, test_id, rows=None):
    dataset_id = upload(server, table(0, 50) if rows is None else rows)
    request = {"algorithm": "linear", "target": "y", "dataset_id": dataset_id}
    return request | {"validation": {"dataset_id": test_id}}


def test_the_test_figures_are_of_the_second_dataset(each_server):
    server = each_server
    train, test = table(0, 50), table(1, 30)
    model = server.train(**training(server, upload(server, test), train))
    predicted = LinearRegression().fit(train[:, :1], train[:, 1]).predict(test[:, :1])
    expected = mean_absolute_error(test[:, 1], predicted)
    assert model["metrics"]["test"]["mae"] == pytest.approx(expected)


def test_neither_the_training_dataset_nor_a_second_upload_of_it_can_test(server):
    request = training(server, upload(server, table(0, 50)))
    for test_id in (request["validation"]["dataset_id"], request["dataset_id"]):
        reply = server.client.post(
            "/models", json=request | {"validation": {"dataset_id": test_id}}
        )
        assert problem(reply)["code"] == "training_data"


def test_it_must_exist_and_have_the_columns(server):
    reply = server.client.post("/models", json=training(server, "unknown"))
    assert problem(reply, 404)["code"] == "dataset_not_found"
    lacking = upload(server, table(1, 30), header="x,other")
    refusal = problem(server.client.post("/models", json=training(server, lacking)))
    assert "`validation.dataset_id`" in refusal["detail"]
    assert "'y'" in refusal["detail"]
    # Only the fit can tell which features the model needs.
    lacking = upload(server, table(1, 30), header="other,y")
    failed = server.wait(harness.submit(server, training(server, lacking)))
    assert failed["error"]["code"] == "missing_feature"


def test_it_cannot_be_deleted_until_the_job_ends(idle_server):
    server, test_id = idle_server, upload(idle_server, table(1, 30))
    first, second = (harness.submit(server, training(server, test_id)) for _ in range(2))
    path = f"/datasets/{test_id}"
    assert server.client.delete(f"/models/{first}").status_code == 204
    refusal = problem(server.client.delete(path), 409)
    assert refusal["code"] == "dataset_in_use"
    assert second in refusal["detail"]
    assert test_id in harness.stored_files(server)
    body(server.client.post(f"/models/{second}/cancel"))
    assert server.client.delete(path).status_code == 204
