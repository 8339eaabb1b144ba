from functools import partial

import numpy as np
import pandas as pd
import pytest

from models_core import DataError, Spec, Table, train
from models_core.blocks import LocalBlocks


def spec_of(algorithm, target="y", **fields):
    return Spec.model_validate({"algorithm": algorithm, "target": target, **fields})


def fitted(columns, algorithm, /, target="y", **fields):
    return train(Table.from_columns(columns), spec_of(algorithm, target, **fields))


def few_passes(algorithm):
    """On classes that overlap, a perceptron would spend its whole budget."""
    return {"options": {"max_iterations": 20}} if algorithm == "perceptron" else {}


def refusal(columns, algorithm, /, **fields):
    with pytest.raises(DataError) as caught:
        fitted(columns, algorithm, **fields)
    return caught.value


def named(matrix, **more):
    return {f"x{at + 1}": column for at, column in enumerate(matrix.T)} | more


def predict(model, **columns):
    return model.scorer().predict(Table.from_columns(columns))


def coefficients(model, score=0):
    return model.predictor.parameters()[score].coefficients


def warned(model):
    return {notice.code: notice.columns for notice in model.warnings}


def read_columns(path, **options):
    frame = pd.read_csv(path, **options)
    return {
        name: column.to_numpy() if column.dtype.kind in "if" else column.tolist()
        for name, column in frame.items()
    }


def in_blocks(columns, size):
    """Each block is typed alone, so it has levels of its own, as one read from a file has."""

    def load(start):
        table = Table.from_columns({name: c[start : start + size] for name, c in columns.items()})
        return Table(table.names, table.numbers, table.coded, start)

    rows = len(next(iter(columns.values())))
    return LocalBlocks([partial(load, start) for start in range(0, rows, size)])


def customers(rows, seed=0, classes=0):
    """Numbers, blanks, categories and weights, with a target that depends on them all."""
    random = np.random.default_rng(seed)
    age, spend = random.normal(40, 10, rows), random.lognormal(3, 0.5, rows)
    plan = random.choice(["basic", "plus", "pro", ""], rows, p=[0.4, 0.3, 0.2, 0.1])
    score = (age - 40) / 10 - (spend - 22) / 15 + (plan == "pro") + random.logistic(size=rows)
    spend[random.random(rows) < 0.05] = np.nan
    cuts = np.quantile(score, np.arange(1, classes) / max(classes, 1))
    target = [f"c{at}" for at in np.searchsorted(cuts, score)] if classes else score
    weight = random.choice([0, 0.5, 1, 3], rows)
    return {"age": age, "plan": plan.tolist(), "w": weight, "spend": spend, "y": target}


def flatten(value, path=""):
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {k: v for key, item in items for k, v in flatten(item, f"{path}/{key}").items()}
    return {path: value}


def assert_same_model(actual, expected, tolerance=1e-7):
    actual, expected = (
        flatten(model.model_dump(exclude={"convergence"})) for model in (actual, expected)
    )
    assert actual == {
        path: pytest.approx(value, rel=tolerance, abs=tolerance) if type(value) is float else value
        for path, value in expected.items()
    }
