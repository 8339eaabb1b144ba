"""Poisson, gamma and Tweedie regression, against statsmodels, glum and published results."""

import numpy as np
import pytest
import statsmodels.api as sm
from glum import GeneralizedLinearRegressor, TweedieDistribution
from numpy.testing import assert_allclose

from models_core.errors import DataError
from models_core.families import Glm
from models_core.fit.base import Request
from models_core.fit.compiled import passes
from models_core.losses import Derivatives, Loss
from models_core.options import Options
from tests.fit.designs import (
    ITERATIVE,
    Data,
    amounts,
    codes_of,
    largest_l1,
    parameters,
    sample,
    small,
)

POWERS = {"poisson": 1, "gamma": 2, "tweedie": 1.5}
every_family = pytest.mark.parametrize("algorithm", POWERS)


def oracle(data, algorithm, power=1.5, **how):
    log = sm.families.links.Log()
    family = {
        "poisson": sm.families.Poisson(),
        "gamma": sm.families.Gamma(log),
        "tweedie": sm.families.Tweedie(log, var_power=power),
    }[algorithm]
    model = sm.GLM(data.y, data.with_ones, family, exposure=data.exposure, var_weights=data.weight)
    return model.fit(tol=1e-11, tol_criterion="params", **how)


def test_dobsons_counts():
    codes = np.column_stack([np.arange(9) % 3, np.arange(9) // 3])
    counts = np.array([18, 17, 15, 20, 10, 20, 25, 13, 12])
    fitted = Data(np.empty((9, 0)), counts, codes=codes).fit("poisson")
    assert_allclose(parameters(fitted)[0], np.log([21, 40 / 63, 47 / 63, 1, 1]), atol=1e-12)
    assert_allclose(
        fitted.inference.std_errors[0], [0.170899, 0.202171, 0.192742, 0.2, 0.2], atol=1e-6
    )
    figures = fitted.deviance, fitted.null_deviance, fitted.aic
    assert figures == pytest.approx((5.129141, 10.581446, 56.761318), abs=1e-6)
    assert (fitted.link, fitted.notices) == ("log", [])


@every_family
@pytest.mark.parametrize("seed", range(8))
def test_agrees_with_statsmodels(algorithm, seed):
    data = amounts(
        seed, algorithm, weighted=seed % 2, exposed=seed % 4 > 1, levels=(3, 1 + 4 * seed)
    )
    options = {"power": 1.1 + seed / 10} if algorithm == "tweedie" else {}
    fitted, wanted = (
        data.but(cuts=(0, 100)).fit(algorithm, **options),
        oracle(data, algorithm, **options),
    )
    assert_allclose(parameters(fitted)[0], wanted.params, 1e-7, 1e-9)
    assert_allclose(fitted.inference.std_errors[0], wanted.bse, 1e-7)
    assert fitted.deviance == pytest.approx(wanted.deviance, rel=1e-9)
    assert fitted.null_deviance == pytest.approx(wanted.null_deviance, rel=1e-7)
    assert fitted.dispersion == pytest.approx(wanted.pearson_chi2 / wanted.df_resid, rel=1e-7)
    assert fitted.aic == (None if options else pytest.approx(wanted.aic, rel=1e-8))
    assert fitted.inference.degrees_of_freedom == (
        None if algorithm == "poisson" else wanted.df_resid
    )


@pytest.mark.slow
@every_family
def test_many_rows_are_guided_by_a_sample_to_the_same_answer(algorithm):
    data = amounts(1, algorithm, rows=70_000, exposed=True).but(cuts=(30_000,))
    fitted, wanted = data.fit(algorithm), oracle(data, algorithm)
    assert_allclose(parameters(fitted)[0], wanted.params, 1e-7, 1e-9)
    assert_allclose(fitted.inference.std_errors[0], wanted.bse, 1e-7)


@every_family
@pytest.mark.parametrize(("l1", "l2"), [(0, 30.0), (20.0, 0), (20.0, 30.0)])
def test_penalties_agree_with_glum(algorithm, l1, l2):
    data = amounts(2, algorithm, weighted=True, exposed=True, columns=8)
    wanted = GeneralizedLinearRegressor(
        family=TweedieDistribution(POWERS[algorithm]),
        link="log",
        alpha=(l1 + l2) / data.weight.sum(),
        l1_ratio=l1 / (l1 + l2),
        gradient_tol=1e-11,
    ).fit(data.X / data.scales, data.y, data.weight, offset=np.log(data.exposure))
    fitted = data.fit(algorithm, l1=float(l1), l2=float(l2))
    assert_allclose(fitted.coefficients[0] * data.scales, wanted.coef_, 1e-6, 1e-8)
    assert ((fitted.coefficients[0] == 0) == (wanted.coef_ == 0)).all()
    assert (fitted.inference, fitted.aic) == (None, None)


@every_family
@pytest.mark.parametrize("intercept", [True, False])
def test_the_largest_l1_is_where_the_first_term_enters(algorithm, intercept):
    data = amounts(3, algorithm, weighted=True, exposed=True)
    l1 = largest_l1(data.design, algorithm, Options(intercept=intercept))
    above, below = (data.fit(algorithm, l1=l1 * by, intercept=intercept) for by in (1.0001, 0.999))
    assert [np.count_nonzero(fitted.coefficients) for fitted in (above, below)] == [0, 1]


@every_family
@pytest.mark.parametrize("solver", ITERATIVE)
@pytest.mark.parametrize("options", [{}, {"l2": 5.0}], ids=str)
def test_every_solver_reaches_the_minimum(algorithm, solver, options):
    data = amounts(4, algorithm, exposed=True)
    fitted = data.fit(algorithm, solver=solver, **options)
    assert (fitted.convergence.converged, fitted.convergence.solver) == (True, solver)
    assert_allclose(data.scores(fitted), data.scores(data.fit(algorithm, **options)), atol=2e-5)


@every_family
@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_the_targets_unit_moves_only_the_intercept(algorithm, unit):
    data = amounts(5, algorithm, exposed=True)
    fitted, scaled = data.fit(algorithm), data.but(y=data.y * unit).fit(algorithm)
    assert_allclose(scaled.coefficients, fitted.coefficients, 1e-8)
    assert_allclose(scaled.intercepts, fitted.intercepts + np.log(unit), 1e-8)


@pytest.mark.parametrize("order", "CF")
def test_the_compiled_pass_gives_the_same_fit(monkeypatch, order):
    data = amounts(6, "poisson", weighted=True, exposed=True)
    data = data.but(dense=np.array(data.dense - data.dense.mean(axis=0), order=order))
    plain = data.fit("poisson")
    monkeypatch.setattr(passes, "MIN_CELLS", 1)
    assert_allclose(parameters(data.fit("poisson")), parameters(plain), 1e-9)


def test_overdispersed_counts_get_errors_that_allow_for_it():
    data = amounts(7, "poisson", rows=2_000)
    spread = data.but(y=8 * data.y)
    usual, found = data.fit("poisson").inference, spread.fit("poisson").inference
    assert (usual.is_robust, found.is_robust) == (False, True)
    assert_allclose(found.std_errors, usual.std_errors, 0.15)
    classical = spread.fit("poisson", covariance="classical").inference
    assert_allclose(classical.std_errors[0], oracle(spread, "poisson").bse, 1e-6)


def test_a_tally_of_overdispersed_counts_has_the_errors_of_its_cases():
    random = np.random.default_rng(0)
    x = random.integers(3, size=3_000)
    y = random.poisson(np.exp(x / 2) * random.gamma(2, 0.5, 3_000))
    rows, counts = np.unique([x, y], axis=1, return_counts=True)
    of_cases, of_tally = small(x, y).fit("poisson"), small(*rows).but(weight=counts).fit("poisson")
    assert of_tally.inference.is_robust
    assert_allclose(of_tally.inference.std_errors, of_cases.inference.std_errors, 0.05)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [0.5, 5])
def test_intervals_hold_for_negative_binomial_counts_and_for_a_level_of_two_rows(shape):
    random, misses = np.random.default_rng(0), []
    x, is_rare = random.normal(size=400), np.arange(400) < 2
    for _ in range(150):
        y = random.poisson(np.exp(3 + x / 2) * random.gamma(shape, 1 / shape, 400)) + is_rare
        fitted = small(x, y).with_terms(is_rare).fit("poisson")
        misses.append(
            np.abs(fitted.coefficients[0] - [0.5, 0]) / fitted.inference.std_errors[0, 1:]
        )
    slope, level = np.mean(np.array(misses) < 1.96, axis=0)
    assert slope > 0.88
    assert level > 0.85


@pytest.mark.parametrize("algorithm", ["poisson", "tweedie"])
@pytest.mark.parametrize("as_number", [False, True])
def test_rows_that_are_all_zero_are_a_separation(algorithm, as_number):
    data = amounts(8, algorithm, levels=(), exposed=True)
    is_rare = np.isin(np.arange(300), np.flatnonzero(data.y == 0)[:3])
    flagged = (
        data.with_terms(is_rare) if as_number else data.but(codes=is_rare[:, None].astype(int))
    )
    fitted = flagged.fit(algorithm)
    assert (codes_of(fitted), fitted.separating, fitted.penalty.l2) == (["separation"], [4], 1)
    assert "`l2: 0`" in fitted.notices[0].message
    unbounded, wanted = flagged.fit(algorithm, l2=0.0), oracle(data.take(~is_rare), algorithm)
    assert_allclose(parameters(unbounded)[0, :5], wanted.params, 1e-6)
    # The flagged rows still count among the degrees of freedom, as they do in R.
    errors = wanted.bse * np.sqrt(1 if algorithm == "poisson" else 292 / 294)
    assert_allclose(unbounded.inference.std_errors[0], [*errors, np.nan], 1e-6)


def test_a_loss_that_overflows_is_refused():
    with pytest.raises(DataError, match="orders of magnitude"):
        small([1, 2, 3], [1e-300, 1, 1e100]).fit("gamma")


def test_a_target_that_is_always_zero_is_refused():
    with pytest.raises(DataError, match="0 in every row"):
        small([1, 2, 3], [0, 0, 0]).fit("poisson")


@every_family
def test_an_exact_fit_converges(algorithm):
    fitted = small([0, 1], [2, 6]).fit(algorithm)
    assert_allclose(parameters(fitted)[0], np.log([2, 3]))
    assert (fitted.convergence.converged, fitted.dispersion) == (True, None)
    assert (fitted.inference is None) == (algorithm != "poisson")


def test_a_link_and_two_functions_make_a_family():
    class HalfSquare(Loss):
        link = "identity"

        def deviance(self, y, mean):
            return (y - mean) ** 2

        def derivatives(self, y, score):
            return Derivatives(score - y, np.ones_like(score))

    class Normal(Glm):
        name, title, link = "normal", "Normal", "identity"

        def loss(self, options):
            return HalfSquare()

    data = sample(9, weighted=True)
    fitted, wanted = Normal().fit(data.design, Request(Options(), infer=True)), data.fit()
    assert_allclose(parameters(fitted), parameters(wanted), 1e-9)
    assert_allclose(fitted.inference.std_errors, wanted.inference.std_errors, 1e-9)
