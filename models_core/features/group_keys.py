"""Keys that tell groups of rows apart, and are the same in every block and on every machine."""

from hashlib import blake2b

import numpy as np

from models_core.arrays import Ints
from models_core.data.table import Label, Table, level_name, match_key

BLANK_KEY = int(np.iinfo(np.int64).min)
"""The bits of −0.0, which no number is given as its key."""


def label_key(label: Label) -> str:
    """The spelling by which two labels count as the same."""
    return match_key(level_name(label))


def group_keys(table: Table, name: str) -> Ints:
    """For each row: a number's own bits, a 64-bit hash of a label, or BLANK_KEY."""
    if name not in table.coded:
        numbers = table.matrix([name])[:, 0] + 0.0
        return np.where(np.isnan(numbers), BLANK_KEY, numbers.view(np.int64))
    column = table.coded[name]
    keys = [_hashed(label_key(level)) for level in column.levels]
    return np.array([*keys, BLANK_KEY], dtype=np.int64)[column.codes]


def _hashed(text: str) -> int:
    if not text:
        return BLANK_KEY
    digest = blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)
