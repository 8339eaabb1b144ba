"""Limits on a request's head, on slow peers, and on all the bodies in flight together."""

import asyncio
import gzip
import json
from contextlib import ExitStack

import pytest
import uvicorn
from starlette.responses import JSONResponse, Response, StreamingResponse
from uvicorn.server import ServerState

from app.http.examples import TRAINING, TRAINING_CSV
from app.http.policy import Policies
from app.http.server import BoundedProtocol
from tests.http.helpers import imported, post_file, scratch_files
from tests.http.wire import connect, has_reply, head, read_reply, read_to_end, send_until_cut_off
from tests.support.caps import MEGABYTE, Meter, capped
from tests.support.processes import wait_until
from tests.support.server import Server, body, problem

KIB, MIB = 1 << 10, 1 << 20
FAR_PAST_THE_LIMIT = 64 * MIB
CHUNKED = head("POST", "/predict", transfer_encoding="chunked")


@pytest.mark.parametrize(
    ("start", "piece", "status"),
    [
        pytest.param(b"GET /", b"a", 414, id="URL"),
        pytest.param(b"GET /health/live HTTP/1.1\r\nA: ", b"a", 431, id="header value"),
        pytest.param(b"GET /health/live HTTP/1.1\r\n", b"a", 431, id="header name"),
        pytest.param(b"GET /health/live HTTP/1.1\r\n", b"a: b\r\n", 431, id="header block"),
        pytest.param(b"", b"\r\n", 431, id="blank lines"),
        pytest.param(CHUNKED + b"1;", b"a", 431, id="chunk extension"),
        pytest.param(CHUNKED + b"0\r\nA: ", b"a", 431, id="trailer"),
        pytest.param(CHUNKED + b"0\r\n", b"a: b\r\n", 431, id="trailer block"),
    ],
)
def test_a_head_that_never_ends_is_refused(server, start, piece, status):
    with capped(server, cpu_seconds=2), connect(server) as connection:
        connection.sendall(start)
        sent = send_until_cut_off(connection, piece * 8192, FAR_PAST_THE_LIMIT)
        assert sent < FAR_PAST_THE_LIMIT
        assert read_reply(connection)[0] == status
    assert server.is_ready()


@pytest.mark.parametrize(
    ("within", "past"),
    [
        ({"a": "x" * 32_000}, {"a": "x" * 33_000}),
        (dict.fromkeys("abc", "x" * 21_000), dict.fromkeys("abc", "x" * 22_000)),
        ({f"a{n}": "x" for n in range(190)}, {f"a{n}": "x" for n in range(201)}),
    ],
    ids=["one", "all", "count"],
)
def test_headers_pass_up_to_their_limits(server, within, past):
    # Twice, because one request's headers must not count against the next on its connection.
    for _ in range(2):
        body(server.client.get("/health/live", headers=within))
    reply = server.client.get("/health/live", headers=past)
    assert problem(reply, 431)["code"] == "headers_too_large"
    assert reply.headers["x-request-id"]
    assert list(body(server.client.get("/v2", headers=past), 431)) == ["error"]


def test_a_url_passes_up_to_its_limit(server):
    assert body(server.client.get("/models", params={"name": "x" * 32_000}))["total"] == 0
    reply = server.client.get("/models", params={"name": "x" * 33_000})
    assert problem(reply, 414)["code"] == "url_too_long"


def test_requests_may_be_pipelined_but_not_without_end(server):
    request = head("GET", "/health/live")
    with connect(server) as connection:
        connection.sendall(request * 99 + head("GET", "/health/live", connection="close"))
        assert read_to_end(connection).count(b"200 OK") == 100
    with capped(server, cpu_seconds=2), connect(server) as connection:
        sent = send_until_cut_off(connection, request * 1000, FAR_PAST_THE_LIMIT)
        assert sent < FAR_PAST_THE_LIMIT


H2C = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2_settings": "AAMAAABk"}


def offering_h2c(server, rows, *, chunked=False):
    """The head and the body of a request as Java's client sends it."""
    content, path = json.dumps({"rows": rows}).encode(), f"/models/{imported(server)}/predict"
    if chunked:
        content = b"%x\r\n%b\r\n0\r\n\r\n" % (len(content), content)
        return head("POST", path, transfer_encoding="chunked", **H2C), content
    return head("POST", path, content_length=len(content), **H2C), content


@pytest.mark.parametrize("rows", [1, 30_000])
@pytest.mark.parametrize("chunked", [False, True])
def test_an_offer_of_http_2_is_declined_and_the_body_is_kept(server, rows, chunked):
    start, content = offering_h2c(server, [[1]] * rows, chunked=chunked)
    with connect(server) as connection:
        for cut in (0, 20, len(start) - 1, len(start), len(start) + 3):
            connection.sendall((start + content)[:cut])
            assert not has_reply(connection, 0.01)
            connection.sendall((start + content)[cut:])
            status, reply = read_reply(connection)
            assert (status, reply["predictions"]) == (200, [15] * rows)


def test_offers_of_http_2_may_be_pipelined(server):
    request = b"".join(offering_h2c(server, [[1]])) + head("GET", "/health/live", **H2C)
    with connect(server) as connection:
        connection.sendall(request * 20 + head("GET", "/health/live", connection="close"))
        assert read_to_end(connection).count(b"HTTP/1.1 200 OK") == 41


def test_an_offer_of_http_2_lifts_no_limit(server):
    assert problem(server.client.get("/health/live", headers={"a": "x" * 33_000} | H2C), 431)


@pytest.mark.parametrize(
    "sent",
    [
        b"hello\r\n\r\n",
        head("CONNECT", "/"),
        head("GET", "/é"),
        head("GET", "http://["),
        head("GET", "/", content_length="x", **H2C),
    ],
)
def test_what_is_not_a_request_gets_a_problem(server, sent):
    with connect(server) as connection:
        connection.sendall(sent)
        status, reply = read_reply(connection)
    assert (status, reply["code"]) == (400, "invalid_http")


def exchange(app, request):
    """All that a bare application's server sends, until it closes the connection."""
    protocol = BoundedProtocol.configured(5, Policies([]))
    config = uvicorn.Config(app, lifespan="off", ws="none", log_config=None, timeout_keep_alive=1)

    async def call_and_idle():
        listener = await asyncio.get_running_loop().create_server(
            lambda: protocol(config, ServerState(), {}), "127.0.0.1", 0
        )
        async with listener, asyncio.timeout(30):
            reader, writer = await asyncio.open_connection(*listener.sockets[0].getsockname())
            writer.write(request)
            received = await reader.read()
            writer.close()
            return received

    return asyncio.run(call_and_idle())


@pytest.mark.parametrize(
    "reply",
    [
        lambda: JSONResponse({"a": 1}, 202, {"x-b": "c\td"}),
        lambda: JSONResponse({"a": 1}),
        lambda: JSONResponse("x" * 100_000),
        lambda: Response(status_code=204),
        lambda: StreamingResponse(["a", "b"]),
    ],
)
@pytest.mark.parametrize("method", ["GET", "HEAD"])
def test_a_reply_is_the_same_in_one_write_as_from_uvicorn(reply, method):
    async def app(scope, receive, send):
        await reply()(scope, receive, send)

    # uvicorn itself answers a request that closes the connection.
    received = exchange(app, head(method, "/") + head(method, "/", connection="close"))
    _, ours, uvicorns = received.split(b"HTTP/1.1 ")
    assert ours.startswith(b"20")
    assert ours == uvicorns.replace(b"connection: close\r\n", b"")


@pytest.mark.parametrize("value", ["a\r\nset-cookie: b", "a\nset-cookie: b"])
def test_a_headers_value_cannot_add_a_header(value):
    assert b"set-cookie" not in exchange(JSONResponse({}, headers={"x": value}), head("GET", "/"))


def test_an_idle_connection_is_closed_after_the_keep_alive_time():
    assert exchange(JSONResponse({}), head("GET", "/")).endswith(b"\r\n\r\n{}")


@pytest.fixture(scope="module")
def impatient(tmp_path_factory):
    folder = tmp_path_factory.mktemp("impatient")
    with Server(folder, flags=["--trainers", 0], client_timeout_seconds=1) as server:
        yield server


FORM_HEAD = head(
    "POST", "/datasets", content_length=MIB, content_type="multipart/form-data; boundary=b"
)


@pytest.mark.slow
@pytest.mark.parametrize(
    "start",
    [
        b"GET /health/live HTTP/1.1\r\nA: ",
        head("POST", "/predict", content_length=1000),
        CHUNKED + b"ffff\r\n",
        FORM_HEAD + b'--b\r\nContent-Disposition: form-data; name="file"\r\n\r\n',
    ],
    ids=["head", "body", "chunked body", "upload"],
)
@pytest.mark.parametrize("drip", [b"", b"a"], ids=["stalled", "dripping"])
def test_a_slow_sender_is_refused(impatient, start, drip):
    with capped(impatient, cpu_seconds=2), connect(impatient) as connection:
        connection.sendall(start)
        for _ in range(200):
            if has_reply(connection, 0.1):
                break
            connection.sendall(drip)
        assert has_reply(connection)
        status, refusal = read_reply(connection)
    assert (status, refusal["code"]) == (408, "request_timeout")
    wait_until(lambda: scratch_files(impatient) == [])


@pytest.mark.slow
def test_a_connection_that_sends_nothing_is_closed(impatient):
    with connect(impatient) as connection:
        assert read_to_end(connection) == b""


@pytest.mark.slow
def test_a_steady_sender_a_long_wait_and_an_idle_connection_outlast_the_timeout(impatient):
    text = json.dumps(TRAINING).encode().ljust(40 * KIB)
    with connect(impatient) as connection:
        connection.sendall(head("POST", "/models?wait=2", content_length=len(text)))
        for start in range(0, len(text), 2 * KIB):
            assert not has_reply(connection, 0.1)
            connection.sendall(text[start : start + 2 * KIB])
        assert read_reply(connection)[0] == 202
        assert not has_reply(connection, 2)
        connection.sendall(head("GET", "/health/live"))
        assert read_reply(connection)[0] == 200


@pytest.mark.slow
def test_a_caller_that_never_reads_its_reply_is_dropped(impatient):
    kept = "x" * (16 * MIB)
    text = json.dumps({"rows": [{"rooms": 1, "id": kept}], "keep": ["id"]}).encode()
    path = f"/models/{imported(impatient)}/predict"
    with connect(impatient) as connection:
        connection.sendall(head("POST", path, content_length=len(text)) + text)
        assert has_reply(connection, 60)
        port = connection.getsockname()[1]

        def is_held():
            held = [c for child in impatient.process.descendants() for c in child.net_connections()]
            return any(c.raddr and c.raddr.port == port for c in held)

        wait_until(lambda: not is_held(), seconds=30)
        assert len(read_to_end(connection)) < len(kept)


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    limits = {"max_in_flight_bytes": "1MiB", "max_body_bytes": "8MiB"}
    with Server(tmp_path_factory.mktemp("crowded"), flags=["--trainers", 0], **limits) as server:
        server.path = f"/models/{imported(server)}/predict"
        yield server


def padded(size):
    return b'{"rows": [[1]]}'.ljust(size)


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["identity", "gzip"])
@pytest.mark.parametrize("ending", ["finishes", "hangs up"])
def test_bodies_in_flight_share_a_budget_that_spares_small_requests(crowded, encoding, ending):
    pack = gzip.compress if encoding == "gzip" else bytes
    headers = {"content-encoding": encoding}

    def post(size):
        return crowded.client.post(crowded.path, content=pack(padded(size)), headers=headers)

    held = pack(padded(1000 * KIB))
    with capped(crowded), connect(crowded) as connection:
        start = head("POST", crowded.path, content_length=len(held), content_encoding=encoding)
        connection.sendall(start + held[:-1])
        # A round trip lets the server read more of the held body, which must get there first.
        for _ in range(20):
            assert body(post(60 * KIB))["predictions"] == [15]
        refused = post(200 * KIB)
        assert problem(refused, 503)["code"] == "server_busy"
        assert refused.headers["retry-after"] == "1"
        problem(post_file(crowded, "/datasets", TRAINING_CSV * 500), 503)
        if ending == "finishes":
            connection.sendall(held[-1:])
            assert read_reply(connection)[0] == 200
    wait_until(lambda: post(1000 * KIB).status_code == 200)


@pytest.mark.slow
def test_a_promised_length_holds_nothing_and_a_lone_body_always_fits(crowded):
    with connect(crowded) as connection:
        connection.sendall(head("POST", crowded.path, content_length=8 * MIB))
        body(crowded.client.post(crowded.path, content=padded(2 * MIB)))


@pytest.mark.slow
def test_a_training_that_waits_for_its_job_holds_nothing(crowded):
    text = json.dumps(TRAINING).encode().ljust(1000 * KIB)
    with connect(crowded) as connection:
        connection.sendall(head("POST", "/models?wait=60", content_length=len(text)) + text)
        wait_until(lambda: body(crowded.client.get("/models?status=queued"))["total"])
        wait_until(lambda: crowded.client.post(crowded.path, content=padded(MIB)).is_success, 20)


@pytest.mark.slow
def test_many_compressed_bodies_together_stay_within_the_default_budget(start_server):
    server = start_server(flags=["--trainers", 0])
    # Each is 200 MiB once inflated, and is left a byte short, so that it stays in flight.
    bomb = gzip.compress(b" " * MIB) * 200
    start = head("POST", "/predict", content_length=len(bomb) + 1, content_encoding="gzip")
    at_rest, budget = Meter(server.process.pid).usage.memory_mb, 320 * MIB / MEGABYTE
    with capped(server, cpu_seconds=15, memory_mb=at_rest + budget + 62), ExitStack() as stack:
        connections = [stack.enter_context(connect(server)) for _ in range(12)]
        for connection in connections:
            connection.sendall(start + bomb)
        wait_until(lambda: sum(map(has_reply, connections)) == 11)
        assert {read_reply(c)[0] for c in connections if has_reply(c)} == {503}
        assert server.predict(imported(server), [[1]])["predictions"] == [15]
