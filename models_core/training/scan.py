"""The first pass over the rows: all that decides the classes and each column's role."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress
from typing import Self

import numpy as np

from models_core.arrays import Floats, Ints
from models_core.blocks import Blocks, is_drawn
from models_core.columns.base import UNSEEN, Stats
from models_core.columns.date_detection import DATE_EXAMPLES, are_mostly_dates
from models_core.columns.levels import MOST_PACKED_LEVELS, LevelCounts, class_finder, in_class_order
from models_core.columns.names import is_named_like_code, is_named_like_id
from models_core.columns.ngrams import is_free_text
from models_core.columns.number import NumberStats
from models_core.features.rows import RawRows, label_key
from models_core.fit.compiled.passes import ColumnTotals
from models_core.options import Limits
from models_core.spec import Spec
from models_core.spec_checks import is_additive, too_many_classes
from models_core.table import Coded, Label, Table, level_name

MAX_COUNTED_LEVELS = 100_000
MAX_COUNTED_CHARACTERS = 50_000_000
EXAMPLES = 200
SAMPLE_ROWS, SAMPLE_CELLS = 20_000, 1 << 20
COMPACT_DATES = ((1900_01_01, 2100_01_01), (1900_01, 2100_01))
"""The ranges of the numbers that spell days, and months."""


@dataclass(frozen=True)
class ColumnStats:
    """Each number's totals, and each other column's count of every label."""

    positions: dict[str, int]
    """Of the numeric columns in `numbers`."""
    numbers: NumberStats
    levels: dict[str, LevelCounts | None]
    """None past either limit on counting. A count only grows, so block size cannot change which."""
    first_cells: dict[str, list[str]]
    """The first few non-blank cells of each column of labels."""
    most_levels: int

    @classmethod
    def of(cls, table: Table, weight: Floats | None, most_levels: int) -> Self:
        return cls(
            {name: at for at, name in enumerate(table.number_names)},
            NumberStats.of(table.numbers, weight),
            {n: _capped(LevelCounts.of(c, weight), most_levels) for n, c in table.coded.items()},
            {name: _first_cells(column) for name, column in table.coded.items()},
            most_levels,
        )

    def __add__(self, other: Self) -> Self:
        most = self.most_levels
        levels = {
            name: _capped(ours + theirs, most) if ours and (theirs := other.levels[name]) else None
            for name, ours in self.levels.items()
        }
        first_cells = {
            name: (ours + other.first_cells[name])[:EXAMPLES]
            for name, ours in self.first_cells.items()
        }
        return type(self)(self.positions, self.numbers + other.numbers, levels, first_cells, most)

    def is_free_text(self, name: str) -> bool:
        if name in self.positions:
            return False
        counts = self.levels[name]
        if counts is None:
            return is_free_text(self.first_cells[name], MAX_COUNTED_LEVELS, MAX_COUNTED_LEVELS)
        labels = sorted(label for label in counts.rows if label)
        examples = labels[:: 1 + len(labels) // EXAMPLES]
        return is_free_text(examples, len(labels), counts.rows.total() - counts.rows[""])

    def missing(self, name: str) -> int:
        """How many numbers the column lacks. A category lacks none: its blank is a level."""
        return int(self.numbers.missing[self.positions[name]]) if name in self.positions else 0

    def totals(self, names: Sequence[str]) -> ColumnTotals:
        """Of these numeric columns."""
        numbers, at = self.numbers, [self.positions[name] for name in names]
        figures = (numbers.minimum, numbers.maximum, numbers.total, numbers.squares)
        return ColumnTotals(*(figure[at] for figure in figures))

    def stats(self, name: str) -> Stats:
        """What the default kind of the column would have accumulated."""
        return self.levels.get(name) or self.numbers.of_column(self.positions[name])


@dataclass(frozen=True)
class ColumnScan:
    """What the first pass finds. The scans of blocks add up."""

    names: tuple[str, ...]
    columns: ColumnStats
    twins: list[int]
    """For each of `names`, the first column that equals it in every row."""
    id_values: dict[str, Floats]
    """The distinct values of numeric columns named like IDs or codes, until they are too many."""
    not_dates: frozenset[str]
    """The numeric columns that do not spell days, as 20240131 does, or months."""
    strata: list[tuple[int, Counter[str]]]
    """Each block's `start`, and its rows by `label_key`. Regression has the one key ""."""
    labels: dict[str, Label]
    """By `level_name`, in the type that each first came in."""
    label_counts: LevelCounts
    largest_target: float
    unlabelled: int
    is_weighted: bool

    @classmethod
    def of(cls, spec: Spec, limits: Limits, rows: RawRows) -> Self:
        table, target = rows.table, rows.target
        most_levels = MOST_PACKED_LEVELS if keeps_every_level(spec) else MAX_COUNTED_LEVELS
        columns = ColumnStats.of(table, rows.weight, most_levels)
        labels: dict[str, Label] = {}
        counts, strata, largest = LevelCounts(Counter(), {}), Counter[str](), 0.0
        if isinstance(target, Coded):
            counts = LevelCounts.of(target, None)
            for name, count in counts.rows.items():
                strata[label_key(name)] += count
            if len(strata) > limits.classes:
                raise too_many_classes(spec, limits)
            named = ((level_name(label), label) for label in reversed(target.levels))
            labels = {name: label for name, label in named if name in counts.rows}
        else:
            strata[""], largest = len(table), float(np.abs(target).max(initial=0.0))
        id_values = {
            name: _distinct(table.numbers[:, at], most_levels)
            for name, at in columns.positions.items()
            if is_named_like_id(name) or is_named_like_code(name)
        }
        return cls(
            names=table.names,
            columns=columns,
            twins=_twins(table, columns),
            id_values=id_values,
            not_dates=frozenset(columns.positions.keys() - _may_spell_dates(table, columns)),
            strata=[(table.start, strata)] if len(table) else [],
            labels=labels,
            label_counts=counts,
            largest_target=largest,
            unlabelled=rows.unlabelled,
            is_weighted=rows.weight is not None,
        )

    def __add__(self, other: Self) -> Self:
        return replace(
            self,
            columns=self.columns + other.columns,
            twins=_common_twins(self.twins, other.twins),
            id_values={
                name: _distinct(
                    np.concatenate([values, other.id_values[name]]), self.columns.most_levels
                )
                for name, values in self.id_values.items()
            },
            not_dates=self.not_dates | other.not_dates,
            strata=self.strata + other.strata,
            labels=other.labels | self.labels,
            label_counts=self.label_counts + other.label_counts,
            largest_target=max(self.largest_target, other.largest_target),
            unlabelled=self.unlabelled + other.unlabelled,
        )

    @cached_property
    def rows(self) -> int:
        return sum(counts.total() for _, counts in self.strata)

    def sample_share(self, columns: int = 1, cells: int = SAMPLE_CELLS) -> float:
        """The share of the rows that is enough to judge so many columns by."""
        return min(SAMPLE_ROWS, cells / columns) / self.rows

    def class_counts(self, classes: Sequence[Label]) -> Ints:
        """The blocks that have rows × these classes: how many rows there are."""
        keys = [label_key(label) for label in classes]
        return np.array([[strata[key] for key in keys] for _, strata in self.strata])

    def classes(self, positive: Label | None) -> list[Label]:
        """The labels in order, each in its commonest spelling, and with any `positive` last."""
        labels = [self.labels[group[0]] for group in self.label_counts.spellings()]
        # A block whose numbers all happen to be whole gives them as integers.
        if any(isinstance(label, float) for label in labels):
            labels = [float(x) if type(x) is int and float(x) == x else x for x in labels]
        classes = in_class_order(labels)
        at = UNSEEN if positive is None else class_finder(classes).find(positive)
        if at != UNSEEN:
            classes.append(classes.pop(at))
        return classes


def sampled(blocks: Blocks[RawRows], share: float) -> Blocks[RawRows]:
    """About this share of the rows, which are the same whatever the blocks and the seed."""
    return blocks if share >= 1 else blocks.derive(partial(_drawn, share))


def _drawn(share: float, raw: RawRows) -> RawRows:
    return raw.take(np.flatnonzero(is_drawn(raw.positions, share)))


def mid_ranks(values: Floats) -> Floats:
    """Each value's rank. Tied values share the middle of theirs."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks: Floats = (np.cumsum(counts) - counts / 2)[places]
    return ranks


def keeps_every_level(spec: Spec) -> bool:
    """Whether each level is shrunk by its own evidence, so that none need be pooled."""
    return spec.transform.auto and is_additive(spec) and spec.options.l2 in (None, "auto")


def _capped(counts: LevelCounts, most: int) -> LevelCounts | None:
    if len(counts.rows) > most or sum(map(len, counts.rows)) > MAX_COUNTED_CHARACTERS:
        return None
    return counts


def _may_spell_dates(table: Table, columns: ColumnStats) -> Iterator[str]:
    """The numeric columns of which this block has only dates, or nothing."""
    least, names = columns.numbers.minimum, table.number_names
    yield from compress(names, columns.numbers.missing == len(table))
    in_range = [(first <= least) & (least <= last) for first, last in COMPACT_DATES]
    for at in np.flatnonzero(np.any(in_range, axis=0)):
        values = _distinct(table.numbers[:, at], columns.most_levels)
        examples = values[:: 1 + len(values) // DATE_EXAMPLES].tolist()
        if are_mostly_dates([level_name(value) for value in examples]):
            yield names[at]


def _first_cells(column: Coded) -> list[str]:
    codes = column.codes[column.codes >= 0][:EXAMPLES].tolist()
    return [level_name(column.levels[code]) for code in codes]


def _distinct(values: Floats, most: int) -> Floats:
    return np.unique(values[~np.isnan(values)])[: most + 1]


def _twins(table: Table, columns: ColumnStats) -> list[int]:
    """Only columns whose statistics agree are compared cell by cell."""
    by_name = _signatures(columns)
    keys: list[Hashable] = [by_name[name] for name in table.names]
    if len(set(keys)) == len(keys):
        return list(range(len(keys)))
    shared = Counter(keys)
    return _first_equals(
        [
            (key, _cells(table, columns, name) if shared[key] > 1 else b"")
            for name, key in zip(table.names, keys, strict=True)
        ]
    )


def _signatures(columns: ColumnStats) -> dict[str, Hashable]:
    numbers = columns.numbers
    figures = (numbers.minimum, numbers.maximum, numbers.total, numbers.missing)
    by_column = zip(*(figure.tolist() for figure in figures), strict=True)
    found: dict[str, Hashable] = dict(zip(columns.positions, by_column, strict=True))
    for name, counts in columns.levels.items():
        found[name] = frozenset(counts.rows.items()) if counts else name
    return found


def _cells(table: Table, columns: ColumnStats, name: str) -> bytes:
    if name in columns.positions:
        # Adding 0 makes −0 and 0 the same bytes.
        return (table.numbers[:, columns.positions[name]] + 0.0).tobytes()
    column = table.coded[name]
    hashes = np.array([hash(level_name(level)) for level in (*column.levels, "")])
    return hashes[column.codes].tobytes()


def _common_twins(ours: list[int], theirs: list[int]) -> list[int]:
    return ours if ours == theirs else _first_equals(list(zip(ours, theirs, strict=True)))


def _first_equals(keys: Sequence[Hashable]) -> list[int]:
    first: dict[Hashable, int] = {}
    return [first.setdefault(key, at) for at, key in enumerate(keys)]
