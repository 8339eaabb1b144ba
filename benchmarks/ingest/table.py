"""The CSV file: 30 numbers, 5 categories and two classes. A million rows take 261 MB."""

import numpy as np
import polars as pl

NUMBERS = [f"x{n}" for n in range(1, 31)]
LEVELS = {"c1": 3, "c2": 5, "c3": 8, "c4": 12, "c5": 20}
TARGET = "y"


def write_csv(path, rows):
    random = np.random.default_rng(0)
    X = random.normal(size=(len(NUMBERS), rows))
    columns = dict(zip(NUMBERS, X, strict=True))
    score = np.linspace(-0.5, 0.5, len(NUMBERS)) @ X
    for name, count in LEVELS.items():
        codes = random.integers(count, size=rows)
        columns[name] = pl.Series([f"kind_{level}" for level in range(count)]).gather(codes)
        score += random.normal(scale=0.5, size=count)[codes]
    columns[TARGET] = (score + random.logistic(size=rows) > 0).astype(int)
    pl.DataFrame(columns).write_csv(path, float_precision=4)
