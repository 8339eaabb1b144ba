"""The compiled passes against NumPy and SciPy, in every layout that a table's numbers come in."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from models_core.compiled import passes
from models_core.compiled.passes import Large
from models_core.inputs.number import NumberStats
from tests.solvers.designs import parameters, sample

SHAPES = [(1, 1), (2, 3), (5, 4), (6, 1), (7, 9), (1_003, 50), (600, 301)]


@pytest.fixture(autouse=True)
def everything_is_large(monkeypatch):
    monkeypatch.setattr(passes, "MIN_CELLS", 1)


def view(shape, order):
    """Surrounded by NaN, so that a read past any edge shows."""
    whole = np.full(np.add(shape, 2), np.nan, order=order)
    whole[1:-1, 1:-1] = np.random.default_rng(0).normal(size=shape)
    return whole[1:-1, 1:-1]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", SHAPES)
def test_totals(shape, order):
    matrix, weight = view(shape, order), np.linspace(0.5, 2, shape[0])
    expected = matrix.min(axis=0), matrix.max(axis=0), weight @ matrix, weight @ matrix**2
    assert_allclose(Large.of(matrix).totals(weight), expected, 1e-12, 1e-12)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("size", [0.1, 1e3])
@pytest.mark.parametrize("shape", SHAPES)
def test_logistic_errors(shape, size, order):
    random, matrix = np.random.default_rng(1), view(shape, order)
    slopes, (offsets, pulls) = random.normal(0, size, shape[1]), random.normal(size=(2, shape[0]))
    scores, _, errors, sums = Large.of(matrix).gradient(
        "logistic", slopes, offsets, np.sign(pulls), np.abs(pulls)
    )
    assert_allclose(scores, matrix @ slopes + offsets, 1e-9)
    assert_allclose(errors, pulls * expit(np.sign(pulls) * scores), 1e-12, 1e-300)
    assert_allclose(sums, errors @ matrix, 1e-12, 1e-11)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", SHAPES)
def test_poisson_errors(shape, order):
    random, matrix = np.random.default_rng(1), view(shape, order)
    slopes, (offsets, counts, weight) = (
        random.normal(0, 0.1, shape[1]),
        random.random((3, shape[0])),
    )
    found = Large.of(matrix).gradient("poisson", slopes, offsets, counts, weight)
    means = np.exp(matrix @ slopes + offsets)
    assert_allclose(found.exponentials, means, 1e-12)
    assert_allclose(found.sums, weight * (means - counts) @ matrix, 1e-12, 1e-11)


def test_other_layouts_are_left_to_numpy():
    matrix = np.ones((6, 6))
    for other in (matrix[::2, ::2], matrix[::-1], matrix.astype(np.float32)):
        assert Large.of(other) is None


@pytest.mark.parametrize("order", "CF")
def test_blanks_and_equal_columns_in_a_tally(order):
    matrix = view((1_003, 37), order)
    matrix[:, -1] = matrix[:, 0]
    matrix[[0, -1], [3, 4]] = np.nan
    matrix[:, 5] = np.nan
    tally = NumberStats.of(matrix, None)
    assert_array_equal(tally.missing, np.isnan(matrix).sum(axis=0))
    assert_array_equal(tally.minimum, np.fmin.reduce(matrix, initial=np.inf))
    assert_array_equal(tally.maximum, np.fmax.reduce(matrix, initial=-np.inf))
    assert_allclose(tally.total, np.nansum(matrix, axis=0))
    assert tally.total[0] == tally.total[-1]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("offset", [0, 1e6])
def test_a_fit_is_the_same_with_and_without_them(monkeypatch, offset, order):
    data = sample(0, 2, weighted=True).but(cuts=(0, 7, 100))
    data = data.but(dense=np.array(data.dense + offset, order=order))
    compiled = data.fit()
    monkeypatch.setattr(passes, "MIN_CELLS", np.inf)
    assert_allclose(parameters(compiled), parameters(data.fit()), 1e-9)


@pytest.mark.slow
def test_they_run_where_no_folder_can_hold_a_cache():
    code = (
        "from models_core.compiled.passes import *; "
        "print(Large.of(np.ones((MIN_CELLS, 2))).totals(None).sums[0] == MIN_CELLS)"
    )
    nowhere = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator", "NUMBA_CACHE_DIR": ""}
    printed = subprocess.check_output([sys.executable, "-c", code], env=os.environ | nowhere)
    assert printed.strip() == b"True"
