import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from models_core.errors import DataError
from models_core.families import Glm, family_names, family_of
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
    family, options, step = family_of(name), Options(), 1e-6
    mean = MEANS[family.link]
    score = np.linspace(-3, 3, 12)
    y = np.arange(12) % 2 + (0.0 if family.task == "classification" else 0.5)
    above, below = (family.row_loss(y, mean(score + by), options) for by in (step, -step))
    assert_allclose(
        family.derivatives(y, score, options).gradient, (above - below) / (4 * step), 1e-6
    )
    # The working weight is the second derivative where y is its own expectation.
    above, below = (family.derivatives(mean(score), score + by, options) for by in (step, -step))
    weight = family.derivatives(y, score, options).weight
    assert_allclose(weight, (above.gradient - below.gradient) / (2 * step), 1e-6)
