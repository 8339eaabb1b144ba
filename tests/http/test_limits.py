import gzip
import json
import socket
import zlib

import pytest

from app.http.examples import TRAINING, TRAINING_CSV, TRAINING_ROWS
from tests.http.helpers import BODY_BYTES, FULL, UPLOAD_BYTES, export, post_file, scratch_files
from tests.support.server import body, problem

TEXT = json.dumps(TRAINING).encode()


def post(server, content, encoding=None, path="/models"):
    headers = {"content-encoding": encoding} if encoding else {}
    return server.client.post(path, content=content, headers=headers)


@pytest.mark.parametrize(
    ("send", "encoding"),
    [
        (bytes, None),
        (lambda text: iter([text[:99], text[99:]]), None),
        (gzip.compress, "gzip"),
        (lambda text: gzip.compress(text[:99]) + gzip.compress(text[99:]), "gzip"),
        (zlib.compress, "deflate"),
    ],
    ids=["plain", "chunked", "gzip", "gzip in two members", "deflate"],
)
def test_the_body_limit_is_exact_however_the_body_comes(guarded, send, encoding):
    body(post(guarded, send(TEXT.ljust(BODY_BYTES)), encoding), 202)
    for path in ("/models", "/predict"):
        refusal = problem(post(guarded, send(TEXT.ljust(BODY_BYTES + 1)), encoding, path), 413)
        assert "LINSERVE_MAX_BODY_BYTES" in refusal["detail"]


def test_a_declared_length_is_refused_before_the_body_is_sent(guarded):
    head = f"POST /datasets HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {FULL}\r\n"
    with socket.create_connection(("127.0.0.1", guarded.port), timeout=60) as connection:
        connection.sendall(f"{head}Content-Length: 99999999999\r\n\r\n".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_a_compressed_body_of_many_pieces_is_read_whole(server):
    content = gzip.compress(TEXT[:-1] + b" " * 900_000 + b"}")
    assert body(post(server, content, "gzip", "/models?wait=60"), 202)["status"] == "ready"


def test_a_body_that_does_not_decompress_is_refused(guarded):
    for content in (TEXT, gzip.compress(TEXT)[:-4], b""):
        assert problem(post(guarded, content, "gzip"), 400)["code"] == "invalid_encoding"
    assert "'br'" in problem(post(guarded, TEXT, "br"), 415)["detail"]


@pytest.mark.parametrize("path", ["/datasets", "/datasets/"])
def test_uploads_have_a_limit_of_their_own(guarded, path):
    rows = TRAINING_CSV.partition("\n")[2]
    assert BODY_BYTES < len(rows * 50) < UPLOAD_BYTES < len(rows * 200)
    body(post_file(guarded, path, TRAINING_CSV + rows * 50), 201)
    large = (TRAINING_CSV + rows * 200).encode()
    for content, name in ((large, "a.csv"), (gzip.compress(large), "a.csv.gz")):
        refusal = problem(post_file(guarded, path, content, name), 413)
        assert "LINSERVE_MAX_UPLOAD_BYTES" in refusal["detail"]
    assert scratch_files(guarded) == []


@pytest.mark.parametrize(
    ("change", "status", "code"),
    [
        ({"rows": TRAINING_ROWS * 2}, 413, "too_many_rows"),
        ({"rows": [row | {"age": 1} for row in TRAINING_ROWS]}, 413, "too_many_columns"),
        ({"transform": {"degree": 3}}, 422, "too_many_terms"),
        ({"name": [[[[[[]]]]]]}, 413, "json_too_deep"),
    ],
)
def test_a_training_past_a_limit_is_refused(guarded, change, status, code):
    assert problem(guarded.client.post("/models", json=TRAINING | change), status)["code"] == code


def test_an_import_past_a_limit_is_refused(guarded):
    document = export()
    document["predictor"] |= {"terms": [[0] * n for n in range(1, 7)], "coefficients": [[1] * 6]}
    assert problem(guarded.client.post("/models/import", json=document))["code"] == "too_many_terms"
