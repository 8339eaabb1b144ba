"""A written-out joint term scores as its formula says, everywhere, and a bad one is refused."""

import copy
import math

import numpy as np
import pytest
from pydantic import ValidationError

from app.export.onnx_model import to_onnx
from app.export.sql import to_sql
from models_core import DataError, Table
from models_core.predictor import Predictor
from models_core.scoring.explain import Explainer
from models_core.scoring.scorer import Scorer
from tests.exports.engines import score_onnx

LINE = {"knots": [0, 1], "shares": [0.5, 0.5]}
BLANKS = {"knots": [0, 1], "has_blank": True, "shares": [0.4, 0.4, 0.2]}
RANGE = {"mean": 0.5, "minimum": 0, "maximum": 1}
MODEL = {
    "inputs": [
        {"kind": "number", "name": "a", **RANGE},
        {"kind": "curve", "name": "b", "axes": [BLANKS], **RANGE},
        {"kind": "category", "name": "(joint)", "levels": ["x", "y"], "shares": [0.75, 0.25]},
    ],
    "array_columns": ["a", "b", "(joint)"],
    "terms": [[0]],
    "intercepts": [1],
    "coefficients": [[2]],
    "link": "identity",
    "joint": {
        "intercepts": [-0.5],
        "placements": [
            {"column": "a", "axis": LINE, "values": [[0, 0], [3, 0]]},
            {
                "column": "(joint)",
                "axis": {"groups": [0, 1], "shares": [0.75, 0.25]},
                "values": [[0, 0], [0, 4]],
            },
        ],
        "landmarks": [[0.5, 0.5], [2, 3]],
        "weights": [[1.5, -2]],
        "rules": [
            {
                "conditions": [
                    {"column": "a", "test": ">=", "value": 0.4},
                    {"column": "b", "test": "<", "value": 0.3, "or_blank": True},
                    {"column": "(joint)", "test": "!=", "value": 0},
                ],
                "values": [10],
                "share": 0.1,
            },
            {
                "conditions": [{"column": "b", "test": "=", "value": None}],
                "values": [100],
                "share": 0.2,
            },
        ],
    },
}
ROWS = [
    {"a": a, "b": b, "(joint)": level}
    for a in (0.0, 0.4, 1.5, None)
    for b in (0.1, 0.3, None)
    for level in ("x", "y", "unseen")
]


def by_the_formula(row):
    a, b, level = 0.5 if row["a"] is None else row["a"], row["b"], row["(joint)"]
    point = 3 * min(a, 1), {"x": 0, "y": 4, "unseen": 1}[level]
    near, far = math.dist(point, (0.5, 0.5)), math.dist(point, (2, 3))
    smooth = 1.5 * (1 + near) * math.exp(-near) - 2 * (1 + far) * math.exp(-far)
    sharp = 10 * (a >= 0.4 and (b is None or b < 0.3) and level != "x") + 100 * (b is None)
    return 1 + 2 * a, -0.5 + smooth + sharp


def table_of(rows):
    return Table.from_columns({name: [row[name] for row in rows] for name in rows[0]})


def test_scores_explanations_and_onnx_follow_the_formula():
    predictor = Predictor.model_validate(MODEL)
    scorer, expected = Scorer(predictor), np.array([*map(by_the_formula, ROWS)])
    np.testing.assert_allclose(scorer.predict(table_of(ROWS)), expected.sum(axis=1), rtol=1e-13)

    explained = Explainer(scorer).explain_values(scorer.values(table_of(ROWS)))
    assert predictor.contributors == ["a", "b", "(joint)", "(joint)'"]
    np.testing.assert_allclose(explained.contributions[:, 0, -1], expected[:, 1], rtol=1e-13)
    total = explained.baselines + explained.contributions.sum(axis=2)
    np.testing.assert_allclose(total, explained.scores, rtol=1e-13)

    exported = score_onnx(to_onnx(predictor), ROWS)
    np.testing.assert_allclose(exported[0], expected.sum(axis=1), rtol=1e-12)


def test_sql_refuses_by_name():
    with pytest.raises(DataError, match=r"`transform\.joint`"):
        to_sql(Predictor.model_validate(MODEL), "data", [])


def test_the_cost_of_a_row_counts_the_landmarks():
    large = copy.deepcopy(MODEL)
    large["joint"] |= {"landmarks": [[0, 1]] * 1_000, "weights": [[1] * 1_000]}
    small, large = (Scorer(Predictor.model_validate(own)).products_a_row for own in (MODEL, large))
    assert large > small + 2_000


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("joint.intercepts", [0, 0]),
        ("joint.weights", [[1]]),
        ("joint.weights.0.0", math.inf),
        ("joint.landmarks.1", [2]),
        ("joint.landmarks.1.0", 1e200),
        ("joint.landmarks", []),
        ("joint.placements", []),
        ("joint.placements.0.column", "absent"),
        ("joint.placements.0.column", "(joint)"),
        ("joint.placements.0.values", [[0, 0]]),
        ("joint.placements.0.axis", LINE | {"part": "hour"}),
        ("joint.placements.1.axis.groups", [0]),
        ("joint.rules.0.values", []),
        ("joint.rules.0.conditions", []),
        ("joint.rules.0.conditions.0.value", None),
        ("joint.rules.0.conditions.0.part", "hour"),
        ("joint.rules.0.conditions.2.value", 2),
        ("joint.rules.0.conditions.2.value", 0.5),
        ("joint.rules.0.conditions.2.test", "<"),
        ("joint", {"intercepts": [0]}),
        ("inputs.1.monotone", "increasing"),
    ],
)
def test_a_term_that_does_not_fit_its_model_is_refused(path, value):
    model = parent = copy.deepcopy(MODEL)
    *steps, last = (int(step) if step.isdigit() else step for step in path.split("."))
    for step in steps:
        parent = parent[step]
    parent[last] = value
    with pytest.raises(ValidationError, match="joint"):
        Predictor.model_validate(model)
