"""One scikit-learn pipeline with categories, imported here and served as it is by MLServer.

    python -m benchmarks.imported

Needs wrk. The first run installs MLServer under .peers/.
"""

import argparse
import signal
import tempfile
from contextlib import contextmanager
from functools import partial

import joblib
import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.measure import hardware, interleaved, print_table
from benchmarks.serving.load import Request
from benchmarks.serving.peers import COMMON, QUIET, MLServer
from linserve import Client
from tests.jobs.harness import events
from tests.support.peers import peer_python
from tests.support.processes import Process, environment
from tests.support.server import Server

NUMBERS = [f"number{n}" for n in range(1, 9)]
LEVELS = {"plan": 3, "channel": 4, "device": 5, "month": 12, "region": 20, "job": 40}
BATCH = 100
TARGET, AIM = 15, 40


def customers(rows, seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(50, 10, (rows, len(NUMBERS))).round(2), columns=NUMBERS)
    scores = (frame - 50) @ np.linspace(-0.1, 0.1, len(NUMBERS)) + random.logistic(size=rows)
    for name, count in LEVELS.items():
        codes = random.integers(count, size=rows)
        frame[name], scores = [f"{name} {code}" for code in codes], scores + np.sin(codes)
    return frame, (scores > 0).astype(int)


def fitted_pipeline(frame, target):
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), NUMBERS),
        # Dense output is the faster on few rows.
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), list(LEVELS)),
    )
    return make_pipeline(columns, LogisticRegression(max_iter=1_000)).fit(frame, target)


def infer(url, frame):
    """The same body goes to both servers: a tensor for each column."""
    tensors = [
        {"name": name, "shape": [len(frame)], "datatype": "FP64", "data": cells.tolist()}
        | ({"datatype": "BYTES", "parameters": {"content_type": "str"}} if name in LEVELS else {})
        for name, cells in frame.items()
    ]
    document = {
        "parameters": {"content_type": "pd"},
        "inputs": tensors,
        "outputs": [{"name": "predict_proba"}],
    }
    return Request.of_json(f"{url}/infer", document, lambda reply: reply["outputs"][0]["data"])


@contextmanager
def mlserver(folder, pipeline, row):
    """Gives the model's URL. The peer's environment has the same release of scikit-learn."""
    peer = MLServer(folder)
    python = peer_python("serving-mlserver", *peer.requirements, *COMMON)
    peer.folder.mkdir()
    joblib.dump(pipeline, peer.folder / "model.joblib")
    program, *arguments = peer.command()
    command, url = [python.with_name(program), *arguments], f"{peer.url}/v2/models/model"
    with Process(command, peer.folder / "log", cwd=peer.folder, env=environment() | QUIET) as own:
        own.wait_until(infer(url, row).is_answered)
        yield url


def cases(server, model, peer, rows):
    """For each case: the rows, our request and MLServer's."""
    one, ours = rows[:1], f"{server.url}/v2/models/{model.id}"
    unseen = one.assign(job="a new job")

    def records(frame, **options):
        document = {"rows": frame.to_dict("records"), **options}
        url = f"{server.url}/models/{model.id}/probability"
        return Request.of_json(url, document, lambda reply: reply["probabilities"])

    found = {
        "One row, the same Open Inference request": (one, infer(ours, one)),
        "One row, as a record": (one, records(one)),
        "One row with an unseen level": (unseen, records(unseen)),
        "One row, explained": (one, records(one, explain=True)),
        f"{BATCH} rows, the same Open Inference request": (rows, infer(ours, rows)),
    }
    return {case: (frame, own, infer(peer, frame)) for case, (frame, own) in found.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=3, help="of each load")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--connections", type=int, default=16)
    flags = parser.parse_args()
    # The servers are in process groups of their own, and stop only if this one unwinds.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    (frame, target), (rows, _) = customers(5_000, seed=0), customers(BATCH, seed=1)
    pipeline = fitted_pipeline(frame, target)

    def rate(request):
        return request.load(flags.seconds, flags.connections).requests_a_second

    with (
        tempfile.TemporaryDirectory() as folder,
        mlserver(folder, pipeline, rows[:1]) as peer,
        Server(folder) as server,
        Client(server.url) as client,
    ):
        # With data the model has a drift reference, so the monitor runs too.
        model = client.import_model(pipeline, data=frame, target=target)
        server.process.wait_until(lambda: events(server.process, "fitter_warm"))
        print(f"{hardware()}; {flags.rounds} rounds of {flags.seconds} s\n")
        table = []
        for case, (sent, *requests) in cases(server, model, peer, rows).items():
            for request in requests:
                expected = pipeline.predict_proba(sent).ravel()
                np.testing.assert_allclose(np.ravel(request.answer()), expected, atol=1e-9)
            loads = {side: partial(rate, request) for side, request in enumerate(requests)}
            ours, theirs = interleaved(loads, flags.rounds).values()
            table.append([case, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.1f}×"])
    ratio = f"Ratio (target {TARGET}, aim {AIM})"
    print_table(["Requests a second", "linserve", "MLServer", ratio], table)


if __name__ == "__main__":
    main()
