"""Scoring on real columns: every kind of row, option and protocol, for four kinds of model.

The table is `harder/bank` of the reference data, with a made-up date and note.
"""

import time
from functools import partial

import numpy as np
import orjson
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from benchmarks.measure import interleaved, print_table, seconds
from benchmarks.serving.load import Request
from tests.support.processes import ROOT

BANK = ROOT.parent / "shared" / "reference" / "harder" / "bank.csv.gz"
AUTO = {"transform": {"auto": True}}
MODELS = {
    "Plain": ("deposit", ["date", "note"], {}),
    "Automatic": ("deposit", ["note"], AUTO),
    "12 classes": ("job", ["note"], AUTO),
    "Text": ("deposit", [], AUTO | {"columns": {"note": {"kind": "text"}}}),
}
"""Each model's target, the columns that it lacks, and its options."""
CSV = {"Content-Type": "text/csv"}
RECORDS, FILE_ROWS = 1_000, 360_000


def bank():
    frame, random = pd.read_csv(BANK), np.random.default_rng(0)
    days = pd.to_timedelta(random.integers(0, 1_000, len(frame)), "D")
    frame["date"] = (pd.Timestamp("2022-01-01") + days).strftime("%Y-%m-%d")
    endings = random.choice(
        ["call back next week", "asked about the rate", "no answer"], len(frame)
    )
    frame["note"] = (
        "A " + frame["marital"] + " customer, reached in " + frame["month"] + ": " + endings
    )
    return frame


class Bank:
    """One model of the table, and the requests that score it."""

    def __init__(self, server, name):
        target, lacking, spec = MODELS[name]
        frame = bank().drop(columns=lacking)
        model = server.upload(frame[:9_000].to_csv(index=False), "logistic", target, **spec)
        self.server, self.id = server, model["id"]
        self.url = f"{server.url}/models/{self.id}"
        self.frame = frame.drop(columns=target)
        self.rows = self.frame[-RECORDS:].to_dict("records")

    def one_row_requests(self):
        row, predict = self.rows[0], partial(self._json, f"{self.url}/predict")
        tensors = [
            {
                "name": name,
                "shape": [1],
                "datatype": "BYTES" if isinstance(cell, str) else "FP64",
                "data": [cell],
            }
            for name, cell in row.items()
        ]
        text = self.frame[-RECORDS:][:1].to_csv(index=False).encode()
        return {
            "Clean": predict(rows=[row]),
            "A blank": predict(rows=[row | {"balance": None}]),
            "An unseen level": predict(rows=[row | {"education": "doctorate"}]),
            "`interval`": predict(rows=[row], interval=0.9),
            "`keep`": predict(rows=[row | {"id": "a7"}], keep=["id"]),
            "`explain`": predict(rows=[row], explain=True),
            "MLflow": self._json(f"{self.url}/invocations", dataframe_records=[row]),
            "Open Inference": Request.of_json(
                f"{self.server.url}/v2/models/{self.id}/infer",
                {"inputs": tensors},
                lambda reply: reply["outputs"][0]["data"],
            ),
            "CSV": Request(f"{self.url}/predict", text, lambda r: r.json()["predictions"], CSV),
        }

    def _json(self, url, **document):
        return Request.of_json(url, document, lambda reply: reply["predictions"])

    def records_over_orjson(self, flags):
        """The time of one request after another, over the time to parse its body."""
        request = self._json(f"{self.url}/predict", rows=self.rows)

        def parse():
            """As wrk times the server: the mean over some seconds."""
            count, start = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - start) < flags.seconds:
                orjson.loads(request.body)
                count += 1
            return elapsed / count

        request.answer()  # A heavy one starts a helper.
        ours = {"ours": lambda: 1 / request.load(flags.seconds, 1).requests_a_second}
        times = interleaved(ours | {"peer": parse}, flags.rounds)
        return times["ours"], times["peer"]

    def file_over_arrow(self, flags):
        text = self.frame.to_csv(index=False).encode()
        header, _, lines = text.partition(b"\n")
        content = header + b"\n" + lines * (FILE_ROWS // len(self.frame))

        def score():
            headers = CSV | {"Accept": "text/csv"}
            reply = self.server.client.post(f"{self.url}/predict", content=content, headers=headers)
            assert reply.content.count(b"\n") == content.count(b"\n"), reply.text[:500]

        def read():
            pyarrow.csv.read_csv(pa.BufferReader(content), pa.csv.ReadOptions(use_threads=False))

        score()
        contenders = {"ours": partial(seconds, score), "peer": partial(seconds, read)}
        times = interleaved(contenders, flags.rounds)
        return times["ours"], times["peer"]


def report_real_columns(server, peer, flags):
    """`peer` is MLServer's best case, one row of 20 numbers."""
    models = {name: Bank(server, name) for name in flags.models}
    requests = {
        (case, name): request
        for name, model in models.items()
        for case, request in model.one_row_requests().items()
    }
    for (case, name), request in requests.items():
        if case not in ("A blank", "An unseen level"):
            assert request.answer() == requests["Clean", name].answer(), (case, name)

    def rate(request):
        return request.load(flags.seconds, flags.connections).requests_a_second

    rows, ratios, peer_rates = [], {}, []
    for name in models:
        own = {
            case: partial(rate, each) for (case, model), each in requests.items() if model == name
        }
        rates = interleaved(own | {peer.url: partial(rate, peer)}, flags.rounds)
        peer_rates.append(rates.pop(peer.url))
        for case, found in rates.items():
            ratios.setdefault(case, []).append(f"{found / peer_rates[-1]:.1f}× ({found:,.0f})")
    rows = [[case, *cells] for case, cells in ratios.items()]
    rows.append(["MLServer, requests a second", *(f"{own:,.0f}" for own in peer_rates)])
    print_table(["One row, over MLServer's rate", *models], rows)

    batches = {
        f"{RECORDS:,} records, over `orjson.loads`": Bank.records_over_orjson,
        f"{FILE_ROWS:,} rows of CSV in and out, over Arrow's `read_csv`": Bank.file_over_arrow,
    }
    rows = []
    for case, measure in batches.items():
        times = [measure(model, flags) for model in models.values()]
        rows.append([case, *(f"{ours / peer:.1f} ({1e3 * ours:,.1f} ms)" for ours, peer in times)])
    print_table(["Times as long", *models], rows)
