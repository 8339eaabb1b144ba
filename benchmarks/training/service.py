"""Training through a real server: from a stored dataset, and from a small inline table."""

import tempfile
import time
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.measure import MB, interleaved, peak_memory, print_table, seconds
from benchmarks.training.problems import L2, numeric
from tests.jobs.harness import events
from tests.support.server import Server, body

ALGORITHMS = ("logistic", "linear", "lda")
# Long enough for the trainer to think itself idle, and begin to compile.
PAUSE_SECONDS = 1.5
# Loose enough to flatter the peer: the solver rows find that it needs less for 1e-8.
PEER_TOLERANCE = 1e-4


def measure(rows, rounds):
    problem = numeric("logistic", rows, 50)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "data.parquet"
        columns = {f"x{n + 1}": column for n, column in enumerate(problem.X.T)}
        pq.write_table(pa.table(columns | {"y": problem.y}), path, use_dictionary=False)
        # An empty cache, so that the server has everything to compile.
        with Server(folder, env={"NUMBA_CACHE_DIR": folder}) as server:
            _small_jobs(server, rounds)
            with path.open("rb") as file:
                dataset = body(server.client.post("/datasets", files={"file": file}), 201)
            request = {"algorithm": "logistic", "dataset_id": dataset["id"], "target": "y"}
            _memory(server, request, problem.X.nbytes)
            _stored(server, request | {"validation": {"test_fraction": 0}}, path, rounds)


def _small_jobs(server, rounds):
    """The first of each kind, then some while the trainer compiles, and then on a warm server."""
    problem = numeric("logistic", 1_000, 20)
    train = partial(server.train, X=problem.X.tolist(), y=problem.y.tolist())
    jobs = {name: partial(train, algorithm=name) for name in ALGORITHMS}
    jobs["auto"] = partial(train, algorithm="logistic", transform={"auto": True})
    # The perceptron goes last, as it alone loads the compiler.
    jobs["perceptron"] = partial(train, algorithm="perceptron")
    first = {name: seconds(job) for name, job in jobs.items()}
    meanwhile = []
    while not events(server.process, "fitter_warm"):
        time.sleep(PAUSE_SECONDS)
        meanwhile.append(seconds(jobs["logistic"]))
    warm = interleaved({name: partial(seconds, job) for name, job in jobs.items()}, rounds)
    rows = [[name, f"{1000 * first[name]:.0f}", f"{1000 * warm[name]:.0f}"] for name in jobs]
    rows.append(["logistic, the slowest while compiling", f"{1000 * max(meanwhile):.0f}", ""])
    print_table(["1,000 × 20, request to ready", "First after an install, ms", "Warm, ms"], rows)


def _memory(server, request, data_bytes):
    processes = server.process.descendants()
    idle = {process.pid: process.memory_info().rss for process in processes}
    with peak_memory(lambda: processes, interval=0.005) as peaks:
        server.train(**request)
    growth = max(peak - idle[pid] for pid, peak in peaks.items())
    print_table(
        ["A default training", "Numbers, MB", "Peak above idle, MB", "Ratio"],
        [
            [
                "Stored dataset",
                f"{data_bytes / MB:.0f}",
                f"{growth / MB:.0f}",
                f"{growth / data_bytes:.2f}×",
            ]
        ],
    )


def _stored(server, request, path, rounds):
    ours = {
        "l2 = 1": partial(server.train, **request, options={"l2": L2}),
        "No penalty, with standard errors": partial(server.train, **request),
    }
    works = ours | {"peer": partial(_scikit_learn, path)}
    times = interleaved({name: partial(seconds, work) for name, work in works.items()}, rounds)
    peer = times.pop("peer")
    print_table(
        ["Stored dataset to ready model", "linserve, s", "scikit-learn, s", "Ratio"],
        [[name, f"{own:.2f}", f"{peer:.2f}", f"{peer / own:.1f}×"] for name, own in times.items()],
    )


def _scikit_learn(path):
    """Read, fit, and score the training rows with the metrics that a ready model has."""
    X = pq.read_table(path).to_pandas()
    y = X.pop("y")
    model = make_pipeline(StandardScaler(), LogisticRegression(C=1 / L2, tol=PEER_TOLERANCE))
    probabilities = model.fit(X, y).predict_proba(X)[:, 1]
    metrics.confusion_matrix(y, probabilities >= 0.5)
    metrics.log_loss(y, probabilities)
    metrics.roc_auc_score(y, probabilities)
