"""NumPy's loops against the compiled ones, which must agree to the last digit."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from models_core.fit.additive import kernel_choice, kernels, plain_kernels

SLOTS = 7


def random_calls(seed):
    """Each loop's name, its inputs, and the array that it adds to."""
    random = np.random.default_rng(seed)
    lanes, rows = random.integers(1, 9), random.integers(0, 200)
    slots = random.integers(SLOTS, size=(lanes, rows), dtype=np.uint16)
    shares = random.random((lanes, rows), dtype=np.float32)
    # Some lanes belong to one term, and so share its slots.
    starts = SLOTS * np.sort(random.integers(lanes, size=lanes))
    by_slot, by_row = random.normal(size=SLOTS * lanes), random.lognormal(0, 5, rows)
    own = int(random.integers(1, lanes + 1))
    pairs = np.zeros((lanes * (lanes - 1) // 2, SLOTS, SLOTS, 3))
    return [
        ("add_scores", (slots, shares, starts, by_slot), by_row),
        ("add_sums", (slots, shares, starts, by_row), by_slot),
        ("add_gram_strip", (slots, shares, starts, own, by_row), np.zeros((len(by_slot), SLOTS))),
        ("add_cell_sums", (slots.astype(np.uint8), random.normal(size=(rows, 3))), pairs),
    ]


@pytest.mark.parametrize("seed", range(30))
def test_the_loops_agree_exactly(seed):
    for name, inputs, start in random_calls(seed):
        compiled, plain = start.copy(), start.copy()
        getattr(kernels, name)(*inputs, compiled)
        getattr(plain_kernels, name)(*inputs, plain)
        assert_array_equal(plain, compiled, name)


def test_much_work_or_one_large_call_brings_in_the_compiler():
    largest, choice = kernel_choice.LARGEST_CALL_CELLS, kernel_choice.KernelChoice()
    chosen = [choice.for_cells(largest) for _ in range(kernel_choice.PATIENCE_CELLS // largest)]
    assert (chosen[0], chosen[-1], choice.for_cells(1)) == (plain_kernels, kernels, kernels)
    assert kernel_choice.KernelChoice().for_cells(largest + 1) is kernels


@pytest.mark.slow
def test_small_jobs_never_load_the_compiler():
    code = """
import sys
import numpy as np
from models_core import Spec, Table, train
X = np.random.default_rng(0).normal(size=(6, 2_000))
columns = {f"x{at}": x for at, x in enumerate(X[1:])} | {"c": (X[0] > 1).astype(str).tolist()}
table = Table.from_columns(columns | {"y": (X[0] + X[1] * X[2] > 0).astype(int)})
for algorithm in ("linear", "logistic", "poisson", "lda"):
    train(table, Spec(algorithm=algorithm, target="y"))
train(table, Spec(algorithm="logistic", target="y", transform={"auto": True}))
print("numba" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b"False"
