"""Jobs that stay queued, as the server has no trainer, and retries of their requests."""

import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from app.http.examples import TRAINING, TRAINING_CSV
from tests.http.helpers import (
    FORM,
    QUEUE_LIMIT,
    at_once,
    imported,
    post_file,
    queue,
    scratch_files,
    stored_files,
)
from tests.support.processes import wait_until
from tests.support.server import body, problem

KEY = {"Idempotency-Key": "order-17"}
OTHER_CSV = TRAINING_CSV + "pro,50,0,no\n"


# httpx draws a new multipart boundary for every request.


def test_a_queued_model_is_not_ready(idle_server):
    model = queue(idle_server, params={"wait": 0.05})
    assert (model["status"], model["parameters"], model["started_at"]) == ("queued", None, None)
    reply = idle_server.client.get(f"/models/{model['id']}/summary")
    assert problem(reply, 409)["code"] == "model_not_ready"
    assert int(reply.headers["retry-after"]) >= 1


def test_cancelling_is_final_and_repeatable(idle_server):
    path = f"/models/{queue(idle_server)['id']}"
    cancelled = body(idle_server.client.post(f"{path}/cancel"))
    assert cancelled["status"] == "cancelled"
    assert body(idle_server.client.post(f"{path}/cancel")) == cancelled
    assert problem(idle_server.client.get(f"{path}/summary"), 409)["code"] == "model_failed"


def test_waiters_hold_no_thread_and_all_learn_of_the_end(idle_server):
    path = f"/models/{queue(idle_server)['id']}"
    more_than_any_pool = 80
    with ThreadPoolExecutor(more_than_any_pool) as threads:
        waiters = [
            threads.submit(idle_server.client.get, f"{path}?wait=60")
            for _ in range(more_than_any_pool)
        ]
        assert body(idle_server.client.get(f"{path}?wait=0.5"))["status"] == "queued"
        assert not any(waiter.done() for waiter in waiters)
        idle_server.client.post(f"{path}/cancel")
    assert {body(waiter.result())["status"] for waiter in waiters} == {"cancelled"}


def test_a_shutdown_answers_those_who_wait(start_server):
    server = start_server(flags=["--trainers", 0])
    with ThreadPoolExecutor() as threads:
        waiter = threads.submit(
            httpx.post, f"{server.url}/models?wait=60", json=TRAINING, timeout=90
        )
        wait_until(lambda: body(server.client.get("/models"))["total"])
        assert server.process.stop() == 0
    assert body(waiter.result(), 202)["status"] == "queued"


def test_the_queue_limit_is_exact_under_a_race(idle_server):
    replies = at_once(*[lambda: idle_server.client.post("/models", json=TRAINING)] * 12)
    refused = [reply for reply in replies if reply.status_code != 202]
    assert len(replies) - len(refused) == QUEUE_LIMIT == len(stored_files(idle_server))
    for reply in [*refused, post_file(idle_server, "/models/upload", data=FORM)]:
        assert problem(reply, 429)["code"] == "queue_full"
        assert "retry-after" in reply.headers


def test_data_that_came_with_a_request_goes_with_its_model(idle_server):
    model = queue(idle_server)
    [own_dataset] = stored_files(idle_server)
    assert body(idle_server.client.get("/datasets"))["total"] == 0
    problem(idle_server.client.get(f"/datasets/{own_dataset}"), 404)
    idle_server.client.delete(f"/models/{model['id']}")
    assert stored_files(idle_server) == scratch_files(idle_server) == []


def test_models_are_listed_newest_first_by_page_and_filter(idle_server):
    first = queue(idle_server, TRAINING | {"name": "a"})["id"]
    second = imported(idle_server)
    third = queue(idle_server, TRAINING | {"name": "a", "algorithm": "lda"})["id"]

    def listed(**query):
        page = body(idle_server.client.get("/models", params=query))
        return [item["id"] for item in page["items"]], page["total"]

    assert listed() == ([third, second, first], 3)
    assert listed(limit=1, offset=1) == ([second], 3)
    assert listed(offset=3) == ([], 3)
    assert listed(status="ready") == listed(target="price") == ([second], 1)
    assert listed(name="a") == ([third, first], 2)
    assert listed(name="a", algorithm="lda") == ([third], 1)
    assert "`status`" in problem(idle_server.client.get("/models?status=done"))["detail"]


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
