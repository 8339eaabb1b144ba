"""linserve on a task, through a real server."""

import json
import socket
import statistics
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from http.client import HTTPConnection
from itertools import cycle, islice

import psutil

from benchmarks.measure import peak_memory, seconds
from tests.support.server import body

TIMED_TEXTS = 3_000
REQUEST_HEAD = (
    b"POST /predict HTTP/1.1\r\nHost: localhost\r\n"
    b"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n"
)


@dataclass(frozen=True)
class Training:
    model: dict
    cpu_seconds: float
    """Of all the server's processes, from the request until the model is ready."""
    peak_bytes: int
    """Of the largest of those processes."""


@dataclass(frozen=True)
class Figures:
    training: Training
    accuracy: float
    seconds_for_one_text: float
    seconds_with_http_client: float
    export_bytes: int


def measure(server, task):
    training = train(server, task.train)
    model = training.model
    predictions = server.predict(model, [[text] for text in task.test.texts])["predictions"]
    timed = list(islice(cycle(task.test.texts), TIMED_TEXTS))
    return Figures(
        training=training,
        accuracy=task.test.accuracy(predictions),
        seconds_for_one_text=_time_with_socket(server, model, timed),
        seconds_with_http_client=_time_with_http_client(server, model, timed),
        export_bytes=len(server.client.get(f"/models/{model['id']}/export").content),
    )


def train(server, texts):
    """With no test split and no options, so that the penalty is tuned."""
    files = {"file": ("texts.csv", texts.as_csv())}
    dataset = body(server.client.post("/datasets", files=files), 201)
    before = _cpu_seconds(server)
    with peak_memory(server.process.descendants, interval=0.2) as peaks:
        model = server.train(
            algorithm="logistic",
            dataset_id=dataset["id"],
            target="label",
            columns={"text": {"kind": "text"}},
            validation={"test_fraction": 0},
        )
    return Training(model, _cpu_seconds(server) - before, max(peaks.values(), default=0))


def _cpu_seconds(server):
    """A process that has ended counts in its parent's time."""
    total = 0.0
    for process in {psutil.Process(server.process.pid), *server.process.descendants()}:
        with suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
    return total


def _request(model, text):
    return json.dumps({"model_id": model["id"], "rows": [{"text": text}]}).encode()


def _time_with_socket(server, model, texts):
    """The median round trip on one connection, with a client that itself costs next to nothing."""
    with socket.create_connection(("127.0.0.1", server.port), timeout=30) as connection:

        def predict(text):
            request = _request(model, text)
            connection.sendall(REQUEST_HEAD % len(request) + request)
            reply = b""
            while not reply.endswith(b"}"):
                piece = connection.recv(65_536)
                assert piece, "The server closed the connection."
                reply += piece
            assert json.loads(reply.partition(b"\r\n\r\n")[2])["predictions"]

        return statistics.median(seconds(partial(predict, text)) for text in texts)


def _time_with_http_client(server, model, texts):
    """The same, with the time that Python's own client takes to write and parse the headers."""
    with closing(HTTPConnection("127.0.0.1", server.port, timeout=30)) as connection:

        def predict(text):
            headers = {"Content-Type": "application/json"}
            connection.request("POST", "/predict", _request(model, text), headers)
            assert json.load(connection.getresponse())["predictions"]

        return statistics.median(seconds(partial(predict, text)) for text in texts)
