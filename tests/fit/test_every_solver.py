"""One suite, run over every iterative solver and every loss."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from models_core.errors import DataError
from models_core.fit.objective import HISTORY_LENGTH
from models_core.options import Options
from tests.fit.designs import ITERATIVE, codes_of, largest_l1, parameters, sample, small

every_solver = pytest.mark.parametrize("solver", ITERATIVE)
every_loss = pytest.mark.parametrize("classes", [0, 2, 3])


@every_solver
@every_loss
@pytest.mark.parametrize(
    "options", [{}, {"l2": 3.0}, {"intercept": False, "l2": 20.0}], ids=["plain", "l2", "origin"]
)
def test_reaches_the_minimum(solver, classes, options):
    data = sample(1, classes, weighted=True)
    best, found = data.fit(**options), data.fit(solver=solver, **options)
    report = found.convergence
    assert (report.converged, report.solver, found.notices) == (True, solver, [])
    assert report.cost == pytest.approx(best.convergence.cost, rel=1e-9)
    assert report.history[-1] == report.cost
    assert (np.diff(report.history) <= 1e-13).all()
    assert_allclose(data.scores(found), data.scores(best), atol=2e-4)


@pytest.mark.parametrize("solver", ["gd", "lbfgs", "newton"])
@every_loss
def test_l1_gives_the_same_exact_zeros(solver, classes):
    data = sample(2, classes, columns=8, signal=0.2)
    l1 = largest_l1(data.design, "logistic" if classes else "linear", Options()) / 2
    best, found = data.fit(l1=l1, l2=1.0), data.fit(solver=solver, l1=l1, l2=1.0)
    assert 0 < np.count_nonzero(best.coefficients) < best.coefficients.size
    assert ((found.coefficients == 0) == (best.coefficients == 0)).all()
    assert found.convergence.cost == pytest.approx(best.convergence.cost, rel=1e-9)


@every_solver
@pytest.mark.parametrize("classes", [2, 3])
def test_stops_at_max_iterations_and_says_so(solver, classes):
    seen = []
    found = sample(3, classes).fit(
        solver=solver, max_iterations=2, on_iteration=lambda *told: seen.append(told)
    )
    report = found.convergence
    assert (report.converged, report.reason, report.iterations) == (False, "max_iterations", 2)
    assert report.history[0] == pytest.approx(np.log(classes))
    assert seen == list(enumerate(report.history))
    assert codes_of(found) == ["not_converged"]
    assert found.inference is None
    assert "converge" in found.no_inference_reason


@every_solver
def test_a_looser_tolerance_stops_sooner(solver):
    data = sample(4, 2)
    loose, tight = (data.fit(solver=solver, tolerance=t).convergence for t in (3e-2, 1e-7))
    assert loose.converged
    assert loose.iterations < tight.iterations


@every_solver
@every_loss
def test_starts_from_initial_in_the_users_units(solver, classes):
    data = sample(5, classes)
    best = data.fit()
    report = data.fit(solver=solver, initial=parameters(best).tolist()).convergence
    assert report.history[0] == pytest.approx(best.convergence.cost, rel=1e-12)
    assert report.iterations <= 1


@every_solver
@pytest.mark.parametrize("classes", [2, 3])
def test_recovers_from_a_far_start(solver, classes):
    data = sample(5, classes)
    initial = np.random.default_rng(0).normal(0, 30, parameters(data.fit()).shape)
    report = data.fit(solver=solver, initial=initial.tolist()).convergence
    assert report.cost == pytest.approx(data.fit().convergence.cost, rel=1e-8)


@every_solver
@pytest.mark.parametrize("size", [1e-9, 1e9])
def test_the_targets_unit_does_not_matter(solver, size):
    data = sample(6)
    found = data.but(y=(data.y + 100) * size).fit(solver=solver)
    assert found.convergence.converged
    assert_allclose(found.coefficients / size, data.fit().coefficients, atol=1e-4)


@every_solver
@every_loss
def test_with_no_terms_fits_the_intercept(solver, classes):
    data = sample(7, classes, columns=0, levels=())
    shares = np.bincount(data.y) if classes else None
    wanted = np.log(shares / shares[0])[classes == 2 :] if classes else [data.y.mean()]
    assert_allclose(data.fit(solver=solver).intercepts, wanted, atol=1e-5)


@pytest.mark.parametrize("initial", [[0.0], [[0.0] * 7] * 2, [], [1e300] * 7])
def test_refuses_an_unusable_initial(initial):
    with pytest.raises(DataError, match="`initial`"):
        sample(5, 2).fit(initial=initial)


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("classes", [0, 2])
def test_gradient_descent_is_the_textbook_rule(classes, standardize):
    data = sample(8, classes).but(standardize=standardize)
    X = data.with_ones
    if standardize:
        X[:, 1:] = (data.X - data.X.mean(axis=0)) / data.scales
    theta, link = np.zeros(X.shape[1]), expit if classes else np.positive
    for _ in range(25):
        theta -= 0.001 / len(X) * (X.T @ (link(X @ theta) - data.y) + 2 * np.r_[0, theta[1:]])
    found = data.fit(solver="gd", learning_rate=0.001, max_iterations=25, l2=2.0)
    assert_allclose(data.scores(found)[:, 0], X @ theta, atol=1e-12)


@every_loss
@pytest.mark.parametrize("iterations", [5, None])
def test_a_diverging_rate_is_an_error(classes, iterations):
    with pytest.raises(DataError, match="`learning_rate` 500") as caught:
        sample(9, classes).fit(solver="gd", learning_rate=500.0, max_iterations=iterations)
    assert caught.value.code == "diverged"


def test_a_long_history_is_thinned():
    data = small([1, 2, 3, 4], [2, 4, 5, 9])
    report = data.fit(solver="gd", learning_rate=1e-4, max_iterations=5000).convergence
    assert (report.iterations, len(report.history)) == (5000, HISTORY_LENGTH)
    assert report.history[0] == pytest.approx(np.mean(data.y**2) / 2)
    assert report.history[-1] == report.cost


def test_newton_refuses_a_hessian_too_large_to_hold_and_auto_does_without():
    data = sample(0, 60, rows=400, columns=90, levels=())
    with pytest.raises(DataError, match="`auto` or `lbfgs`"):
        data.fit(solver="newton", l2=10.0)
    report = data.fit(l2=10.0).convergence
    assert (report.solver, report.converged) == ("lbfgs", True)
