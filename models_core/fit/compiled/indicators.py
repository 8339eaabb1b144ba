"""Passes over categorical columns × rows of codes. The table's first entry is for the code −1."""

import numpy as np

from models_core.arrays import Codes, Floats
from models_core.compiler import compiled


@compiled()
def add_scores(codes: Codes, table: Floats, scores: Floats) -> None:
    for column in range(len(codes)):
        for row in range(len(scores)):
            scores[row] += table[np.uint32(codes[column, row] + 1)]


@compiled()
def add_sums(codes: Codes, values: Floats, table: Floats) -> None:
    for row in range(len(values)):
        for column in range(len(codes)):
            table[np.uint32(codes[column, row] + 1)] += values[row]
