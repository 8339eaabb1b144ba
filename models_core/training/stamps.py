"""Finds a table's stamps: columns, such as a batch or a time of loading, that tell copies apart.

An extract that was appended six times has six of each row, which differ only in their stamps.
"""

from collections.abc import Sequence
from functools import partial
from operator import add

import numpy as np

from models_core.arrays import Ints
from models_core.blocks import Blocks
from models_core.features.keys import cell_keys, mixed_keys, target_keys
from models_core.features.rows import RawRows
from models_core.training.scan import ColumnScan

SAMPLE_ROWS, SAMPLE_CELLS = 20_000, 1 << 20
MOST_STAMPS, FEWEST_OTHERS = 2, 2
FEWEST_TARGETS = 30
TIED_SHARE = 0.2
AGREEMENT = 0.7
"""Two rows with one target agree at least so often in a column that is no stamp."""


def find_stamps(blocks: Blocks[RawRows], scan: ColumnScan, names: Sequence[str]) -> list[str]:
    """The few of these columns in which rows differ that share a numeric target and all else."""
    if scan.labels or len(names) <= FEWEST_OTHERS:
        return []
    share = min(SAMPLE_ROWS, SAMPLE_CELLS / len(names)) / scan.rows
    drawn = np.hstack(blocks.aggregate(partial(_cells, names, share), add))
    drawn = drawn[:, np.argsort(drawn[0], kind="stable")]
    targets, cells = drawn[0], drawn[1:]
    tied = np.flatnonzero(targets[1:] == targets[:-1])
    distinct = len(targets) - len(tied)
    if distinct < FEWEST_TARGETS or len(tied) < TIED_SHARE * len(targets):
        return []
    agrees = (cells[:, tied] == cells[:, tied + 1]).mean(axis=1) >= AGREEMENT
    stamps = [name for name, is_kept in zip(names, agrees, strict=True) if not is_kept]
    if len(stamps) > MOST_STAMPS or agrees.sum() < FEWEST_OTHERS:
        return []
    # Rare flags agree by chance, but cannot tell one target's rows from another's.
    cases = len(np.unique(mixed_keys(cells[agrees], len(targets))))
    return stamps if cases >= AGREEMENT * distinct else []


def _cells(names: Sequence[str], share: float, raw: RawRows) -> list[Ints]:
    """The keys of the target and these columns × some rows. A target's rows are drawn together."""
    if share < 1:
        hashes = mixed_keys([target_keys(raw)], len(raw.table))
        chosen = np.flatnonzero(hashes < int((share - 0.5) * 2.0**64))
        # A very common target, such as 0, would bring in most of the table.
        raw = raw.take(chosen[: int(2 * share * len(hashes)) + 10])
    return [np.array([target_keys(raw), *cell_keys(names, raw)])]
