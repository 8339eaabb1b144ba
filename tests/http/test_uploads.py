import gzip
import json
import socket

import httpx
import pytest

from app.http.examples import TRAINING_CSV, TRAINING_ROWS
from tests.http.helpers import FORM, add_dataset, post_file, scratch_files, stored_files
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
    for name, text in forms.items():
        assert add_dataset(server, data={name: text})["columns"][0]["missing"] == 12
    assert "not both" in problem(post_file(server, "/datasets", data=forms))["detail"]
