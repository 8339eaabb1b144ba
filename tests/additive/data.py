"""Made-up tables whose true effects are known."""

import numpy as np

from models_core import Table
from tests.training.support import fitted

AUTO = {"transform": {"auto": True}}
NO_TEST = {"validation": {"test_fraction": 0}}


def auto(table, algorithm="linear", **fields):
    return fitted(table, algorithm, **AUTO | NO_TEST | fields)


def scores(model, table):
    return model.scorer().scores(Table.from_columns(table))


def predictions(model, table):
    return np.array(model.scorer().predict(Table.from_columns(table)))


def rmse(first, second):
    return float(np.sqrt(np.mean((first - second) ** 2)))


def shop(rows, seed=0):
    """The columns, and their true score: a curve, blanks, levels, a pair and a weekly cycle."""
    random = np.random.default_rng(seed)
    heat, price = random.uniform(-3, 3, rows), random.uniform(0, 2, rows)
    town = random.choice(["Ayr", "Bath", "Cork"], rows)
    days = np.datetime64("2021-01-01") + random.integers(0, 900, rows)
    is_blank = random.random(rows) < 0.1
    is_weekend = ~np.is_busday(days)
    score = (
        np.where(is_blank, 2, np.sin(2 * heat)) + (town == "Cork") * (price - 1) * 2 + is_weekend
    )
    table = {
        "heat": np.where(is_blank, np.nan, heat),
        "price": price,
        "town": town.tolist(),
        "day": days.astype(str).tolist(),
        "noise": random.normal(size=rows),
    }
    return table, score


def labelled(table, score, kind, seed=1):
    """With a target `y` that is a number, an amount, a count, or one of two or three classes."""
    random = np.random.default_rng(seed)
    noisy = score + random.logistic(size=len(score)) / 2
    targets = {
        "number": score + random.normal(0, 0.3, len(score)),
        "amount": np.exp(score) * random.gamma(30, 1 / 30, len(score)),
        "count": random.poisson(np.exp(score)),
        "two": np.where(noisy > 0.5, "yes", "no").tolist(),
        "three": np.array(["a", "b", "c"])[np.searchsorted([0, 1], noisy)].tolist(),
    }
    return table | {"y": targets[kind]}


def records(table):
    columns = [
        [None if cell != cell else cell for cell in np.array(c).tolist()] for c in table.values()
    ]
    return [dict(zip(table, row, strict=True)) for row in zip(*columns, strict=True)]
