import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.http.helpers import at_once, imported, queue
from tests.support.processes import wait_until
from tests.support.server import Api, body, problem

ROOMS = [{"rooms": 1}, {"rooms": 2}]


def point(server, model_id, name="price"):
    return server.client.put(f"/aliases/{name}", json={"model_id": model_id})


def test_an_alias_switches_and_rolls_back(idle_server):
    client = idle_server.client
    old, new = imported(idle_server, 0), imported(idle_server, 100)
    assert body(point(idle_server, old))["previous_model_id"] is None
    assert problem(client.post("/aliases/price/rollback"), 409)["code"] == "no_previous_model"
    assert idle_server.predict("price", ROOMS)["predictions"] == [10, 20]

    switched = body(point(idle_server, new))
    assert (switched["model_id"], switched["previous_model_id"]) == (new, old)
    assert body(point(idle_server, new)) == body(client.get("/aliases/price")) == switched
    assert body(client.get("/aliases"))["items"] == [switched]
    assert body(client.get("/models/price"))["id"] == new
    answer = idle_server.predict("price", ROOMS)
    assert (answer["model_id"], answer["predictions"]) == (new, [110, 120])

    assert body(client.post("/aliases/price/rollback"))["model_id"] == old
    assert idle_server.predict("price", ROOMS)["model_id"] == old

    assert client.delete("/aliases/price").status_code == 204
    assert problem(client.get("/aliases/price"), 404)["code"] == "alias_not_found"
    problem(client.post("/models/price/predict", json={"rows": ROOMS}), 404)


def test_a_named_model_cannot_be_deleted_but_a_former_one_can(idle_server):
    client = idle_server.client
    old, new = imported(idle_server), imported(idle_server)
    point(idle_server, old)
    point(idle_server, new)
    for reference in (new, "price"):
        refusal = problem(client.delete(f"/models/{reference}"), 409)
        assert (refusal["code"], "'price'" in refusal["detail"]) == ("model_in_use", True)
    assert client.delete(f"/models/{old}").status_code == 204
    problem(client.post("/aliases/price/rollback"), 409)


def test_an_alias_names_only_a_ready_model(idle_server):
    assert problem(point(idle_server, queue(idle_server)["id"]), 409)["code"] == "model_not_ready"
    assert problem(point(idle_server, "nothing"), 404)["code"] == "model_not_found"
    assert body(idle_server.client.get("/aliases"))["total"] == 0


def test_an_alias_can_copy_another(idle_server):
    model_id = imported(idle_server)
    point(idle_server, model_id, "staging")
    assert body(point(idle_server, "staging"))["model_id"] == model_id


@pytest.mark.parametrize("name", ["upload", "import", "0" * 32, ".a", "a b", "a%0A", "é", "a" * 65])
def test_a_name_that_could_be_confused_is_refused(server, model, name):
    assert problem(point(server, model["id"], name))["code"] == "invalid_alias"


def test_of_a_delete_and_a_naming_that_race_exactly_one_wins(idle_server):
    for _ in range(15):
        model_id = imported(idle_server)
        naming, deleting = at_once(
            lambda model_id=model_id: point(idle_server, model_id),
            lambda model_id=model_id: idle_server.client.delete(f"/models/{model_id}"),
        )
        assert (naming.status_code, deleting.status_code) in [(200, 409), (404, 204)]


@pytest.mark.slow
def test_a_hundred_switches_under_load_fail_and_mix_nothing(start_server, database_url):
    server = start_server(flags=["--workers", 2, "--trainers", 0], database_url=database_url)
    answers = {imported(server, 0): [10, 20], imported(server, 100): [110, 120]}
    models = list(answers)
    point(server, models[1])
    seen, done = [], threading.Event()

    def ask(api):
        # A new connection each time, so that both workers answer.
        reply = api.client.post(
            "/models/price/predict", json={"rows": ROOMS}, headers={"Connection": "close"}
        )
        answer = body(reply)
        assert answer["predictions"] == answers[answer["model_id"]]
        return answer["model_id"]

    def load():
        api = Api(server.url)
        with api.client:
            while not done.is_set():
                seen.append(ask(api))

    with ThreadPoolExecutor() as threads:
        callers = [threads.submit(load) for _ in range(3)]
        try:
            for switch in range(100):
                body(point(server, models[switch % 2]))
                enough = len(seen) + 3
                wait_until(
                    lambda enough=enough: len(seen) >= enough or any(c.done() for c in callers),
                    interval=0.002,
                )
        finally:
            done.set()
    for caller in callers:
        caller.result()
    assert set(seen) == set(models)
    wait_until(lambda: {ask(server) for _ in range(30)} == {models[1]})


def test_a_large_body_is_refused_unparsed(server):
    reply = server.client.put("/aliases/large", content=b"x" * (2 << 20))
    assert problem(reply, 413)["code"] == "body_too_large"
