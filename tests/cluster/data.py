"""A table with categories, blanks and weights, and a comparison of the models trained on it."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.server import body

FEATURES = ["age", "spend", "noise", "plan"]


def columns(rows):
    random = np.random.default_rng(8)
    age, spend, noise = random.normal([[40], [1e4], [0]], [[10], [3e3], [1]], (3, rows))
    plan = random.integers(0, 4, rows)
    # A level that only the last block holds.
    plan[-40:] = 4
    score = (age - 40) / 10 - (spend - 1e4) / 4e3 + np.array([0, 0.8, -0.5, 0.2, 0.4])[plan]
    noisy = score + random.logistic(size=rows)
    return {
        "age": np.where(random.random(rows) < 0.05, np.nan, age),
        "spend": spend,
        "noise": noise,
        "plan": np.array(["basic", "pro", "team", None, "trial"])[plan],
        "importance": random.choice([0, 0.5, 1, 3], rows),
        "amount": np.where(random.random(rows) < 0.01, np.nan, 100 + 5 * noisy),
        "churn": np.where(noisy > 0, "yes", "no"),
        "tier": np.array(["low", "middle", "high"])[np.digitize(noisy, [-1, 1])],
    }


def upload(server, table):
    """The new dataset's ID."""
    file = io.BytesIO()
    pq.write_table(pa.table({k: pa.array(v, from_pandas=True) for k, v in table.items()}), file)
    reply = server.client.post("/datasets", files={"file": ("data.parquet", file.getvalue())})
    return body(reply, 201)["id"]


def request(algorithm="logistic", target="churn", **more):
    fields = {"algorithm": algorithm, "target": target, "features": FEATURES}
    return fields | {"weight": "importance"} | more


def leaves(value, path=""):
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return {path: value}
    return {k: v for key, item in value.items() for k, v in leaves(item, f"{path}/{key}").items()}


def assert_same_model(model, reference):
    parts = ("features", "classes", "parameters", "metrics", "warnings")
    found, wanted = (leaves({part: each[part] for part in parts}) for each in (model, reference))
    assert found == {
        path: pytest.approx(value, rel=1e-6, abs=1e-12) if isinstance(value, float) else value
        for path, value in wanted.items()
    }
