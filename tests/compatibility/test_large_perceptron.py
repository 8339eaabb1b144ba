"""Past 128 MB, the order of a shuffled pass depends on how the table is cut into blocks."""

import numpy as np
import pytest

from models_core import Spec, Table, train

FIRST_WEIGHTS_IN_1_0_0 = [-1.7736058839939046, 9.94630821358042]


@pytest.mark.slow
def test_a_large_table_gives_the_perceptron_of_release_1_0_0():
    random = np.random.default_rng(0)
    columns = random.normal(size=(50, 400_000))
    scores = random.normal(size=50) @ columns + random.logistic(size=400_000)
    named = {f"x{at}": column for at, column in enumerate(columns)}
    spec = Spec(
        algorithm="perceptron",
        target="y",
        options={"max_iterations": 3},
        validation={"test_fraction": 0},
    )

    model = train(Table.from_columns(named | {"y": (scores > 0).astype(int)}), spec)

    assert model.predictor.coefficients[0][:2] == pytest.approx(FIRST_WEIGHTS_IN_1_0_0, rel=1e-9)
