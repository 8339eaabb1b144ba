"""The design matrix, and fits that form no square matrix."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge

from models_core import Spec, Table, train
from models_core.fit import design, factors, likelihood, logistic, perceptron
from models_core.fit.matrix import Chunk, Chunker
from models_core.options import Options
from models_core.table import Coded
from tests.fit.designs import amounts, codes_of, fit, parameters, sample


def forbid_gram(monkeypatch):
    monkeypatch.setattr(Chunk, "gram", lambda *_: pytest.fail("A Gram matrix was formed."))


@pytest.mark.parametrize("levels", [(), (3,), (40, 50)])
def test_a_chunk_multiplies_as_a_plain_matrix(levels):
    data = sample(0, levels=levels, weighted=True)
    (matrix,) = next(data.design.blocks.map(Chunker.of(data.design)))
    X, weight, random = data.with_ones, data.weight, np.random.default_rng(0)
    coefficients, values = random.normal(size=(3, X.shape[1])), random.normal(size=(3, 300))
    assert np.shares_memory(matrix.dense.values, data.dense)
    assert_allclose(matrix.scores(coefficients), coefficients @ X.T, atol=1e-10)
    assert_allclose(matrix.sums(values), values @ X, atol=1e-10)
    assert_allclose(matrix.group_sums(sparse.csr_array(values)), values @ X, atol=1e-10)
    assert_allclose(matrix.gram(weight), X.T * weight @ X, atol=1e-9)
    means = np.average(X, axis=0, weights=weight)
    wanted = means, weight @ (X - means) ** 2, X.min(axis=0), X.max(axis=0)
    assert_allclose(matrix.column_moments(weight), wanted, atol=1e-9)


@pytest.mark.parametrize("classes", [0, 2, 3])
@pytest.mark.parametrize("levels", [(30,), (150,) * 15])
def test_many_indicators_are_penalised_as_scikit_learn_does(classes, levels):
    data = sample(1, classes, levels=levels).but(cuts=(0, 100))
    peer = (
        LogisticRegression(C=0.5, tol=1e-10, solver="newton-cg")
        if classes
        else Ridge(2.0, tol=1e-12)
    )
    fitted, X = data.fit(l2=2.0), data.X
    kept = np.delete(np.arange(X.shape[1]), list(fitted.dropped))
    scales = X.std(axis=0)[kept]
    wanted = peer.fit(sparse.csr_array(X[:, kept] / scales), data.y).coef_
    assert fitted.convergence.converged
    assert_allclose(fitted.coefficients[:, kept] * scales, np.atleast_2d(wanted), atol=1e-4)


@pytest.mark.parametrize("cells", [700, 10**6])
def test_the_perceptron_treats_indicators_as_plain_numbers(cells, monkeypatch):
    monkeypatch.setattr(perceptron, "BATCH_CELLS", cells)
    data = sample(3, 3, rows=900, levels=(3, 30), weighted=True).but(
        standardize=False, cuts=(0, 70)
    )
    plain = data.but(dense=data.X, codes=None)
    fits = [each.fit("perceptron", max_iterations=3, shuffle=False) for each in (data, plain)]
    assert_allclose(*map(parameters, fits), atol=1e-10)


@pytest.mark.parametrize(
    ("algorithm", "classes"), [("linear", 0), ("logistic", 2), ("logistic", 3), ("poisson", 0)]
)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"solver": "lbfgs"},
        {"solver": "cg"},
        pytest.param({"solver": "gd"}, marks=pytest.mark.slow),
        {"l1": 8.0},
        {"l1": 8.0, "l2": None},
    ],
    ids=str,
)
def test_a_wide_fit_is_the_same_with_no_gram_matrix(algorithm, classes, options, monkeypatch):
    shape = {"levels": (3, 20), "weighted": True}
    data = amounts(4, algorithm, **shape) if algorithm == "poisson" else sample(4, classes, **shape)
    data = data.with_terms(32 - 1.8 * data.dense[:, 1], data.codes[:, 0] != 2).but(cuts=(100,))
    options = {"l2": 20.0} | options
    wanted = data.fit(algorithm, **options)
    monkeypatch.setattr(design, "WIDTH_LIMIT", 10)
    forbid_gram(monkeypatch)
    fitted = data.fit(algorithm, **options)
    assert (fitted.convergence.converged, fitted.dropped) == (True, {4: [1], 7: [5]})
    assert_allclose(fitted.coefficients, wanted.coefficients, atol=1e-4)
    assert ((fitted.coefficients == 0) == (wanted.coefficients == 0)).all()
    assert (fitted.deviance, fitted.null_deviance) == pytest.approx(
        (wanted.deviance, wanted.null_deviance), rel=1e-5
    )


@pytest.mark.parametrize("solver", ["lbfgs", pytest.param("auto", marks=pytest.mark.slow)])
def test_four_thousand_levels_train_with_no_gram_matrix(solver, monkeypatch):
    forbid_gram(monkeypatch)
    random, levels = np.random.default_rng(0), [f"level {n}" for n in range(101)]
    columns = {
        f"c{n}": Coded(random.permutation(np.arange(4_040, dtype=np.int32) % 101), levels)
        for n in range(40)
    }
    columns["y"] = Coded(random.integers(2, size=4_040, dtype=np.int32), ["no", "yes"])
    spec = Spec(
        algorithm="logistic",
        target="y",
        options={"l2": 300.0, "solver": solver},
        validation={"test_fraction": 0},
    )
    model = train(Table(tuple(columns), np.empty((4_040, 0)), columns), spec)
    assert (len(model.predictor.coefficients[0]), model.convergence.converged) == (4_000, True)


@pytest.mark.parametrize("options", [{}, {"l2": 2.0}, {"l1": 2.0}], ids=str)
def test_many_classes_take_no_newton_steps_to_the_same_fit(options, monkeypatch):
    data = sample(5, 6, rows=900, weighted=True).but(cuts=(200,))
    wanted = data.fit(**options)
    for module in (likelihood, logistic):
        monkeypatch.setattr(module, "WIDTH_LIMIT", 20)
    monkeypatch.setattr(likelihood, "MANY_CLASSES", 3)
    monkeypatch.setattr(likelihood, "STRIP_CELLS", 5_000)
    fitted = data.fit(**options)
    assert (fitted.convergence.solver, fitted.notices) == ("lbfgs", [])
    assert fitted.convergence.cost == pytest.approx(wanted.convergence.cost, rel=1e-10)
    if not options:
        assert_allclose(parameters(fitted), parameters(wanted), atol=1e-4)
        assert_allclose(fitted.inference.std_errors, wanted.inference.std_errors, 1e-5)


@pytest.mark.parametrize(
    ("classes", "shape"), [(20, {"rows": 600, "columns": 30}), (2, {"rows": 60, "columns": 720})]
)
@pytest.mark.parametrize(("l2", "solver"), [(1.0, "lbfgs"), (0.01, "newton")])
def test_auto_shuns_a_costly_hessian_under_a_firm_penalty(classes, shape, l2, solver):
    data = sample(8, classes, signal=0.2, **shape)
    fitted, wanted = data.fit(l2=l2), data.fit(l2=l2, solver="newton")
    assert (fitted.convergence.solver, fitted.notices) == (solver, [])
    assert fitted.convergence.cost == pytest.approx(wanted.convergence.cost, rel=1e-7)


def test_more_terms_than_rows_separate_and_keep_all_but_their_duplicates():
    data = sample(8, 2, rows=60, columns=720, levels=())
    fitted = data.with_terms(3 * data.dense[:, 5]).fit()
    assert (codes_of(fitted), fitted.dropped) == (["separation"], {720: [5]})
    assert_allclose(data.scores(data.fit()), data.scores(data.fit(l2=1.0, solver="newton")), 1e-3)


@pytest.mark.parametrize("kind", ["rare class", "complete", "two groups"])
def test_many_classes_still_show_their_separation(kind, monkeypatch):
    for module in (likelihood, logistic):
        monkeypatch.setattr(module, "WIDTH_LIMIT", 20)
    data = sample(6, 6, rows=600, levels=())
    first = data.dense[:, 0]
    y = {
        "rare class": np.where(first == first.max(), 5, data.y % 5),
        "complete": (data.dense - data.dense.mean(axis=0))
        .dot(np.random.default_rng(0).normal(size=(4, 6)) / data.scales[:, None])
        .argmax(axis=1),
        "two groups": np.arange(600) % 3 + np.where(first > np.median(first), 3, 0),
    }[kind]
    assert codes_of(data.but(y=y).fit()) == ["separation"]


def test_more_terms_than_rows_are_dropped_panel_by_panel(monkeypatch):
    data = sample(7, rows=12, columns=60, levels=()).take(np.arange(14) % 12)
    data.dense[:, 3] = data.dense[:, 0] - data.dense[:, 1]
    wanted = data.fit()
    monkeypatch.setattr(design, "WIDTH_LIMIT", 10)
    monkeypatch.setattr(factors, "MIN_PANEL", 1)
    forbid_gram(monkeypatch)
    fitted = data.fit()
    assert fitted.dropped == wanted.dropped
    assert_allclose(parameters(fitted), parameters(wanted), 1e-8)


@pytest.mark.parametrize("rows", range(564, 637, 12))
@pytest.mark.parametrize("is_separable", [False, True])
def test_a_refit_of_many_classes_forms_a_hessian_only_if_it_may_separate(
    is_separable, rows, monkeypatch
):
    for module in (likelihood, logistic):
        monkeypatch.setattr(module, "WIDTH_LIMIT", 20)
    data = sample(6, 6, rows=rows, levels=())
    whole, first = data.fit(), data.dense[:, 0]
    if is_separable:
        data = data.but(y=np.arange(rows) % 3 + np.where(first > np.median(first), 3, 0))
    hessians, hessian = [], likelihood.MultinomialMeanLoss.hessian
    monkeypatch.setattr(
        likelihood.MultinomialMeanLoss,
        "hessian",
        lambda *given: hessians.append(1) or hessian(*given),
    )
    refit = fit(data.design, "logistic", Options(), nearby=whole)
    assert codes_of(refit) == (["separation"] if is_separable else [])
    assert bool(hessians) == is_separable
