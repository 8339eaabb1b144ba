import pytest

from tests.scoring.models import trained
from tests.support.server import Server, body, problem

ROW = {"plan": "pro", "months": 12, "spend": 48.5}
MOST_ROWS = 5


@pytest.fixture(scope="module")
def tight(server, tmp_path_factory):
    """It has no trainer, so its models are imported, and a queued one stays queued."""
    limits = {"max_request_rows": MOST_ROWS, "max_reply_bytes": 500}
    with Server(tmp_path_factory.mktemp("tight"), flags=["--trainers", 0], **limits) as tight:
        export = server.client.get(f"/models/{trained(server, 'binary')['id']}/export?format=json")
        tight.model = body(tight.client.post("/models/import", json=export.json()), 201)["id"]
        yield tight


def requests_of(model, count):
    rows, cells = [ROW] * count, ",".join(map(str, ROW.values()))
    text = "\n".join([",".join(ROW), *[cells] * count])
    tensor = {
        "name": "x",
        "datatype": "BYTES",
        "shape": [count, 3],
        "data": [[*ROW.values()]] * count,
    }
    as_csv = {"content": text, "headers": {"Content-Type": "text/csv"}}
    return [
        ("/predict", {"json": {"model_id": model, "rows": rows}}),
        (f"/models/{model}/probability", as_csv),
        (f"/models/{model}/evaluate", {"json": {"rows": [ROW | {"churn": "no"}] * count}}),
        (f"/models/{model}/invocations", {"json": {"instances": rows}}),
        (f"/v2/models/{model}/infer", {"json": {"inputs": [tensor]}}),
    ]


def test_every_way_in_has_the_same_limit_on_rows(tight):
    for path, request in requests_of(tight.model, MOST_ROWS):
        body(tight.client.post(path, **request))
    for path, request in requests_of(tight.model, MOST_ROWS + 1):
        assert "LINSERVE_MAX_REQUEST_ROWS" in str(body(tight.client.post(path, **request), 413))


def test_a_reply_too_large_is_refused_with_the_rows_that_would_fit(tight):
    request = {"model_id": tight.model, "rows": [ROW] * 4, "explain": True}
    refusal = problem(tight.client.post("/predict", json=request), 413)
    assert refusal["code"] == "reply_too_large"
    assert "at most 2 rows" in refusal["detail"]
    assert len(tight.predict(tight.model, [ROW] * 2, explain=True)["explanations"]) == 2


def test_empty_rows_cannot_ask_for_a_huge_table(server):
    names = [f"c{n}" for n in range(300)]
    rows = [
        {name: (i * (n + 1)) % 307 for n, name in enumerate(names)} | {"y": i} for i in range(9)
    ]
    model = server.train(algorithm="linear", target="y", rows=rows, options={"l2": 1})
    request = {"model_id": model["id"], "rows": [rows[0], *[{}] * 500_000]}
    assert problem(server.client.post("/predict", json=request), 413)["code"] == "too_many_rows"


def test_only_a_ready_model_scores(tight):
    training = {"algorithm": "linear", "X": [[1], [2], [3]], "y": [2, 4, 6]}
    queued = body(tight.client.post("/models", json=training), 202)["id"]
    request = {"model_id": queued, "rows": [ROW]}
    reply = tight.client.post("/predict", json=request)
    assert problem(reply, 409)["code"] == "model_not_ready"
    assert reply.headers["retry-after"]
    assert "queued" in body(tight.client.get(f"/v2/models/{queued}/ready"), 409)["error"]
    tight.client.post(f"/models/{queued}/cancel")
    assert problem(tight.client.post("/predict", json=request), 409)["code"] == "model_failed"
    tight.client.delete(f"/models/{queued}")
    assert problem(tight.client.post("/predict", json=request), 404)["code"] == "model_not_found"
