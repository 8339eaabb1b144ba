import gzip
import hashlib
import json

from app.http.examples import SCORING_ROWS, TRAINING_CSV, TRAINING_ROWS
from tests.http.helpers import add_dataset, at_once, on_dataset, post_file, queue, stored_files
from tests.support.server import body, problem


def test_a_dataset_is_profiled_listed_read_and_deleted(idle_server):
    client = idle_server.client
    older = add_dataset(idle_server)
    reply = post_file(idle_server, "/datasets")
    dataset = body(reply, 201)
    assert (dataset["name"], dataset["rows"]) == ("churn.csv", len(TRAINING_ROWS))
    plan, months = dataset["columns"][:2]
    assert (plan["name"], plan["type"], plan["distinct"]) == ("plan", "text", 2)
    assert (months["type"], months["minimum"], months["maximum"]) == ("number", 1, 48)
    assert body(client.get(reply.headers["location"])) == dataset
    page = body(client.get("/datasets?limit=1"))
    assert ([item["id"] for item in page["items"]], page["total"]) == ([dataset["id"]], 2)

    assert client.delete(reply.headers["location"]).status_code == 204
    assert problem(client.get(reply.headers["location"]), 404)["code"] == "dataset_not_found"
    problem(client.post("/models", json=on_dataset(dataset)), 404)
    assert stored_files(idle_server) == [older["id"]]


def test_read_options_apply_to_a_dataset(server):
    content = TRAINING_CSV.replace("basic", "básico").encode("cp1252")
    assert "encoding" in post_file(server, "/datasets", content).json()["detail"]
    dataset = add_dataset(server, content, data={"read": json.dumps({"encoding": "cp1252"})})
    assert {top["level"] for top in dataset["columns"][0]["top_levels"]} == {"básico", "pro"}
    refusal = problem(post_file(server, "/datasets", data={"read": '{"delimeter": ";"}'}))
    assert "Did you mean `read.delimiter`?" in refusal["detail"]


def test_a_dataset_stays_while_a_job_needs_it(idle_server):
    client, dataset = idle_server.client, add_dataset(idle_server)
    model = queue(idle_server, on_dataset(dataset))
    refusal = problem(client.delete(f"/datasets/{dataset['id']}"), 409)
    assert (refusal["code"], model["id"] in refusal["detail"]) == ("dataset_in_use", True)
    assert body(client.get("/models", params={"dataset_id": dataset["id"]}))["total"] == 1
    client.delete(f"/models/{model['id']}")
    assert stored_files(idle_server) == [dataset["id"]]
    assert client.delete(f"/datasets/{dataset['id']}").status_code == 204


def test_of_a_delete_and_a_training_that_race_exactly_one_wins(idle_server):
    client = idle_server.client
    for _ in range(15):
        dataset = add_dataset(idle_server)
        training, deleting = at_once(
            lambda dataset=dataset: client.post("/models", json=on_dataset(dataset)),
            lambda dataset=dataset: client.delete(f"/datasets/{dataset['id']}"),
        )
        assert (training.status_code, deleting.status_code) in [(202, 409), (404, 204)]
        if training.is_success:
            client.delete(training.headers["location"])


def test_a_model_outlives_its_dataset(each_server):
    dataset = add_dataset(each_server)
    model = each_server.train(**on_dataset(dataset))
    assert each_server.client.delete(f"/datasets/{dataset['id']}").status_code == 204
    assert body(each_server.client.get(f"/models/{model['id']}")) == model
    assert each_server.predict(model, SCORING_ROWS)["predictions"] == ["yes", "no"]


def test_a_dataset_keeps_the_sha256_of_the_file_as_it_was_sent(idle_server):
    for content in (TRAINING_CSV.encode(), gzip.compress(TRAINING_CSV.encode())):
        dataset = add_dataset(idle_server, content)
        assert dataset["sha256"] == hashlib.sha256(content).hexdigest()
