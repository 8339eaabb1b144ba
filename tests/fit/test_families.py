import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, log_softmax, softmax

from models_core.errors import DataError
from models_core.families import Glm, family_names, family_of
from models_core.losses import Multinomial
from models_core.options import Options

MEANS = {"identity": lambda score: score, "log": np.exp, "logistic": expit}
GLMS = [name for name in family_names() if isinstance(family_of(name), Glm)]


def test_finding_them_loads_no_heavy_library():
    code = (
        "import sys; from models_core.families import family_names; family_names(); "
        "print({'scipy', 'numba', 'pyarrow'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b"set()"


def test_an_unknown_name_lists_the_known():
    with pytest.raises(DataError, match="'logistic'"):
        family_of("logit")


@pytest.mark.parametrize("name", GLMS)
def test_the_gradient_is_that_of_half_the_deviance(name):
    family, step = family_of(name), 1e-6
    loss = family.loss(Options())
    mean = MEANS[family.link]
    score = np.linspace(-3, 3, 12)
    y = np.arange(12) % 2 + (0.0 if family.task == "classification" else 0.5)
    above, below = (loss.deviance(y, mean(score + by)) for by in (step, -step))
    assert_allclose(loss.derivatives(y, score).gradient, (above - below) / (4 * step), 1e-6)
    # The working weight is the second derivative where y is its own expectation.
    above, below = (loss.derivatives(mean(score), score + by) for by in (step, -step))
    weight = loss.derivatives(y, score).weight
    assert_allclose(weight, (above.gradient - below.gradient) / (2 * step), 1e-6)
    assert_allclose(loss.value(y, score), loss.deviance(y, mean(score)) / 2)


@pytest.mark.parametrize("order", "CF")
def test_the_multinomial_loss_agrees_with_scipy(order):
    scores = np.array(np.random.default_rng(0).normal(0, 5, (4, 50)), order=order)
    y, chances = np.arange(50) % 4, softmax(scores, axis=0)
    values, gradient = Multinomial(4).value_and_gradient(y, scores)
    assert_allclose(values, -log_softmax(scores, axis=0)[y, np.arange(50)], atol=1e-14)
    assert_allclose(gradient, chances - np.eye(4)[y].T, atol=1e-14)
    assert_allclose(Multinomial(4).curvature(y, scores), chances * (1 - chances), atol=1e-14)
