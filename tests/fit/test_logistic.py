import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from tests.fit.designs import parameters, sample, small


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("intercept", [True, False])
def test_binary_agrees_with_statsmodels(seed, intercept):
    data = sample(seed, 2, rows=1500, levels=(3, 30), weighted=seed % 2, signal=0.3)
    found, first = data.fit(intercept=intercept), int(not intercept)
    family = sm.families.Binomial()
    oracle = sm.GLM(data.y, data.with_ones[:, first:], family, freq_weights=data.weight).fit(
        tol=1e-13
    )
    assert_allclose(parameters(found)[0, first:], oracle.params, atol=1e-8)
    assert_allclose(found.inference.std_errors[0, first:], oracle.bse, 1e-6)
    assert_allclose([found.deviance, found.aic], [oracle.deviance, oracle.aic], 1e-11)
    if intercept:
        assert found.null_deviance == pytest.approx(oracle.null_deviance)


@pytest.mark.parametrize("seed", range(5))
def test_multinomial_agrees_with_statsmodels(seed):
    data = sample(seed, 3 + seed % 2, rows=2500, levels=(3 if seed else 20,), signal=0.3)
    found = data.fit()
    oracle = sm.MNLogit(data.y, data.with_ones).fit(disp=False, tol=1e-12)
    assert found.link == "softmax"
    assert not parameters(found)[0].any()
    assert np.isnan(found.inference.std_errors[0]).all()
    assert_allclose(parameters(found)[1:], oracle.params.T, atol=1e-7)
    assert_allclose(found.inference.std_errors[1:], oracle.bse.T, 1e-7)
    assert_allclose([found.deviance, found.aic], [-2 * oracle.llf, oracle.aic], 1e-11)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(("l1", "l2"), [(0.0, 2.0), (8.0, 0.0), (8.0, 2.0)])
def test_penalties_agree_with_scikit_learn(seed, classes, l1, l2):
    data = sample(seed, classes, rows=200, columns=6, weighted=seed % 2, signal=0.3)
    data = data.but(standardize=seed < 3)
    found, means = data.fit(l1=l1, l2=l2), np.average(data.X, axis=0, weights=data.weight)
    solver = "saga" if l1 else "newton-cholesky"
    oracle = LogisticRegression(
        C=1 / (l1 + l2),
        l1_ratio=l1 / (l1 + l2),
        solver=solver,
        tol=1e-11,
        max_iter=10**5,
        random_state=0,
    ).fit((data.X - means) / data.scales, data.y, data.weight)
    assert_allclose(found.coefficients * data.scales, oracle.coef_, atol=1e-6)
    assert ((found.coefficients == 0) == (oracle.coef_ == 0)).all()
    intercepts = found.intercepts + found.coefficients @ means
    gaps = intercepts - oracle.intercept_
    assert_allclose(gaps, 0 if classes == 2 else gaps[0], atol=1e-6)
    assert (found.inference, found.aic) == (None, None)


def test_one_against_the_rest_is_a_binary_fit_for_each_class():
    data = sample(1, 3)
    found = data.fit(multiclass="ovr")
    singles = [data.but(y=data.y == k, classes=2).fit() for k in range(3)]
    assert found.link == "logistic"
    assert_allclose(parameters(found), np.vstack([parameters(s) for s in singles]), 1e-12)
    assert_allclose(found.inference.std_errors[2], singles[2].inference.std_errors[0])
    assert found.convergence.cost == pytest.approx(np.mean([s.convergence.cost for s in singles]))


@pytest.mark.parametrize("classes", [2, 3])
def test_a_warm_start_changes_only_the_time(classes):
    data = sample(2, classes)
    cold, warm = data.fit(l2=1.0), data.fit(l2=1.0, start=data.fit(l2=1.2))
    assert_allclose(parameters(warm), parameters(cold), atol=1e-9)
    assert warm.convergence.iterations < cold.convergence.iterations


def test_class_weights_leave_no_standard_errors():
    found = sample(1, 2, weighted=True).fit(class_weight="balanced")
    assert found.inference is None
    assert "Class weights" in found.no_inference_reason


def test_firth_adds_a_half_to_each_cell_of_a_table():
    found = small([0, 0, 0, 1, 1, 1], [0, 0, 0, 1, 1, 1], 2).fit(firth=True)
    assert_allclose(parameters(found)[0], np.log([1 / 7, 49]), 1e-9)
    assert (found.convergence.converged, found.notices) == (True, [])


@pytest.mark.parametrize("seed", range(6))
def test_firth_maximises_the_penalised_likelihood(seed):
    data = sample(seed, 2, rows=30, columns=2, weighted=seed % 2, signal=2)
    X, weight = data.with_ones, np.ones(30) if data.weight is None else data.weight

    def cost(beta):
        scores = X @ beta
        information = X.T * (weight * expit(scores) * expit(-scores)) @ X
        losses = weight @ (np.logaddexp(0, scores) - data.y * scores)
        return (losses - np.linalg.slogdet(information)[1] / 2) / weight.sum()

    found = data.fit(firth=True)
    assert found.convergence.converged
    assert found.convergence.cost == pytest.approx(cost(parameters(found)[0]), abs=1e-12)
    assert_allclose(optimize.approx_fprime(parameters(found)[0], cost), 0, atol=1e-5)


def test_firth_matches_the_published_endometrial_fit(reference, expected):
    table = np.loadtxt(reference / "endometrial.csv", delimiter=",", skiprows=1)
    found = small(table[:, :3], table[:, 3], 2).fit(firth=True)
    wanted = expected["endometrial"]["computed"]
    assert_allclose(parameters(found)[0], wanted["coefficients"], 1e-8)
    assert_allclose(found.inference.std_errors[0], wanted["standard_errors"], 1e-8)
    assert found.deviance == pytest.approx(wanted["deviance"], rel=1e-9)
