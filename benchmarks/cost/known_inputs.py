"""Small requests that would stall a server or fill its memory, if it had no limits.

Each sender takes an `httpx.Client`, and returns the reply's status or what else happened.
"""

import gzip
import io
import json
import socket
from copy import deepcopy

import httpx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from app.http.examples import EXPORT, SCORING_ROWS
from benchmarks.cost.workbooks import rows_xml, workbook

ENDLESS_BYTES = 64_000_000
"""How much of an endless head is sent, if the server never stops it."""
PATIENCE_SECONDS = 1
WORKBOOKS_AT_ONCE = 8


def costly_senders(model):
    """Pairs of a name and a sender."""
    predict = f"/models/{model}/predict"
    many_keys = {f"k{at}": 1 for at in range(90_000)}
    long_keep = gzip.compress(_json({"rows": SCORING_ROWS, "keep": [1] * 1_500_000}))
    far_cells, _ = workbook(rows_xml([["x", "y"], [1, 2]]) + '<row><c r="XFD1"/></row>' * 10**6)
    long_list = pa.ListArray.from_arrays([0, 30_000_000], np.zeros(30_000_000, np.int8))
    long_text = pa.DictionaryArray.from_arrays(np.zeros(3000, np.int32), ["long text " * 10_000])
    long_name = f"{'n' * 100_000},y\n" + "".join(f"level {n % 300},{n}\n" for n in range(3000))
    training = {"algorithm": "linear", "target": "y"}
    return [
        (
            "90,000 top-level keys",
            _post(predict, content=_json({"rows": SCORING_ROWS} | many_keys)),
        ),
        ("An endless header, with no key", _endless(b"GET / HTTP/1.1\r\nX-Long: ", b"a")),
        ("Endless headers, with no key", _endless(b"GET / HTTP/1.1\r\n", b"X-More: a\r\n")),
        ("An endless URL, with no key", _endless(b"GET /", b"a")),
        (
            "A `keep` of 3 MB, in gzip",
            _post(predict, content=long_keep, headers={"Content-Encoding": "gzip"}),
        ),
        *[("A million rows with a cell at XFD", _upload_and_hang_up(far_cells))]
        * WORKBOOKS_AT_ONCE,
        ("Parquet with a list of 30M items", _post("/datasets", files=_parquet(long_list))),
        ("Parquet with 100 kB in 3,000 rows", _post("/datasets", files=_parquet(long_text))),
        (
            "A column name of 100,000 characters",
            _post("/models/upload", data=training, files={"file": long_name}),
        ),
        *((name, _post("/models/import", json=export)) for name, export in _odd_exports().items()),
    ]


def _json(document):
    return json.dumps(document, separators=(",", ":")).encode()


def _parquet(column):
    file = io.BytesIO()
    table = pa.table({"x": column, "y": np.ones(len(column))})
    pq.write_table(table, file, compression="zstd", store_schema=False)
    return {"file": file.getvalue()}


def _odd_exports():
    def changed(part, **fields):
        export = deepcopy(EXPORT)
        export[part] |= fields
        return export

    kernel = {"type": "rbf", "gamma": 1, "degree": 1, "center": [], "scale": [], "landmarks": [[]]}
    return {
        "An import with 2,000 equal terms": changed(
            "predictor", terms=[[0]] * 2000, coefficients=[[1] * 2000]
        ),
        "An import whose target is a feature": changed("spec", target="rooms"),
        "An import whose weight is a feature": changed("spec", weight="rooms"),
        "An import of a kernel with no terms": changed("predictor", terms=[], kernel=kernel),
    }


def _post(path, **request):
    return lambda client: client.post(path, **request).status_code


def _upload_and_hang_up(content):
    def send(client):
        try:
            reply = client.post("/datasets", files={"file": content}, timeout=PATIENCE_SECONDS)
        except httpx.TimeoutException:
            return "hung up"
        return reply.status_code

    return send


def _endless(start, repeated):
    piece = repeated * (65_536 // len(repeated))

    def send(client):
        address = client.base_url.host, client.base_url.port
        with socket.create_connection(address, timeout=10) as connection:
            try:
                connection.sendall(start)
                for _ in range(ENDLESS_BYTES // len(piece)):
                    connection.sendall(piece)
            except (ConnectionError, TimeoutError):
                pass
            try:
                status_line = connection.recv(100).split()
            except (ConnectionError, TimeoutError):
                status_line = []
        return int(status_line[1]) if status_line else "no reply"

    return send
