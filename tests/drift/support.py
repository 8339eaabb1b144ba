import numpy as np

from models_core.drift.comparing import compare_rows
from models_core.drift.counting import RowCounter
from models_core.table import Table
from tests.scoring.models import REQUESTS, customers
from tests.support.server import body

FEATURES = ("plan", "months", "spend")
FRESH = [{name: row[name] for name in FEATURES} for row in customers(240, seed=6)]
IN_YEARS = [row | {"months": row["months"] / 12} for row in FRESH]


def drift_of(model, columns):
    counter = RowCounter(model.scorer(), model.drift_reference())
    return compare_rows(counter, Table.from_columns(columns))


def by_name(drift):
    return {column.name: column for column in drift.columns}


def drifted(drift):
    """The columns that drifted, in order, from a record or a reply."""
    columns = drift["columns"] if isinstance(drift, dict) else map(dict, drift.columns)
    return [column["name"] for column in columns if column["drifted"]]


def normal_columns(random, rows, count):
    matrix = random.normal(size=(count, rows))
    target = matrix[:3].sum(axis=0) + random.logistic(size=rows)
    return {f"x{at}": column for at, column in enumerate(matrix)} | {"y": target}


def as_classes(columns):
    return columns | {"y": np.where(columns["y"] > 0, "yes", "no").tolist()}


def unused_model(server, kind="binary"):
    """The ID of a model that has scored nothing."""
    return server.train(**REQUESTS[kind])["id"]


def post_drift(server, model_id, **request):
    return server.client.post(f"/models/{model_id}/drift", **request)


def monitor(server, model_id, **query):
    return body(server.client.get(f"/models/{model_id}/monitor", params=query))
