import csv
from itertools import accumulate

import mpmath
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.linear_model import ElasticNet, Ridge

from models_core import Spec, Table, train
from models_core.options import Options
from tests.fit.designs import Data, codes_of, largest_l1, parameters, sample, small

NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
NIST += [f"Wampler{n}" for n in range(1, 6)]


def exact_solution(X, y, weight):
    with mpmath.workdps(80):
        X, weight = mpmath.matrix(X.tolist()), mpmath.diag(weight.tolist())
        solution = mpmath.lu_solve(X.T * weight * X, X.T * weight * mpmath.matrix(y.tolist()))
        return np.array(solution.tolist(), float)[:, 0]


@pytest.mark.parametrize("name", NIST)
@pytest.mark.parametrize("copies", [1, 150])
def test_nist_has_thirteen_digits(name, copies, reference, expected):
    problem = expected["nist"][name]
    with (reference / problem["file"]).open() as file:
        columns = {
            head: np.array(cells * copies, float)
            for head, *cells in zip(*csv.reader(file), strict=True)
        }
    spec = Spec(
        algorithm="linear",
        target="y",
        transform={"degree": problem["degree"]},
        options={"intercept": problem["intercept"]},
    )
    terms = train(Table.from_columns(columns), spec).summary.terms[-len(problem["coefficients"]) :]
    assert_allclose([t.estimate for t in terms], np.array(problem["coefficients"], float), 1e-13)
    if copies == 1:
        errors = np.array(problem["standard_errors"], float)
        assert_allclose([t.std_error for t in terms], errors, 1e-7, 0 if errors.any() else 1e-7)


@pytest.mark.parametrize("seed", range(8))
def test_ill_conditioned_terms_give_the_exact_solution(seed):
    random = np.random.default_rng(seed)
    steps = random.normal(size=(5, 40)) * 10.0 ** -(random.uniform(0, 2.2) * np.arange(5))[:, None]
    dense = np.array(list(accumulate(steps))).T + random.choice([0, 100])
    data = sample(seed, rows=40, weighted=True).but(dense=dense, cuts=(7, 7, 30))
    found = data.fit()
    assert not found.dropped
    assert_allclose(
        parameters(found)[0], exact_solution(data.with_ones, data.y, data.weight), 1e-13
    )


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("intercept", [True, False])
def test_inference_agrees_with_statsmodels(seed, intercept):
    data = sample(seed, rows=(300, 9000)[seed % 2], levels=(3, 40), weighted=seed > 2)
    found, first = data.fit(intercept=intercept), int(not intercept)
    oracle = sm.WLS(
        data.y, data.with_ones[:, first:], 1 if data.weight is None else data.weight
    ).fit()
    assert_allclose(parameters(found)[0, first:], oracle.params, 1e-8, 1e-11)
    assert_allclose(found.inference.std_errors[0, first:], oracle.bse, 1e-9)
    assert found.inference.degrees_of_freedom == oracle.df_resid
    null = oracle.centered_tss if intercept else oracle.uncentered_tss
    assert_allclose(
        [found.residual_sd**2, found.deviance, found.null_deviance, found.aic],
        [oracle.scale, oracle.ssr, null, oracle.aic],
        1e-10,
    )


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("columns", [5, 80], ids=["tall", "wide"])
def test_penalties_agree_with_scikit_learn(seed, columns):
    data = sample(seed, rows=50, columns=columns, weighted=seed % 2).but(standardize=seed < 5)
    total = 50 if data.weight is None else data.weight.sum()
    intercept = seed != 2
    for l1, l2 in [(0.0, 4.0), (6.0, 0.0), (6.0, 4.0)]:
        oracle = Ridge(l2)
        if l1:
            oracle = ElasticNet(
                (l1 + l2) / total, l1_ratio=l1 / (l1 + l2), tol=1e-13, max_iter=10**6
            )
        oracle.set_params(fit_intercept=intercept).fit(data.X / data.scales, data.y, data.weight)
        found = data.fit(l1=l1, l2=l2, intercept=intercept)
        assert_allclose(found.coefficients[0] * data.scales, oracle.coef_, atol=1e-7)
        assert ((found.coefficients[0] == 0) == (oracle.coef_ == 0)).all()
        assert found.intercepts[0] == pytest.approx(oracle.intercept_, abs=1e-6)
        errors = np.average((data.scores(found)[:, 0] - data.y) ** 2, weights=data.weight)
        penalty = l1 * np.abs(oracle.coef_).sum() + l2 / 2 * np.sum(oracle.coef_**2)
        assert found.convergence.cost == pytest.approx(errors / 2 + penalty / total)
        assert found.inference is None


@pytest.mark.parametrize("classes", [0, 2, 4])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("standardize", [True, False])
def test_largest_l1_is_where_the_last_term_leaves(classes, intercept, standardize):
    data = sample(3, classes, weighted=True).but(standardize=standardize)
    algorithm = "logistic" if classes else "linear"
    edge = largest_l1(data.design, algorithm, Options(intercept=intercept))
    assert not data.fit(l1=edge * 1.0001, intercept=intercept).coefficients.any()
    assert data.fit(l1=edge * 0.999, intercept=intercept).coefficients.any()


def test_a_weak_ridge_on_repeated_terms_shares_the_effect():
    data = sample(1, levels=()).but(standardize=False)
    data = data.with_terms(data.dense[:, 0] + data.dense[:, 1])
    centered = data.X - data.X.mean(axis=0)
    shortest = np.linalg.pinv(centered, rcond=1e-10) @ data.y
    assert_allclose(data.fit(l2=1e-7).coefficients[0], shortest, 1e-5)


def test_an_exact_line_comes_back_exactly():
    found = small([1, 2, 3, 6], [15, 25, 35, 65]).fit()
    assert parameters(found).tolist() == [[5, 10]]
    assert found.residual_sd < 1e-20


def test_a_constant_target_has_no_slope():
    assert parameters(small([1, 2, 4], [0.1] * 3).fit()).tolist() == [[0.1, 0]]


def test_more_terms_than_rows_fits_the_earlier_ones_and_advises():
    random = np.random.default_rng(0)
    data = Data(random.normal(size=(12, 30)), random.normal(size=12))
    found = data.fit()
    assert list(found.dropped) == list(range(11, 30))
    assert_allclose(data.scores(found)[:, 0], data.y, atol=1e-10)
    assert codes_of(found) == ["too_few_rows"]
    assert "no more rows" in found.no_inference_reason
