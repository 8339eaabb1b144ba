"""Forms with a file, the datasets that they make, and reading a large one as it arrives."""

import gzip
import hashlib
import json
import socket
import threading

import httpx
import pytest

from app.http.examples import SCORING_ROWS, TRAINING_CSV, TRAINING_ROWS
from app.settings import Settings
from app.tables.options import ReadOptions
from app.tables.readers import text
from app.tables.readers.limits import LARGE_BYTES
from app.tables.store.ingest import ingest_file
from tests.http.helpers import (
    FORM,
    add_dataset,
    at_once,
    on_dataset,
    post_file,
    queue,
    scratch_files,
    stored_files,
)
from tests.support.processes import wait_until
from tests.support.server import body, problem


def encoded_form():
    request = httpx.Request("POST", "/", files={"file": ("churn.csv", TRAINING_CSV)})
    return request.read(), {"content-type": request.headers["content-type"]}


def test_the_spec_field_carries_other_options(server):
    spec = {"name": "uploaded", "features": ["months"], "target": "churn"}
    reply = post_file(server, "/models/upload?wait=60", data=FORM | {"spec": json.dumps(spec)})
    model = body(reply, 202)
    assert (model["name"], model["features"]) == ("uploaded", ["months"])


@pytest.mark.parametrize(
    ("form", "status", "expected"),
    [
        ({"algorithm": "logistic"}, 422, "`target` is required"),
        (FORM | {"seed": "1"}, 422, "Other options go in `spec`"),
        (FORM | {"target": ["churn", "plan"]}, 422, "more than once"),
        (FORM | {"spec": "{"}, 400, "`spec` is not valid JSON"),
        (FORM | {"spec": "[]"}, 422, "`spec` should be a JSON object"),
        (FORM | {"spec": '{"rows": []}'}, 422, "`rows` is not a known field"),
        (FORM | {"spec": '{"target": "plan"}'}, 422, "disagree about `target`"),
        (FORM | {"spec": " " * 5_000_000}, 413, "`spec` is over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_form_is_explained(server, form, status, expected):
    assert expected in problem(post_file(server, "/models/upload", data=form), status)["detail"]


def test_a_form_needs_a_file(server):
    reply = server.client.post("/datasets", files={"read": (None, "{}")})
    assert "`file` is required" in problem(reply)["detail"]
    raw = server.client.post("/datasets", content="a,b", headers={"Content-Type": "text/csv"})
    assert "multipart" in problem(raw, 415)["detail"]


def test_a_file_sent_to_the_json_route_is_pointed_to_the_right_one(server):
    assert "/models/upload" in problem(post_file(server, "/models"), 415)["detail"]


@pytest.mark.parametrize(
    "damage", [lambda form: form[:-60], lambda form: form.replace(b": ", b" ")]
)
def test_a_damaged_form_never_trains_on_part_of_a_file(server, damage):
    form, headers = encoded_form()
    reply = server.client.post("/datasets", content=damage(form), headers=headers)
    assert problem(reply, 400)["code"] == "invalid_multipart"


@pytest.mark.parametrize(
    "boundary", ["", "; boundary=", "; boundary=other", "; boundary=" + "b" * 999]
)
def test_a_form_needs_its_boundary(server, boundary):
    headers = {"content-type": f"multipart/form-data{boundary}"}
    reply = server.client.post("/datasets", content=encoded_form()[0], headers=headers)
    assert problem(reply, 400)["code"] == "invalid_multipart"


def test_a_form_may_arrive_in_any_pieces(server):
    form, headers = encoded_form()
    pieces = (form[at : at + 7] for at in range(0, len(form), 7))
    dataset = body(server.client.post("/datasets", content=pieces, headers=headers), 201)
    assert dataset["columns"] == add_dataset(server)["columns"]


def test_large_and_compressed_files_are_read_whole(server):
    header, _, rows = TRAINING_CSV.partition("\n")
    content = f"{header}\n{rows * 8000}".encode()
    assert len(content) > 2 << 20
    for file, name in ((content, "a.csv"), (gzip.compress(content), "a.csv.gz")):
        assert add_dataset(server, file, filename=name)["rows"] == 8000 * len(TRAINING_ROWS)


def test_a_file_name_is_only_a_label(server):
    assert add_dataset(server, filename="../../é.csv")["name"] == "../../é.csv"


def test_an_abandoned_upload_leaves_nothing(idle_server):
    form, headers = encoded_form()
    head = (
        "POST /datasets HTTP/1.1\r\nHost: localhost\r\n"
        f"Content-Type: {headers['content-type']}\r\nContent-Length: {len(form)}\r\n\r\n"
    )
    with socket.create_connection(("127.0.0.1", idle_server.port)) as connection:
        connection.sendall(head.encode() + form[:-60])
        wait_until(lambda: scratch_files(idle_server))
    wait_until(lambda: not scratch_files(idle_server))
    assert stored_files(idle_server) == []


@pytest.mark.parametrize("form", [FORM, None])
def test_a_form_without_its_file_is_told_so(server, form):
    refusal = problem(server.client.post("/models/upload", data=form))
    assert "`file` is required" in refusal["detail"]


def test_a_field_of_spaces_is_not_given(idle_server):
    assert body(post_file(idle_server, "/models/upload", data=FORM | {"spec": " \n"}), 202)["id"]


def test_a_dataset_takes_read_alone_or_in_a_spec(server):
    read = {"missing_values": ["pro"]}
    forms = {"read": json.dumps(read), "spec": json.dumps({"read": read})}
    for name, value in forms.items():
        assert add_dataset(server, data={name: value})["columns"][0]["missing"] == 12
    assert "not both" in problem(post_file(server, "/datasets", data=forms))["detail"]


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


ROWS = LARGE_BYTES // 1000 * 5 // 4
MULTIPART = {"Content-Type": "multipart/form-data; boundary=edge"}


def test_a_growing_file_is_stored_as_a_whole_one_is(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "PIECE_LENGTH", 2000)
    content = ("x,é\r\n" + "".join(f"{n / 7:.3f},é{n % 3}\r\n" for n in range(2000))).encode()
    source, ended, pause = tmp_path / "upload", tmp_path / "ended", threading.Event()
    source.write_bytes(content[:100])

    def write_the_rest():
        with source.open("ab", buffering=0) as file:
            for at in range(100, len(content), 1001):
                pause.wait(0.01)
                file.write(content[at : at + 1001])
        ended.touch()

    def stored(name, **options):
        profile = ingest_file(source, "", tmp_path / name, ReadOptions(), Settings(), **options)
        return profile, (tmp_path / name).read_bytes()

    threading.Thread(target=write_the_rest).start()
    assert stored("early", ended=ended) == stored("late")


def large_csv(cell="{}.5".format, end=""):
    rows = (f"{n},{cell(n % 999 + 1)},{'w' * 1000},{n % 7}\n" for n in range(ROWS))
    return f"n,x,padding,y\n{''.join(rows)}{end}".encode()


def part(name, content):
    head = f'--edge\r\nContent-Disposition: form-data; name="{name}"; filename="a.csv"\r\n\r\n'
    return head.encode() + (content if isinstance(content, bytes) else content.encode()) + b"\r\n"


def post_slowly(server, path, *parts):
    """Holds back the end of the form until the server has begun to store the table."""

    def chunks():
        form = b"".join(parts) + b"--edge--\r\n"
        yield form[:-5000]
        wait_until(lambda: list(server.data_dir.glob("scratch/**/early.parquet")))
        yield form[-5000:]

    return server.client.post(path, content=chunks(), headers=MULTIPART)


@pytest.mark.slow
@pytest.mark.parametrize("order", [1, -1])
def test_options_count_whether_they_come_before_or_after_the_file(server, order):
    content = large_csv()
    parts = [part("read", '{"missing_values": [0]}'), part("file", content)][::order]
    dataset = body(post_slowly(server, "/datasets", *parts), 201)
    assert (dataset["rows"], dataset["sha256"]) == (ROWS, hashlib.sha256(content).hexdigest())
    assert [column["missing"] for column in dataset["columns"]] == [1, 0, 0, len(range(0, ROWS, 7))]


@pytest.mark.slow
def test_a_late_fault_is_refused_with_its_line(server):
    refusal = problem(post_slowly(server, "/datasets", part("file", large_csv(end="1,2\n"))))
    assert (refusal["code"], f"line {ROWS + 2}" in refusal["detail"]) == ("ragged_rows", True)


@pytest.mark.slow
def test_a_doubtful_column_stops_only_what_could_use_it(server):
    file = part("file", large_csv('"{},500"'.format))
    assert problem(post_slowly(server, "/datasets", file))["code"] == "ambiguous_number"
    spec = json.dumps({"algorithm": "linear", "target": "y", "features": ["n"]})
    model = body(post_slowly(server, "/models/upload", file, part("spec", spec)), 202)
    assert server.wait(model["id"])["status"] == "ready"
