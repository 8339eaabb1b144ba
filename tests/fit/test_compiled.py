"""The compiled passes against NumPy and SciPy, in every layout that a table's numbers come in."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_array_max_ulp
from scipy.special import expit, kl_div

from models_core import Spec, Table, train
from models_core.columns.number import NumberStats
from models_core.fit import perceptron
from models_core.fit.compiled import losses, passes
from models_core.fit.compiled.passes import Flat
from models_core.training import problem
from tests.fit.designs import parameters, sample

SHAPES = [(1, 1), (2, 3), (5, 4), (6, 1), (7, 9), (1_003, 50), (600, 301)]
EMPTY_SHAPES = [(0, 3), (300, 0)]
LEVELS = [(), (1, 4, 20)]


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
    assert_allclose(Flat.of(matrix).totals(weight), expected, 1e-12, 1e-12)


def with_indicators(matrix, levels):
    """Random codes for categories with these counts of terms, and the whole design written out."""
    random, rows = np.random.default_rng(2), len(matrix)
    codes, columns = np.empty((rows, len(levels)), np.int32), [np.ones(rows), matrix]
    for at, count in enumerate(levels):
        drawn = random.integers(-1, count, rows)
        codes[:, at] = np.where(drawn < 0, -1, drawn + sum(levels[:at]))
        columns.append(drawn[:, None] == np.arange(count))
    return codes, np.column_stack(columns)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("size", [0.1, 1e3])
@pytest.mark.parametrize("levels", LEVELS, ids=str)
@pytest.mark.parametrize("shape", [*SHAPES, *EMPTY_SHAPES])
def test_logistic_errors(shape, levels, size, order):
    random, matrix = np.random.default_rng(1), view(shape, order)
    codes, X = with_indicators(matrix, levels)
    slopes, (offsets, pulls) = random.normal(0, size, X.shape[1]), random.normal(size=(2, len(X)))
    classes = np.where(pulls < 0, 2, random.integers(2, size=len(X)))
    loss, sums = Flat.of(matrix).gradient(2, slopes, codes, offsets, classes, np.abs(pulls))
    against = np.sign(pulls) * (X @ slopes + offsets)
    assert_allclose(loss, np.abs(pulls) @ np.logaddexp(0, against), 1e-12)
    assert_allclose(sums, pulls * expit(against) @ X, 1e-10, 1e-10)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", SHAPES)
def test_poisson_errors(shape, order):
    random, matrix = np.random.default_rng(1), view(shape, order)
    codes, X = with_indicators(matrix, (2,))
    slopes, (offsets, counts, weight) = (
        random.normal(0, 0.1, X.shape[1]),
        random.random((3, len(X))),
    )
    counts[::3] = 0
    loss, sums = Flat.of(matrix).gradient(None, slopes, codes, offsets, counts, weight)
    means = np.exp(X @ slopes + offsets)
    assert_allclose(loss, weight @ kl_div(counts, means), 1e-12)
    assert_allclose(sums, weight * (means - counts) @ X, 1e-12, 1e-11)


def of_one_score(positive, score, target):
    """Enough equal rows to go through the vectorised loop. Gives the loss and error of each."""
    no_terms, no_codes = Flat.of(np.zeros((64, 0))), np.zeros((64, 0), np.int32)
    inputs = (np.array([score]), no_codes, 0.0, np.full(64, target), None)
    loss, sums = no_terms.gradient(positive, *inputs)
    return loss / 64, sums[0] / 64


@pytest.mark.parametrize("score", [0, 1e-300, 1e-9, 0.7, 36, 400, 700, 745, 1e4, 1e300])
def test_logistic_loss_keeps_its_digits_at_any_score(score):
    for signed in (score, -score):
        expected = np.logaddexp(0, signed), expit(signed)
        assert_allclose(of_one_score(1, signed, 0), expected, 1e-14, 1e-320)


@pytest.mark.parametrize("count", [0, 1e-12, 1, 3, 1e15])
@pytest.mark.parametrize("score", [-600, -20, -0.3, 0.4, 30, 700])
def test_poisson_loss_keeps_its_digits_at_any_score(score, count):
    mean = np.exp(score)
    assert_allclose(of_one_score(None, score, count), (kl_div(count, mean), mean - count), 1e-13)


def test_an_overflow_or_a_nan_shows_in_the_loss():
    assert of_one_score(None, 710, 2)[0] == np.inf
    assert np.isnan([*of_one_score(None, np.nan, 2), *of_one_score(1, np.nan, 0)]).all()


def test_exp_and_log_are_within_a_few_units_in_the_last_place():
    random = np.random.default_rng(0)
    powers, small = random.uniform(-708, 709, 5_000), random.uniform(-0.5, 1, 5_000)
    for ours, theirs, values in [
        (losses.exp, np.exp, powers),
        (losses.log, np.log, np.append(np.exp(powers), 1 + small)),
        (losses.log1p, np.log1p, np.append(small, small**9)),
    ]:
        assert_array_max_ulp(list(map(ours, values)), theirs(values), 8)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("levels", LEVELS, ids=str)
@pytest.mark.parametrize("shape", [*SHAPES, *EMPTY_SHAPES])
def test_gram(shape, levels, order):
    matrix, weight = view(shape, order), np.linspace(0, 2, shape[0])
    codes, X = with_indicators(matrix, levels)
    gram = Flat.of(matrix).gram(codes, sum(levels), weight)
    assert_allclose(gram, X.T * weight @ X, 1e-12, 1e-11)
    assert_array_equal(gram, gram.T)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [*SHAPES, *EMPTY_SHAPES])
def test_standardising_into_rows(shape, order):
    matrix, out = view(shape, order), np.empty(shape)
    center, factor = np.random.default_rng(2).normal(size=(2, shape[1]))
    passes.standardise(matrix, center, factor, out)
    assert_array_equal(out, (matrix - center) * factor)


def test_other_layouts_are_copied():
    matrix = np.arange(36.0).reshape(6, 6) - 20
    for other in (matrix[::2, ::2], matrix[::-1], matrix[:, ::-1], matrix.astype(np.float32)):
        totals = Flat.of(other).totals(None)
        assert_array_equal(totals[:3], [other.min(axis=0), other.max(axis=0), other.sum(axis=0)])


@pytest.mark.parametrize("order", "CF")
def test_blanks_and_equal_columns_in_a_tally(order):
    matrix = view((1_003, 37), order)
    matrix[:, [1, -1]] = matrix[:, :1]
    matrix[[0, -1], [3, 4]] = np.nan
    matrix[:, 5] = np.nan
    tally = NumberStats.of(matrix, None)
    assert_array_equal(tally.missing, np.isnan(matrix).sum(axis=0))
    assert_array_equal(tally.minimum, np.fmin.reduce(matrix, initial=np.inf))
    assert_array_equal(tally.maximum, np.fmax.reduce(matrix, initial=-np.inf))
    assert_allclose(tally.total, np.nansum(matrix, axis=0))
    assert tally.total[0] == tally.total[1] == tally.total[-1]


def random_job(seed):
    """A table with some of: gaps, an offset, weights, a constant column, and rows in C order."""
    random = np.random.default_rng(seed)
    rows, numbers, categories = int(random.integers(300, 900)), seed % 7, 1 + seed % 3
    X = random.normal(size=(numbers, rows))
    columns = {f"x{at}": values for at, values in enumerate(X)}
    if numbers > 2:
        columns["x0"] = X[0] + random.choice([0, 1e6])
        columns["x1"] = X[1] * random.integers(2)
        columns["x2"] = np.where(random.random(rows) < random.choice([0, 0.1]), np.nan, X[2])
    columns |= {f"c{at}": random.choice([*"abcd"], rows).tolist() for at in range(categories)}
    algorithm = ["logistic", "poisson", "linear", "gamma", "lda"][seed % 5]
    means = np.exp(0.3 * X.sum(axis=0))
    columns["y"] = random.gamma(2, means) if algorithm == "gamma" else random.poisson(means)
    if algorithm in ("logistic", "lda"):
        columns["y"] = columns["y"].clip(max=1 + seed % 2)
    weighted = {"weight": "w"} if random.random() < 0.5 else {}
    table = Table.from_columns(columns | ({"w": random.uniform(0.5, 2, rows)} if weighted else {}))
    if random.random() < 0.5:
        table = Table(table.names, np.ascontiguousarray(table.numbers), table.coded)
    return table, Spec(algorithm=algorithm, target="y", **weighted)


def figures(model):
    terms, test = model.summary.terms, model.metrics.test
    return [
        *(term.estimate for term in terms),
        *(term.std_error or 0 for term in terms),
        test.log_loss if model.predictor.classes else test.rmse,
    ]


@pytest.mark.parametrize("seed", range(20))
def test_a_model_is_the_same_on_the_paths_for_large_and_for_small_tables(monkeypatch, seed):
    table, spec = random_job(seed)
    with monkeypatch.context() as patch:
        patch.setattr(problem, "SMALL_DESIGN_CELLS", 0)
        patch.setattr("models_core.table.MANY_ROWS", 1)
        large = train(table, spec)
    monkeypatch.setattr(passes, "MIN_CELLS", np.inf)
    small = train(table, spec)
    assert_allclose(figures(large), figures(small), 1e-7, 1e-10)
    assert large.warnings == small.warnings


@pytest.mark.slow
@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("classes", [2, 3])
def test_the_perceptron_learns_the_same_from_columns(monkeypatch, classes, shuffle):
    monkeypatch.setattr(perceptron, "BATCH_CELLS", 1_000)
    data = sample(0, classes, rows=3_000, weighted=True).but(cuts=(1_100,))
    by_column = data.but(dense=np.asfortranarray(data.dense))
    large = by_column.fit("perceptron", shuffle=shuffle, max_iterations=3)
    monkeypatch.setattr(passes, "MIN_CELLS", np.inf)
    small = data.fit("perceptron", shuffle=shuffle, max_iterations=3)
    assert_allclose(parameters(large), parameters(small), 1e-9)


@pytest.mark.slow
def test_they_run_where_no_folder_can_hold_a_cache():
    code = (
        "from models_core.fit.compiled.passes import *; "
        "print(Flat.of(np.ones((MIN_CELLS, 2))).totals(None).sums[0] == MIN_CELLS)"
    )
    nowhere = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator", "NUMBA_CACHE_DIR": ""}
    printed = subprocess.check_output([sys.executable, "-c", code], env=os.environ | nowhere)
    assert printed.strip() == b"True"
