"""How often drift is reported where there is none, and how often a real shift is named."""

import argparse
import sys
from collections import defaultdict
from itertools import cycle, islice

import numpy as np

from benchmarks.measure import hardware, print_table
from models_core import Spec, Table, train
from models_core.drift.comparing import compare, compare_hours, compare_rows
from models_core.drift.counting import RowCounter
from models_core.table import Coded

TRAINING_ROWS = (300, 2_000, 20_000)
SMALL_WINDOWS = (50, 200, 1_000)
LARGE_WINDOWS = (10_000, 100_000, 1_000_000)
A_DAY = 24 * 50
"""The rows of a window that is checked as the monitor does, hour by hour."""
MODELS = {5: 60, 100: 6}
"""By the number of columns. In a large window, an alarm depends mostly on the training rows."""
MOST_FALSE_ALARMS, LEAST_POWER = 0.02, 0.9

LEVELS = [f"level {at}" for at in range(6)]
SHAPES = {
    "normal": lambda random, rows: random.normal(size=rows),
    "skewed": lambda random, rows: random.lognormal(size=rows),
    "category": lambda random, rows: np.minimum(random.geometric(0.5, rows), len(LEVELS)) - 1,
    "rare flag": lambda random, rows: random.random(rows) < 0.03,
    "count with blanks": lambda random, rows: np.where(
        random.random(rows) < 0.1, np.nan, random.poisson(2, rows)
    ),
}


def table_of(random, rows, shapes, shift=0.0):
    """The first column bears on the target, and the last is shifted."""
    numbers, coded = {}, {}
    for at, shape in enumerate(shapes):
        values = SHAPES[shape](random, rows)
        if shape == "category":
            coded[f"x{at}"] = Coded(values.astype(np.int32), LEVELS)
        else:
            numbers[f"x{at}"] = values + (shift if at == len(shapes) - 1 else 0.0)
    is_later = numbers["x0"] + random.logistic(size=rows) > 0
    coded["y"] = Coded(is_later.astype(np.int32), ["no", "yes"])
    return Table((*numbers, *coded), np.array(list(numbers.values())).T, coded)


def counter_of(random, rows, shapes):
    spec = Spec(algorithm="logistic", target="y", validation={"test_fraction": 0})
    model = train(table_of(random, rows, shapes), spec)
    return RowCounter(model.scorer(), model.reference)


def false_alarms(random, columns, windows):
    """Whether each window raised any alarm, by its size."""
    shapes = list(islice(cycle(SHAPES), columns))
    sizes = islice(cycle(TRAINING_ROWS), MODELS[columns])
    counters = [counter_of(random, rows, shapes) for rows in sizes]
    alarms = defaultdict(list)
    for rows in SMALL_WINDOWS:
        for counter in islice(cycle(counters), windows):
            alarms[rows].append(compare_rows(counter, table_of(random, rows, shapes)).drifted)
    for counter in islice(cycle(counters), windows // 3):
        hours = {hour: counter.count(table_of(random, 50, shapes)) for hour in range(24)}
        alarms[A_DAY].append(compare_hours(counter, hours, A_DAY).drifted)
    # Counts add up, as the monitor's hours do. So one million rows give windows of each large size.
    block, count = LARGE_WINDOWS[0], LARGE_WINDOWS[-1] // LARGE_WINDOWS[0]
    tables = (table_of(random, block, shapes) for _ in range(count))
    by_block = [[counter.count(table) for counter in counters] for table in tables]
    for counter, sums in zip(counters, zip(*by_block, strict=True), strict=True):
        for rows in LARGE_WINDOWS:
            totals = np.reshape(sums, (-1, rows // block, len(sums[0]))).sum(axis=1)
            some = totals[: max(windows // len(counters), 1)]
            alarms[rows] += [compare(counter, own, rows).drifted for own in some]
    return alarms


def power(random, training_rows, windows):
    """How often the one shifted column of 20 is named in 200 rows."""
    shapes = ["normal"] * 20
    counters = [counter_of(random, training_rows, shapes) for _ in range(10)]
    named = 0
    for counter in islice(cycle(counters), windows):
        drift = compare_rows(counter, table_of(random, 200, shapes, shift=0.5))
        named += any(column.drifted and column.name == "x19" for column in drift.columns)
    return named / windows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--windows", type=int, default=300, help="the most of each size")
    parser.add_argument("--seed", type=int, default=0)
    asked = parser.parse_args()
    random = np.random.default_rng(asked.seed)
    print(f"{hardware()}\n")

    alarms = {columns: false_alarms(random, columns, asked.windows) for columns in MODELS}
    print(f"Windows with no drift that raised an alarm. Training rows: {TRAINING_ROWS}.\n")
    print_table(
        ["Rows", *(f"{columns} columns" for columns in alarms)],
        [
            [f"{rows:,}", *(f"{sum(own[rows])} of {len(own[rows])}" for own in alarms.values())]
            for rows in (*SMALL_WINDOWS, A_DAY, *LARGE_WINDOWS)
        ],
    )
    powers = {rows: power(random, rows, asked.windows) for rows in (500, 2_000, 20_000)}
    print("Windows of 200 rows in which half a standard deviation in 1 of 20 columns was named.\n")
    print_table(["Training rows", "Named"], [(f"{n:,}", f"{own:.1%}") for n, own in powers.items()])

    worst = max(np.mean(own) for by_size in alarms.values() for own in by_size.values())
    if worst >= MOST_FALSE_ALARMS or min(powers.values()) < LEAST_POWER:
        sys.exit(f"Missed: under {MOST_FALSE_ALARMS:.0%} false alarms, {LEAST_POWER:.0%} named.")


if __name__ == "__main__":
    main()
