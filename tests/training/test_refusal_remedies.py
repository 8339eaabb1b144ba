"""Each refusal that names an option is met by doing as it says, which must give a good model."""

import re

import numpy as np
import pytest

from models_core import DataError, Table, train
from models_core.options import Limits
from models_core.scoring.explain import Explainer
from tests.training.support import coefficients, fitted, named, predict, refusal, spec_of

ROWS = 200
RANDOM = np.random.default_rng(0)
A, B, NOISE = RANDOM.normal(size=(3, ROWS))
SCORE = 2 * A - B + NOISE / 2
FEATURES = {"a": A, "b": B, "k": ["p", "q"] * (ROWS // 2)}
TARGETS = {
    "number": SCORE,
    "two": np.where(SCORE > 0, "yes", "no").tolist(),
    "three": np.digitize(SCORE, [-1, 1]),
    "count": RANDOM.poisson(np.exp(2 + (2 * A - B) / 3)) * (A > -2),
}
KEYS = {"g": np.arange(ROWS) // 5, "t": np.arange(ROWS), "one": np.ones(ROWS)}
COSTS = {"false_positive": 1, "false_negative": 2}
RBF = {"type": "rbf"}
BRIEF = {"options.max_iterations": 20}
LEFT_OUT = None


def attempt(fields):
    """Trains on the features and any key that a field names. Fields have dotted names."""
    request = {}
    for path, value in fields.items():
        *parents, name = path.split(".")
        if value is not LEFT_OUT:
            place = request
            for parent in parents:
                place = place.setdefault(parent, {})
            place[name] = value
    keys = {name: column for name, column in KEYS.items() if name in fields.values()}
    table = Table.from_columns(FEATURES | keys | {"y": TARGETS[request.pop("y")]})
    return train(table, spec_of(**request), limits=Limits(terms=150))


LINEAR = {"algorithm": "linear", "y": "number"}
LOGISTIC = {"algorithm": "logistic", "y": "two"}
MULTINOMIAL = {"algorithm": "logistic", "y": "three"}
PERCEPTRON = {"algorithm": "perceptron", "y": "two"} | BRIEF
LDA = {"algorithm": "lda", "y": "two"}
POISSON = {"algorithm": "poisson", "y": "count"}

# Each case is a request, some words of its refusal, and then each change that the refusal advises.
CASES = [
    (LDA | {"options.l2": 1}, "only to .*logistic", {"options.l2": LEFT_OUT}, LOGISTIC),
    (LDA | {"options.intercept": False}, "cannot be false", {"options.intercept": LEFT_OUT}),
    (LOGISTIC | {"options.solver": "exact"}, "Use auto", {"options.solver": "auto"}),
    (POISSON | {"options.solver": "exact"}, "Use auto", {"options.solver": "auto"}),
    (
        LINEAR | {"options.solver": "cg", "options.learning_rate": 0.1},
        "Leave one out",
        {"options.solver": LEFT_OUT},
        {"options.learning_rate": LEFT_OUT},
    ),
    (
        LINEAR | {"options.solver": "exact", "options.tolerance": 1e-6},
        "does not iterate",
        {"options.tolerance": LEFT_OUT},
    ),
    (
        LINEAR | {"options.solver": "cg", "options.l1": 1},
        "Use one of auto, newton, lbfgs, gd",
        *({"options.solver": solver} for solver in ("auto", "newton", "lbfgs", "gd")),
    ),
    (
        LOGISTIC | {"options.solver": "cg", "options.firth": True},
        "Use one of auto, newton",
        {"options.solver": "auto"},
        {"options.solver": "newton"},
    ),
    (
        LOGISTIC | {"options.firth": True, "options.l2": 1},
        "Leave out `l1` and `l2`",
        {"options.l2": LEFT_OUT},
    ),
    (
        LOGISTIC | {"options.firth": True, "options.covariance": "robust"},
        "Leave one out",
        {"options.firth": LEFT_OUT},
        {"options.covariance": LEFT_OUT},
    ),
    (MULTINOMIAL | {"options.firth": True}, "`multiclass` to ovr", {"options.multiclass": "ovr"}),
    (
        PERCEPTRON | {"options.multiclass": "multinomial"},
        "only be ovr",
        {"options.multiclass": "ovr"},
    ),
    (
        PERCEPTRON | {"options.threshold": 0.4},
        "set `options.calibrate`",
        {"options.calibrate": True},
    ),
    (PERCEPTRON | {"options.costs": COSTS}, "set `options.calibrate`", {"options.calibrate": True}),
    (
        PERCEPTRON | {"options.learning_rate": 1e308},
        "smaller `learning_rate`",
        {"options.learning_rate": 1},
    ),
    (
        LOGISTIC | {"options.costs": COSTS, "options.threshold": 0.4},
        "Leave out either",
        {"options.costs": LEFT_OUT},
        {"options.threshold": LEFT_OUT},
    ),
    (
        LOGISTIC | {"options.costs": COSTS, "options.class_weight": "balanced"},
        "Leave out `class_weight`",
        {"options.class_weight": LEFT_OUT},
    ),
    (
        LINEAR | {"options.cluster": "g", "options.covariance": "classical"},
        "Leave out `options.covariance`",
        {"options.covariance": LEFT_OUT},
    ),
    (
        LOGISTIC | {"options.class_weight": {"si": 2}},
        "the classes are 'no', 'yes'",
        {"options.class_weight": {"yes": 2}},
    ),
    (LINEAR | {"options.initial": [0, 0]}, "4 numbers", {"options.initial": [0, 0, 0, 0]}),
    (
        LOGISTIC | {"options.initial": [1e200] * 4},
        "nearer to zero",
        {"options.initial": [0.1] * 4},
    ),
    (
        LINEAR | {"options.initial": [0] * 4, "transform.pca": 3},
        "Leave it out",
        {"options.initial": LEFT_OUT},
    ),
    (
        LINEAR | {"transform.pca": 3, "transform.kernel": RBF, "options.l2": 1},
        "Leave one out",
        {"transform.pca": LEFT_OUT},
        {"transform.kernel": LEFT_OUT},
    ),
    (LINEAR | {"transform.pca": 9}, "at most 3 terms", {"transform.pca": 3}),
    (LINEAR | {"transform.interactions_only": True}, "degree` of 2", {"transform.degree": 2}),
    (
        LINEAR | {"transform.kernel": RBF | {"degree": 2}, "options.l2": 1},
        "Leave it out",
        {"transform.kernel": RBF},
    ),
    (
        LINEAR | {"transform.kernel": RBF | {"components": 151}, "options.l2": 1},
        "Lower it",
        {"transform.kernel": RBF | {"components": 150}},
    ),
    (
        LINEAR | {"transform.kernel": {"type": "polynomial", "gamma": 1e200}},
        "Lower its `gamma`",
        {"transform.kernel": {"type": "polynomial", "gamma": 1}},
    ),
    (LINEAR | {"transform.degree": 15}, "Lower `transform.degree`", {"transform.degree": 2}),
    (
        LINEAR | {"transform.interactions": [["a", "a"]]},
        "use `transform.degree`",
        {"transform.interactions": LEFT_OUT, "transform.degree": 2},
    ),
    (
        LINEAR | {"transform.auto": True, "options.l1": 1},
        "Leave one of them out",
        {"transform.auto": LEFT_OUT},
        {"options.l1": LEFT_OUT},
    ),
    (
        LDA | {"columns.a.kind": "curve"},
        "Use the algorithm logistic, or give the column another kind",
        LOGISTIC,
        {"columns.a.kind": "number"},
    ),
    (LINEAR | {"y": "two"}, "use the algorithm logistic", LOGISTIC),
    (LOGISTIC | {"y": "number"}, "use the algorithm linear", LINEAR),
    (POISSON | {"y": "number"}, "use the algorithm linear", LINEAR),
    (POISSON | {"algorithm": "gamma"}, "use the algorithm tweedie", {"algorithm": "tweedie"}),
    (POISSON | {"algorithm": "linear", "exposure": "one"}, "only to .*poisson", POISSON),
    (LINEAR | {"target": "yy"}, "Did you mean|the columns are", {"target": "y"}),
    (LINEAR | {"features": ["a", "b", "y"]}, "one role", {"features": ["a", "b"]}),
    (LINEAR | {"exclude": ["a", "b", "k"]}, "no column to learn from", {"exclude": ["k"]}),
    (LOGISTIC | {"positive": "si"}, "the classes are 'no', 'yes'", {"positive": "no"}),
    (
        LOGISTIC | {"columns.y.reference": "yes"},
        "set `positive`",
        {"columns.y.reference": LEFT_OUT, "positive": "no"},
    ),
    (LINEAR | {"columns.k.reference": "z"}, "are 'p', 'q'", {"columns.k.reference": "q"}),
    (
        LINEAR | {"columns.k.reference": "q", "columns.k.kind": "number"},
        "needs the kind category",
        {"columns.k.kind": "category"},
    ),
    (
        LINEAR | {"validation.time": "t", "validation.random": True},
        "`validation.random`",
        {"validation.time": LEFT_OUT},
        {"validation.random": LEFT_OUT},
    ),
    (
        LINEAR | {"validation.group": "one"},
        "Name another column, or leave it out",
        {"validation.group": "g"},
        {"validation.group": LEFT_OUT},
    ),
]


@pytest.mark.parametrize(
    ("fields", "words", "changes"),
    [pytest.param(fields, words, changes, id=words) for fields, words, *changes in CASES],
)
def test_a_request_mended_as_advised_learns_the_table(fields, words, changes):
    with pytest.raises(DataError, match=words):
        attempt(fields)
    for change in changes:
        scores = attempt(fields | change).metrics.test
        assert (scores.r2 if hasattr(scores, "r2") else scores.auc) > 0.6, change


def test_the_learning_rate_that_is_called_safe_converges():
    columns = {"a": A, "y": 3 * A}
    detail = refusal(columns, "linear", options={"learning_rate": 50}).detail
    safe = float(re.search(r"Use (\S+) or less", detail)[1])
    for options in ({"learning_rate": safe}, {"solver": "gd"}):
        assert coefficients(fitted(columns, "linear", options=options))["a"] == pytest.approx(3)


def test_values_too_large_for_a_degree_fit_at_a_lower_one():
    columns = {"a": A * 1e100, "y": A}
    assert "at degree 2" in refusal(columns, "linear", transform={"degree": 2}).detail
    assert predict(fitted(columns, "linear"), a=[2e100]) == pytest.approx([2])


def test_a_column_of_overlong_levels_can_be_excluded():
    columns = {"a": A, "note": ["x" * 2_000, "y"] * (ROWS // 2), "y": 3 * A}
    assert "`exclude`" in refusal(columns, "linear").detail
    assert coefficients(fitted(columns, "linear", exclude=["note"])) == {"a": pytest.approx(3)}


def test_rows_too_few_for_folds_fit_without_tuning():
    columns = {"a": [1, 2, 3], "y": [2, 4, 6]}
    assert "leave it out" in refusal(columns, "linear", options={"l2": "auto"}).detail
    assert coefficients(fitted(columns, "linear"))["a"] == pytest.approx(2)


def test_an_interval_needs_the_test_rows_that_it_asks_for():
    def interval(coverage, test_fraction):
        columns = {"a": A[:40], "y": A[:40] + NOISE[:40]}
        scorer = fitted(columns, "linear", validation={"test_fraction": test_fraction}).scorer()
        return scorer.intervals(Table.from_columns({"a": [0]}), coverage)[0]

    with pytest.raises(DataError, match=r"at least 9 held-out rows.*`validation\.test_fraction`"):
        interval(0.9, 0.2)
    for low, high in (interval(0.8, 0.2), interval(0.9, 9 / 40)):
        assert -4 < low < 0 < high < 4


def test_a_calibrated_perceptron_has_the_probabilities_that_a_plain_one_refuses():
    columns, far = {"a": A, "y": A + NOISE / 2 > 0}, Table.from_columns({"a": [-3, 3]})
    with pytest.raises(DataError, match='"calibrate": true'):
        fitted(columns, "perceptron", options={"max_iterations": 20}).scorer().probability(far)
    model = fitted(columns, "perceptron", options={"max_iterations": 20, "calibrate": True})
    assert model.scorer().probability(far)[:, 1] == pytest.approx([0, 1], abs=0.02)


def test_a_degree_can_be_explained_where_a_kernel_cannot():
    columns = {"a": A, "y": A**2}
    with pytest.raises(DataError, match=r"`transform\.degree`"):
        Explainer(fitted(columns, "linear", transform={"kernel": RBF}).scorer())
    scorer = fitted(columns, "linear", transform={"degree": 2}).scorer()
    found = Explainer(scorer).explain(scorer.encoder.encode(Table.from_columns({"a": [3]})))
    assert found.baselines + found.contributions.sum() == pytest.approx([9])


@pytest.mark.slow
def test_a_model_too_wide_for_newton_fits_by_the_solvers_named():
    y = np.arange(600) % 60
    x = np.random.default_rng(0).normal(size=(600, 90)) + 6 * np.eye(90)[y]
    columns, untested = named(x, y=y), {"validation": {"test_fraction": 0}}
    error = refusal(columns, "logistic", options={"l2": 1, "solver": "newton"}, **untested)
    assert "`auto` or `lbfgs`" in error.detail
    for solver in ("auto", "lbfgs"):
        model = fitted(columns, "logistic", options={"l2": 1, "solver": solver}, **untested)
        assert (model.convergence.converged, model.metrics.train.accuracy) == (True, 1)
