import json

import pytest

from app.http.examples import TRAINING, TRAINING_CSV
from tests.http.helpers import FORM, QUEUE_LIMIT, at_once, post_file, queue, stored_files
from tests.support.server import body, problem

KEY = {"Idempotency-Key": "order-17"}
OTHER_CSV = TRAINING_CSV + "pro,50,0,no\n"


# httpx draws a new multipart boundary for every request.
def train(server, changed=False, headers=KEY):
    return server.client.post("/models", json=TRAINING | {"seed": int(changed)}, headers=headers)


def upload(server, changed=False, headers=KEY):
    content = OTHER_CSV if changed else TRAINING_CSV
    return post_file(server, "/models/upload", content, data=FORM, headers=headers)


def dataset(server, changed=False, headers=KEY):
    return post_file(server, "/datasets", OTHER_CSV if changed else TRAINING_CSV, headers=headers)


@pytest.mark.parametrize(("send", "status"), [(train, 202), (upload, 202), (dataset, 201)])
def test_concurrent_retries_make_one_resource(idle_server, send, status):
    replies = [*at_once(*[lambda: send(idle_server)] * 6), send(idle_server)]
    assert len({(body(reply, status)["id"], reply.headers["location"]) for reply in replies}) == 1
    assert len(stored_files(idle_server)) == 1
    assert problem(send(idle_server, changed=True))["code"] == "idempotency_key_reused"
    another = body(send(idle_server, headers={"Idempotency-Key": "order-18"}), status)
    assert another["id"] != replies[0].json()["id"]


def test_a_key_belongs_to_one_route_and_one_set_of_options(idle_server):
    body(upload(idle_server), 202)
    other_options = post_file(
        idle_server, "/models/upload", data=FORM | {"spec": '{"seed": 1}'}, headers=KEY
    )
    for reply in (other_options, dataset(idle_server), train(idle_server)):
        assert problem(reply)["code"] == "idempotency_key_reused"


def test_the_spelling_of_the_json_is_no_matter(idle_server):
    first = queue(idle_server, headers=KEY)
    respelled = json.dumps(TRAINING, sort_keys=True, indent=2)
    assert body(idle_server.client.post("/models", content=respelled, headers=KEY), 202) == first


def test_a_retry_is_answered_though_the_queue_is_full(idle_server):
    first = queue(idle_server, headers=KEY)
    for _ in range(QUEUE_LIMIT - 1):
        queue(idle_server)
    assert queue(idle_server, headers=KEY) == first


def test_a_refusal_or_a_delete_frees_the_key(idle_server):
    problem(idle_server.client.post("/models", json=TRAINING | {"target": "x"}, headers=KEY))
    first = train(idle_server)
    idle_server.client.delete(first.headers["location"])
    assert body(train(idle_server, changed=True), 202)["id"] != first.json()["id"]
