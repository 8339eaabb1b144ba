"""Time and peak memory of the public `train()` with many terms or many classes."""

import tracemalloc
from functools import partial

from benchmarks.measure import MB, print_table, seconds
from benchmarks.training.problems import LEVELS, categorical, numeric

ONE_HOT_COLUMNS = 41


def traced_peak(work):
    """The most that Python and NumPy hold at once, beyond the table that they were given."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def row(name, problem, **options):
    work = partial(problem.train, **options)
    # The first run also builds the table and loads the libraries, so it is not measured.
    work()
    size = "{:,} × {:,}".format(*problem.X.shape)
    return [name, size, f"{seconds(work):.2f}", f"{traced_peak(work) / MB:.0f}"]


def measure(scale):
    rows = int(20_000 * scale)
    terms = ONE_HOT_COLUMNS * (LEVELS - 1)
    results = [
        row(f"{terms:,} one-hot terms, lbfgs", categorical(rows, ONE_HOT_COLUMNS), solver="lbfgs"),
        row("more columns than rows", numeric("logistic", 500, 4_900)),
        row("100 classes", numeric("logistic", rows, 45, classes=100)),
        row("100 classes", numeric("logistic", rows, 200, classes=100)),
    ]
    print_table(["Logistic regression with l2", "Size", "train(), s", "Peak, MB"], results)
