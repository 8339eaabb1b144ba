"""How a model recognises the rows that it was trained on, though it holds none of them.

Each row is hashed. The model keeps a short, salted mark for each row that came only once, so short
that one in 1,024 of all possible rows matches some mark. No row can be read back from those, but
many matches show an overlap.

New rows match by nature too, where a table has few possible rows. So take every row that occurs
exactly twice in the training rows and the others together. If the two sets are independent, and
training has the share q of the rows, such a pair lies across them with probability 2q(1 − q).
A binomial test asks whether more pairs do.
"""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Self
from zlib import crc32

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, Field

from models_core.arrays import Floats, Ints, Mask
from models_core.blocks import Blocks, draws
from models_core.columns.base import Input
from models_core.features.rows import Rows
from models_core.records import Record
from models_core.table import Table

MOST_COLUMNS = 24
MOST_ROWS = 1 << 15
"""Of more distinct rows, those with the least hashes are kept, so all tables sample alike."""
HASHES = 1 << 52
"""Hashes are below this, so that every JSON reader holds them exactly."""
PLACES_A_MARK = 1_024
FALSE_ALARMS = 0.001
FALSE_ALARMS_IF_ALL_MATCH = 0.05
"""A handful of rows cannot reach the stricter level, even if each is a training row."""
DAY_SECONDS = 86_400

Hashes = NDArray[np.uint64]


@dataclass(frozen=True)
class RowCounts:
    """How often each distinct row came, for the rows whose hash is below `limit`."""

    hashes: Hashes
    """In rising order."""
    counts: Ints
    limit: int
    checksum: int
    """The sum of every row's hash, which no order or blocking of the rows changes."""

    @classmethod
    def of(cls, hashes: Hashes, limit: int = HASHES) -> Self:
        distinct, counts = np.unique(hashes[hashes < limit], return_counts=True)
        return cls._bounded(distinct, counts, limit, int(hashes.sum()))

    def __add__(self, other: Self) -> Self:
        limit = min(self.limit, other.limit)
        hashes = np.concatenate([self.hashes, other.hashes])
        # A stable sort merges two rising runs in one sweep.
        order = hashes.argsort(kind="stable")[: np.count_nonzero(hashes < limit)]
        hashes, counts = hashes[order], np.concatenate([self.counts, other.counts])[order]
        if len(shared := np.flatnonzero(hashes[1:] == hashes[:-1])):
            counts[shared] += counts[shared + 1]
            hashes, counts = np.delete(hashes, shared + 1), np.delete(counts, shared + 1)
        return self._bounded(hashes, counts, limit, self.checksum + other.checksum)

    @classmethod
    def _bounded(cls, hashes: Hashes, counts: Ints, limit: int, checksum: int) -> Self:
        if len(hashes) > MOST_ROWS:
            limit = int(hashes[MOST_ROWS])
        return cls(hashes[:MOST_ROWS], counts[:MOST_ROWS], limit, checksum % HASHES)

    def occurrences(self, are_copies: bool) -> Floats:
        """The counts without mere copies. Four of everything is one of everything."""
        if are_copies or not len(self.counts):
            return np.ones(len(self.counts))
        occurrences: Floats = self.counts / self.counts.min()
        return occurrences


def _gaps_of(marks: str) -> NDArray[np.uint16]:
    return np.frombuffer(base64.b64decode(marks, validate=True), "<u2")


def _check_marks(marks: str) -> str:
    _gaps_of(marks)
    return marks


class Fingerprints(Record):
    """A sketch of the training rows. How they are hashed is part of the stored format."""

    columns: list[str] = Field(max_length=MOST_COLUMNS)
    """The inputs that are hashed, with the target."""
    checksum: int = Field(ge=0, lt=HASHES)
    """Recognises the whole table in any order, and salts the marks."""
    limit: int = Field(ge=1, le=HASHES)
    """The other fields speak only of the rows whose hash is below this."""
    rows: int = Field(ge=1, le=HASHES)
    """How many such rows there were."""
    once: int = Field(ge=0, le=MOST_ROWS)
    """How many distinct rows came once. Each has a mark."""
    twice: int = Field(ge=0, le=MOST_ROWS)
    """How many came twice."""
    are_copies: bool
    """Whether rows repeated beyond chance, so that each distinct one counts as one."""
    marks: Annotated[str, Field(max_length=3 * MOST_ROWS), AfterValidator(_check_marks)]
    """The gaps between the sorted marks, as little-endian 16-bit numbers in Base64."""

    @classmethod
    def of(cls, columns: Sequence[Input], counted: RowCounts, are_copies: bool = False) -> Self:
        occurrences = counted.occurrences(are_copies)
        single = counted.hashes[occurrences == 1]
        marks = np.sort(_marks(single, counted.checksum, len(single)))
        return cls(
            columns=[column.name for column in columns],
            checksum=counted.checksum,
            limit=counted.limit,
            rows=round(occurrences.sum()),
            once=len(single),
            twice=int((occurrences == 2).sum()),
            are_copies=are_copies,
            marks=base64.b64encode(np.diff(marks, prepend=0).astype("<u2").tobytes()).decode(),
        )

    def hashes(self, inputs: Sequence[Input], table: Table, target: Floats) -> Hashes:
        """Each row's hash. `inputs` are the model's, and `target` holds its own class indices."""
        return row_hashes([own for own in inputs if own.name in self.columns], table, target)

    def count(self, inputs: Sequence[Input], rows: Rows) -> RowCounts:
        """What `has_seen` needs of a block. Those of several blocks add up."""
        return RowCounts.of(self.hashes(inputs, rows.table, rows.target), self.limit)

    def has_seen(self, counted: RowCounts) -> bool:
        """Whether more of these rows are training rows than chance explains."""
        from scipy.special import bdtrc, pdtrik

        if counted.checksum == self.checksum:
            return True
        occurrences = counted.occurrences(self.are_copies)
        is_marked, is_single = self.is_marked(counted.hashes), occurrences == 1
        singles, matches = int(is_single.sum()), int((is_marked & is_single).sum())
        # So many marks may match rows that merely share them.
        across = matches - int(np.ceil(pdtrik(1 - FALSE_ALARMS, singles / PLACES_A_MARK)))
        if not matches or across <= 0:
            return False
        # More rows than can be kept leave a smaller sample than training's.
        thinning = counted.limit / self.limit
        within = round(self.twice * thinning) + int((~is_marked & (occurrences == 2)).sum())
        share = 1 / (1 + occurrences.sum() / (self.rows * thinning))
        p_value = bdtrc(across - 1, across + within, 2 * share * (1 - share))
        return bool(p_value < (FALSE_ALARMS_IF_ALL_MATCH if is_marked.all() else FALSE_ALARMS))

    def is_marked(self, hashes: Hashes) -> Mask:
        """True of each training row that came once, and of one in 1,024 of all other rows."""
        marks = np.cumsum(_gaps_of(self.marks), dtype=np.int64)
        return np.isin(_marks(hashes, self.checksum, self.once), marks)


def learn_fingerprints(
    inputs: Sequence[Input], blocks: Blocks[Rows], are_copies: bool = False
) -> Fingerprints:
    """Sketches the training rows in one pass. `are_copies` says that they repeat beyond chance."""
    columns = _telling(inputs)
    counted = _counted(blocks.aggregate(partial(_hashes, columns), _added))
    return Fingerprints.of(columns, counted, are_copies)


def sample_fingerprints(inputs: Sequence[Input], sample: Table, target: Floats) -> Fingerprints:
    """Sketches the sample of rows that a model of release 1.0.0 or 1.1.0 kept. It has no text."""
    columns = _telling([column for column in inputs if not column.has_words])
    return Fingerprints.of(columns, RowCounts.of(row_hashes(columns, sample, target)))


def row_hashes(columns: Sequence[Input], table: Table, target: Floats) -> Hashes:
    """A hash of each row as the model reads it, so that no spelling or file format changes it."""
    from models_core.scoring.hash_kernel import MULTIPLIER, mix_numbers

    mixed = np.zeros(len(target), np.uint64)
    mix_numbers(mixed, np.ascontiguousarray(target, np.float64))
    for column in columns:
        values = column.values(table)
        if column.is_time:
            # Whole seconds, as single precision would be minutes out.
            seconds = np.nan_to_num(np.rint(values * DAY_SECONDS)).astype(np.int64)
            mixed = mixed * MULTIPLIER + seconds.view(np.uint64)
        elif column.has_words:
            sums = [crc32(text.encode(errors="replace")) for text in values]
            mixed = mixed * MULTIPLIER + np.array(sums, np.uint64)
        else:
            mix_numbers(mixed, np.ascontiguousarray(values, np.float64))
    return draws(mixed.view(np.int64), 0) & np.uint64(HASHES - 1)


def _telling(inputs: Sequence[Input]) -> list[Input]:
    """The columns to hash, in the model's order. Dates and texts tell rows apart best."""
    ranked = sorted(inputs, key=lambda column: not (column.is_time or column.has_words))
    names = {column.name for column in ranked[:MOST_COLUMNS]}
    return [column for column in inputs if column.name in names]


def _hashes(columns: Sequence[Input], rows: Rows) -> Hashes | RowCounts:
    return row_hashes(columns, rows.table, rows.target)


def _counted(rows: Hashes | RowCounts, limit: int = HASHES) -> RowCounts:
    return rows if isinstance(rows, RowCounts) else RowCounts.of(rows, limit)


def _added(first: Hashes | RowCounts, later: Hashes | RowCounts) -> RowCounts:
    """A block is counted only here, where the earlier ones' limit spares most of the sorting."""
    first = _counted(first)
    return first + _counted(later, first.limit)


def _marks(hashes: Hashes, salt: int, count: int) -> Ints:
    places = np.uint64(max(count, 1) * PLACES_A_MARK)
    return (draws(hashes.view(np.int64), salt) % places).astype(np.int64)
