import copy
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

from app.http.examples import EXPORT, TRAINING, TRAINING_CSV
from tests.support.server import body

QUEUE_LIMIT = 5
BODY_BYTES, UPLOAD_BYTES = 10_000, 50_000
FULL, SPARE = "full-key-4f1c", "spare-key-90ab"
PREDICT, METRICS = "predict-key-77de", "metrics-key-c2e5"
FORM = {"algorithm": "logistic", "target": "churn"}
ENDLESS = TRAINING | {
    "options": {"solver": "gd", "learning_rate": 1e-9, "tolerance": 0, "max_iterations": 10**7}
}


def queue(server, request=TRAINING, **options):
    return body(server.client.post("/models", json=request, **options), 202)


def post_file(server, path, content=TRAINING_CSV, filename="churn.csv", **options):
    return server.client.post(path, files={"file": (filename, content)}, **options)


def add_dataset(server, content=TRAINING_CSV, **options):
    return body(post_file(server, "/datasets", content, **options), 201)


def on_dataset(dataset):
    return FORM | {"dataset_id": dataset["id"]}


def export(intercept=5):
    """A model of price = intercept + 10 × rooms."""
    document = copy.deepcopy(EXPORT)
    document["predictor"]["intercepts"] = [intercept]
    document["summary"]["terms"][0]["estimate"] = intercept
    return document


def imported(server, intercept=5):
    """The ID of a ready model, made with no trainer."""
    return body(server.client.post("/models/import", json=export(intercept)), 201)["id"]


def at_once(*calls):
    barrier = Barrier(len(calls))

    def run(call):
        barrier.wait()
        return call()

    with ThreadPoolExecutor(len(calls)) as threads:
        return list(threads.map(run, calls))


def stored_files(server):
    return sorted(path.stem for path in server.data_dir.glob("datasets/*.parquet"))


def scratch_files(server):
    return [path for path in server.data_dir.glob("scratch/**/*") if path.is_file()]
