"""A large file is read while it arrives, with the results of one that is read afterwards."""

import hashlib
import json
import threading

import pytest

from app.settings import Settings
from app.tables.options import ReadOptions
from app.tables.readers import text
from app.tables.readers.limits import LARGE_BYTES
from app.tables.store.ingest import ingest_file
from tests.support.processes import wait_until
from tests.support.server import body, problem

ROWS = LARGE_BYTES // 1000 * 5 // 4
FORM = {"Content-Type": "multipart/form-data; boundary=edge"}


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

    return server.client.post(path, content=chunks(), headers=FORM)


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
