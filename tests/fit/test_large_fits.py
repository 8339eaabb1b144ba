"""With many rows, `auto` takes its Hessian from a sample. The answer must not show it."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from models_core.fit.design_stats import DesignStats
from models_core.options import Options
from tests.fit.designs import Data, amounts, codes_of, fit, parameters, sample

ROWS = 70_000
CUTS = (10_000, 45_000)


def plain(classes=2):
    return sample(0, classes, rows=ROWS).but(cuts=CUTS)


def rare(data, count):
    """Marks that many rows of each class."""
    flag = np.zeros(ROWS, int)
    for label in range(data.classes):
        flag[np.flatnonzero(data.y == label)[:: 1000 + label][: count + label]] = 1
    return flag


def sorted_by_label(data):
    return data.take(np.argsort(data.y, kind="stable"))


def rare_level(data):
    return data.but(codes=np.column_stack([data.codes, rare(data, 2)]))


def rare_class(data):
    is_kept = np.cumsum(data.y == 1) % 400 == 0
    return data.but(y=np.where((data.y == 1) & ~is_kept, 0, data.y))


def uneven_weights(data):
    return data.but(weight=np.random.default_rng(0).lognormal(0, 2.5, ROWS))


VARIANTS = {
    "plain": lambda data: data,
    "sorted": sorted_by_label,
    "rare level": rare_level,
    "rare flag": lambda data: data.with_terms(rare(data, 2)),
    "rare class": rare_class,
    "heavy tail": lambda data: data.with_terms(np.exp(3 * data.dense[:, 0] / data.scales[0])),
    "uneven weights": uneven_weights,
    "repeated term": lambda data: data.with_terms(data.dense[:, 0] - data.dense[:, 1]),
}


@pytest.mark.slow
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(
    ("classes", "options"), [(2, {}), (2, {"l1": 30.0}), (3, {"l2": 1.0})], ids=str
)
def test_auto_agrees_with_full_newton(variant, classes, options):
    data = VARIANTS[variant](plain(classes))
    fast, full = data.fit(**options), data.fit(solver="newton", **options)
    assert (fast.convergence.converged, fast.notices) == (True, [])
    assert fast.convergence.cost == pytest.approx(full.convergence.cost, rel=1e-9)
    assert_allclose(data.scores(fast), data.scores(full), rtol=1e-3, atol=2e-3)
    assert fast.dropped == full.dropped


@pytest.mark.parametrize("variant", ["plain", "sorted", "rare level", "rare flag", "rare class"])
def test_the_sample_serves_and_saves_passes(variant):
    data = VARIANTS[variant](plain())
    assert DesignStats(data.design, intercept=True, seed=0).sample is not None
    assert data.fit().convergence.iterations <= 7


@pytest.mark.parametrize("twist", ["none", "twins", "duplicate"])
def test_many_terms_skip_the_hessian_only_if_uncorrelated(twist):
    random = np.random.default_rng(0)
    dense = random.normal(size=(8_000, 200))
    if twist != "none":
        dense[:, 1] = dense[:, 0] + 0.01 * dense[:, 1] * (twist == "twins")
    data = Data(dense, dense[:, :20].sum(axis=1) + 3 * random.logistic(size=8_000) > 0, 2)
    assert DesignStats(data.design, intercept=True, seed=0).is_nearly_uncorrelated == (
        twist == "none"
    )
    fast, full = data.fit(l2=0.01), data.fit(solver="newton", l2=0.01)
    assert fast.convergence.cost == pytest.approx(full.convergence.cost, rel=1e-8)
    assert list(fast.dropped) == [1] * (twist == "duplicate")


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"l2": 1.0}, {"l2": 1e6}, {"intercept": False}], ids=str)
@pytest.mark.parametrize(("signal", "offset"), [(0, 0), (0.2, -3), (1, 0)])
def test_many_uncorrelated_terms_reach_the_minimum(signal, offset, options):
    random = np.random.default_rng(1)
    dense = random.normal(size=(8_000, 200))
    y = signal * dense[:, :20].sum(axis=1) + offset + random.logistic(size=8_000) > 0
    data = Data(dense, y, 2, weight=random.uniform(0.5, 2, 8_000), cuts=(3_000,))
    assert DesignStats(data.design, intercept=True, seed=0).is_nearly_uncorrelated
    fast, full = data.fit(**options), data.fit(solver="newton", **options)
    assert (fast.convergence.converged, fast.notices) == (True, [])
    assert fast.convergence.cost == pytest.approx(full.convergence.cost, rel=1e-8)


def test_many_uncorrelated_terms_that_separate_the_classes():
    dense = np.random.default_rng(1).normal(size=(8_000, 200))
    fitted = Data(dense, dense[:, 7] > 0, 2).fit()
    assert (codes_of(fitted), fitted.separating) == (["separation"], [7])


def test_a_second_fit_of_a_design_makes_fewer_passes():
    passes = []
    design = plain(classes=0).design
    counted = replace(design, blocks=design.blocks.derive(lambda block: passes.append(1) or block))
    fit(counted, "linear", Options(l2=1.0), seed=0)
    passes.clear()
    second = fit(counted, "linear", Options(l2=9.0), seed=0)
    assert len(passes) == len(CUTS) + 1
    assert_allclose(parameters(second), parameters(plain(classes=0).fit(l2=9.0)))


def fit_near(data, whole, algorithm="logistic"):
    """The fits of `data` from nothing, and from the fit of `whole`."""
    starts = (None, whole.fit(algorithm))
    return [fit(data.design, algorithm, Options(), nearby=nearby) for nearby in starts]


@pytest.mark.parametrize(
    ("algorithm", "classes"), [("logistic", 2), ("logistic", 3), ("poisson", 0), ("gamma", 0)]
)
def test_a_fit_of_more_rows_saves_passes_and_leaves_no_trace(algorithm, classes):
    whole = sample(0, classes, rows=80_000) if classes else amounts(0, algorithm, rows=80_000)
    cold, warm = fit_near(whole.take(np.flatnonzero(np.arange(80_000) % 5)), whole, algorithm)
    assert_allclose(parameters(warm), parameters(cold), rtol=1e-5, atol=1e-5)
    assert warm.convergence.iterations < cold.convergence.iterations


@pytest.mark.parametrize("options", [{"max_iterations": 1}, {"solver": "gd", "max_iterations": 3}])
def test_a_fit_that_may_stop_short_ignores_a_fit_of_more_rows(options):
    data, nearby = plain().take(np.arange(1_000, ROWS)), plain().fit()
    cold, warm = (
        fit(data.design, "logistic", Options(**options), nearby=n) for n in (None, nearby)
    )
    assert_array_equal(parameters(warm), parameters(cold))


def test_separation_shows_though_only_held_out_rows_had_hidden_it():
    flag = np.zeros(ROWS)
    flag[np.flatnonzero(plain().y == 1)[50:60]] = flag[np.flatnonzero(plain().y == 0)[:3]] = 1
    whole = plain().with_terms(flag)
    cold, warm = fit_near(whole.take(np.flatnonzero((flag == 0) | (whole.y == 1))), whole)
    assert codes_of(warm) == codes_of(cold) == ["separation"]
    assert_array_equal(parameters(warm), parameters(cold))


def test_the_blocks_do_not_change_the_sample():
    data = rare_level(plain())
    whole, cut = data.but(cuts=()).fit(), data.but(cuts=(0, 5, 5, 33_333, ROWS)).fit()
    assert_allclose(parameters(cut), parameters(whole), 1e-9)
