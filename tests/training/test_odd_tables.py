"""Any table and spec give either a model that survives storing, or a DataError."""

import random
from collections import Counter

import numpy as np
import pytest

from models_core import DataError, Model
from tests.training.support import fitted

NUMBERS = [
    [0, 1],
    [0, 0, 0, 0, 0, 0, 1, None],
    [1e-300, -1e-170, 0.0, -0.0, 1e-9, 1e40, 1e149],
    [1e-300, 3e-300],
    [at / 7 for at in range(-20, 20)],
]
TEXTS = [["a", "A", "b", "c", "", "(other)"], [True, False, "true", 1, 2.5], ["a"] * 20 + ["b"]]
WEIGHTS = [[1], [0, 1, 2], [1e-30, 1, 1e30], [1e-49, 1e-45], [1, 1e49]]
TRANSFORMS = [
    {},
    {"standardize": False},
    {"degree": 3},
    {"pca": 1},
    {"pca": 0.9, "degree": 2, "standardize": False},
    {"kernel": {"type": "rbf", "components": 5}},
    {"kernel": {"type": "polynomial"}, "standardize": False},
]
OPTIONS = [
    ("linear", {}),
    ("linear", {"intercept": False}),
    ("linear", {"l1": "auto"}),
    ("logistic", {}),
    ("logistic", {"l2": "auto", "class_weight": "balanced"}),
    ("logistic", {"firth": True, "multiclass": "ovr"}),
    ("lda", {}),
    ("perceptron", {"max_iterations": 5}),
    ("perceptron", {"max_iterations": 5, "calibrate": True}),
]


def odd_training(seed):
    source = random.Random(seed)
    choose, rows = source.choice, source.choice([2, 5, 21, 34])
    algorithm, options = choose(OPTIONS)
    targets = NUMBERS if algorithm == "linear" else NUMBERS[:2] + TEXTS
    kinds = {"a": NUMBERS + TEXTS, "b": NUMBERS + TEXTS, "w": WEIGHTS, "y": targets}
    columns = {name: source.choices(choose(cells), k=rows) for name, cells in kinds.items()}
    fields = {
        "weight": "w",
        "options": options,
        "transform": choose(TRANSFORMS),
        "validation": {"test_fraction": choose([0, 0.2, 0.99]), "folds": 2},
        "selection": choose([None, None, {"method": "leave_one_out"}]),
    }
    return columns, algorithm, fields


@pytest.mark.filterwarnings("error")
def test_a_model_or_a_clear_error():
    outcomes = Counter()
    for columns, algorithm, fields in map(odd_training, range(80)):
        try:
            model = fitted(columns, algorithm, **fields)
        except DataError as error:
            outcomes[error.code] += 1
        else:
            assert Model.from_json(model.model_dump_json()) == model
            outcomes["model"] += 1
    assert outcomes["model"] > 25, outcomes


def test_a_perceptron_keeps_going_while_a_thin_margin_is_in_reach():
    columns = {"x": np.arange(1.0, 301), "y": np.arange(300) // 299}
    fields = {"transform": {"standardize": False}, "validation": {"test_fraction": 0}}
    report = fitted(columns, "perceptron", **fields).convergence
    assert report.converged
    assert report.iterations > 1_000
    bounded = fitted(columns, "perceptron", options={"max_iterations": 1_000}, **fields)
    assert bounded.convergence.iterations == 1_000
