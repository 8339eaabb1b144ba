"""Time and peak memory of `train()` as the rows, the columns and the classes grow."""

import multiprocessing
import resource
from concurrent.futures import ProcessPoolExecutor

import psutil

from benchmarks.measure import MB, print_table, seconds
from benchmarks.training.problems import L2, categorical, numeric
from models_core import Spec, train

# Rows, columns and classes.
SHAPES = [
    *((rows, 50, 2) for rows in (1_000, 15_000, 20_000, 55_000, 65_000, 300_000)),
    *((20_000, columns, 2) for columns in (200, 600)),
    *((500, columns, 2) for columns in (450, 650, 750, 2_100, 4_900)),
    *((20_000, 45, classes) for classes in (3, 10, 15, 40, 100)),
    (20_000, 200, 100),
]
ONE_HOT_COLUMNS = (19, 21, 41)
OPTIONS = ({}, {"l2": L2})


def cost(make, shape, options):
    """The seconds of one call, and how far it raises the process's memory. The rest is default."""
    table, spec = make(*shape).table, Spec(algorithm="logistic", target="y", options=options)
    before = psutil.Process().memory_info().rss
    time = seconds(lambda: train(table, spec))
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return f"{time:.2f}", f"{(peak - before) / MB:.0f}"


def numbers(rows, columns, classes):
    return numeric("logistic", rows, columns, classes)


def row(make, shape):
    figures = []
    for options in OPTIONS:
        # A process of its own has a peak of its own, and a fork has the libraries loaded.
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
            figures += process.submit(cost, make, shape, options).result()
    return figures


def measure(scale):
    categorical(30_000).train()
    numbers(30_000, 50, 2).train()
    header = ["Rows", "Columns", "Classes", "Default, s", "MB", "With l2, s", "MB"]

    def rows():
        for count, columns, classes in SHAPES:
            count = max(int(count * scale), 500)
            yield [f"{count:,}", f"{columns:,}", classes, *row(numbers, (count, columns, classes))]
        for columns in ONE_HOT_COLUMNS:
            count = int(20_000 * scale)
            yield [f"{count:,}", f"{columns} of 100 levels", 2, *row(categorical, (count, columns))]

    print_table(header, rows())
