"""An automatic model of many classes is warned of only with cause."""

import numpy as np
import pytest

from models_core.fit.additive import fitter
from models_core.fit.solvers import lbfgs
from tests.training.support import fitted, named, warned

pytestmark = pytest.mark.slow

AUTO = {"transform": {"auto": True}, "validation": {"test_fraction": 0}}


def clouds(classes, rows, width, distance):
    random = np.random.default_rng(0)
    labels = random.integers(0, classes, rows)
    x = random.normal(size=(rows, width)) + distance * random.normal(size=(classes, width))[labels]
    return fitted(named(x, y=[f"c{label}" for label in labels]), "logistic", **AUTO)


@pytest.mark.parametrize(
    ("classes", "rows", "width", "distance"),
    [(26, 1_000, 8, 1), (26, 1_000, 8, 0), (10, 150, 20, 0)],
)
def test_only_noise_has_no_gain_without_a_test(classes, rows, width, distance):
    model = clouds(classes, rows, width, distance)
    assert ("no_gain_over_baseline" in warned(model)) == (distance == 0)


@pytest.mark.parametrize(("steps", "is_far"), [(2, True), (40, False)])
def test_a_fit_that_runs_out_of_steps_is_warned_of_only_if_far_off(monkeypatch, steps, is_far):
    reasons = []

    def cut_short(objective, start, run, guide):
        run.max_iterations, run.tolerance = steps, 0.0
        solution = lbfgs(objective, np.zeros_like(start), run, guide)
        reasons.append(solution.convergence.reason)
        return solution

    monkeypatch.setattr(fitter, "lbfgs", cut_short)
    model = clouds(6, 600, 4, 1)
    assert reasons[-1] == "max_iterations"
    assert ("not_converged" in warned(model)) == is_far
