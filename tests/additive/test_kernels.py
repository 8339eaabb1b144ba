"""The compiled loops over ELLPACK rows, against the design matrix written out."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from models_core.fit.additive import kernels

SLOTS = 7


@pytest.mark.parametrize("seed", range(10))
def test_the_loops_multiply_as_the_matrix_does(seed):
    random = np.random.default_rng(seed)
    entries, rows = random.integers(1, 9), random.integers(0, 200)
    slots = random.integers(SLOTS, size=(entries, rows), dtype=np.uint16)
    shares = random.random((entries, rows), dtype=np.float32)
    # Some entries belong to one term, and so share its slots.
    terms = np.sort(random.integers(entries, size=entries))
    starts = (SLOTS * (terms - terms[0])).astype(np.uint64)
    X = np.zeros((rows, SLOTS * entries))
    np.add.at(X, (np.arange(rows), starts[:, None] + slots), shares)
    by_slot, by_row = random.normal(size=X.shape[1]), random.lognormal(size=rows)

    scores, sums, strip = np.zeros(rows), np.zeros(X.shape[1]), np.zeros((X.shape[1], SLOTS))
    kernels.add_scores(slots, shares, starts, by_slot, scores)
    kernels.add_sums(slots, shares, starts, by_row, sums)
    kernels.add_gram_strip(slots, shares, starts, by_row * shares[starts == 0], strip)
    assert_allclose(scores, X @ by_slot, atol=1e-12)
    assert_allclose(sums, by_row @ X)
    assert_allclose(strip, X.T * by_row @ X[:, :SLOTS])


def test_cell_sums_are_each_pairs_histogram():
    random = np.random.default_rng(0)
    bins, by_row = random.integers(SLOTS, size=(3, 99), dtype=np.uint8), random.random((99, 3))
    sums = np.zeros((3, SLOTS, SLOTS, 3))
    kernels.add_cell_sums(bins, by_row, sums)
    for pair, first, second in zip(sums, *np.triu_indices(3, 1), strict=True):
        edges = np.arange(SLOTS + 1)
        expected, *_ = np.histogram2d(bins[first], bins[second], edges, weights=by_row[:, 2])
        assert_allclose(pair[..., 2], expected)


@pytest.mark.slow
def test_small_plain_jobs_wait_for_none_of_the_fits_loops():
    code = """
import sys
import numpy as np
from models_core import Spec, Table, train
X = np.random.default_rng(0).normal(size=(6, 2_000))
columns = {f"x{at}": x for at, x in enumerate(X[1:])} | {"c": (X[0] > 1).astype(str).tolist()}
table = Table.from_columns(columns | {"y": (X[0] + X[1] * X[2] > 0).astype(int)})
for algorithm in ("linear", "logistic", "poisson", "lda"):
    train(table, Spec(algorithm=algorithm, target="y"))
print(any(name.endswith((".loops", ".kernels")) for name in sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b"False"
