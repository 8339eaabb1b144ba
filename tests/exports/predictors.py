"""Predictors built by hand, and the scorer's own answers for them."""

import numpy as np

from models_core.columns.category import CategoryInput
from models_core.columns.number import NumberInput
from models_core.predictor import Predictor
from models_core.scoring.scorer import Scorer
from models_core.table import Coded, Table

SLOPED = {"intercepts": [0], "coefficients": [[1]]}


def number(name="x"):
    return NumberInput(name=name, mean=0.25, minimum=-1, maximum=1)


def category(*levels, name="c", pooled=()):
    shares = np.arange(1, len(levels) + 1) / sum(range(len(levels) + 1))
    return CategoryInput(name=name, levels=levels, shares=shares.tolist(), pooled=pooled)


def predictor(*inputs, classes=None, link="identity", products=(), **fields):
    """With seeded coefficients, unless they are given."""
    terms = [[at] for at in range(sum(column.width for column in inputs))] + list(products)
    scores = len(classes) if classes and len(classes) > 2 else 1
    width = len(fields["kernel"].landmarks) if "kernel" in fields else len(terms)
    draw = np.random.default_rng(0).normal
    defaults = {
        "intercepts": draw(size=scores).tolist(),
        "coefficients": draw(size=(scores, width)).tolist(),
        "threshold": 0.5 if link == "logistic" and scores == 1 else None,
    }
    names = [column.name for column in inputs]
    return Predictor(
        inputs=inputs, array_columns=names, terms=terms, classes=classes, link=link,
        **defaults | fields,
    )  # fmt: skip


def records(**columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def served(model, rows):
    cells = {name: [row[name] for row in rows] for name in model.features}
    coded = {c.name: Coded.from_values(cells[c.name]) for c in model.inputs if c.kind == "category"}
    numbers = np.array([cells[name] for name in cells if name not in coded], dtype=float)
    table, scorer = Table(tuple(cells), numbers.reshape(-1, len(rows)).T, coded), Scorer(model)
    return scorer.predict(table), scorer.probability(table) if model.has_probabilities else None
