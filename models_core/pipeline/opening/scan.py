"""The first pass over the rows: all that decides the classes and each column's role."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from models_core.arrays import Floats
from models_core.data.table import Coded, Label, Table, level_name
from models_core.features.rows import RawRows, label_key
from models_core.inputs.encoded import UNSEEN
from models_core.inputs.ids import is_named_like_id
from models_core.inputs.levels import LevelCounts, class_finder, in_class_order
from models_core.pipeline.opening.tally import MAX_COUNTED_LEVELS, Tally
from models_core.records.options import Limits
from models_core.schema.checks import too_many_classes
from models_core.schema.spec import Spec


@dataclass(frozen=True)
class ColumnScan:
    names: tuple[str, ...]
    tally: Tally
    twins: list[int]
    """For each of `names`, the first column that equals it in every row."""
    id_values: dict[str, Floats]
    """The distinct values of numeric columns named like IDs, up to MAX_COUNTED_LEVELS."""
    strata: list[tuple[int, Counter[str]]]
    """Each block's `start`, and its rows by `label_key`. Regression has the one key ""."""
    labels: dict[str, Label]
    """By `level_name`, in the type that each first came in."""
    label_counts: LevelCounts
    largest_target: float
    unlabelled: int

    @classmethod
    def of(cls, spec: Spec, limits: Limits, rows: RawRows) -> Self:
        table, target = rows.table, rows.target
        tally = Tally.of(table, rows.weight)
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
            name: _distinct(table.numbers[:, at])
            for name, at in tally.positions.items()
            if is_named_like_id(name)
        }
        return cls(
            names=table.names,
            tally=tally,
            twins=_twins(table, tally),
            id_values=id_values,
            strata=[(table.start, strata)] if len(table) else [],
            labels=labels,
            label_counts=counts,
            largest_target=largest,
            unlabelled=rows.unlabelled,
        )

    def __add__(self, other: Self) -> Self:
        return replace(
            self,
            tally=self.tally + other.tally,
            twins=_common_twins(self.twins, other.twins),
            id_values={
                name: _distinct(np.concatenate([values, other.id_values[name]]))
                for name, values in self.id_values.items()
            },
            strata=self.strata + other.strata,
            labels=other.labels | self.labels,
            label_counts=self.label_counts + other.label_counts,
            largest_target=max(self.largest_target, other.largest_target),
            unlabelled=self.unlabelled + other.unlabelled,
        )

    @property
    def rows(self) -> int:
        return sum(counts.total() for _, counts in self.strata)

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


def _distinct(values: Floats) -> Floats:
    return np.unique(values[~np.isnan(values)])[:MAX_COUNTED_LEVELS]


def _twins(table: Table, tally: Tally) -> list[int]:
    """Only columns whose tallies agree are compared cell by cell."""
    by_name = _fingerprints(tally)
    keys: list[Hashable] = [by_name[name] for name in table.names]
    if len(set(keys)) == len(keys):
        return list(range(len(keys)))
    shared = Counter(keys)
    return _first_equals(
        [
            (key, _cells(table, tally, name) if shared[key] > 1 else b"")
            for name, key in zip(table.names, keys, strict=True)
        ]
    )


def _fingerprints(tally: Tally) -> dict[str, Hashable]:
    numbers = tally.numbers
    figures = (numbers.minimum, numbers.maximum, numbers.total, numbers.missing)
    by_column = zip(*(figure.tolist() for figure in figures), strict=True)
    found: dict[str, Hashable] = dict(zip(tally.positions, by_column, strict=True))
    for name, counts in tally.levels.items():
        found[name] = frozenset(counts.rows.items()) if counts else name
    return found


def _cells(table: Table, tally: Tally, name: str) -> bytes:
    if name in tally.positions:
        # Adding 0 makes −0 and 0 the same bytes.
        return (table.numbers[:, tally.positions[name]] + 0.0).tobytes()
    column = table.coded[name]
    hashes = np.array([hash(level_name(level)) for level in (*column.levels, "")])
    return hashes[column.codes].tobytes()


def _common_twins(ours: list[int], theirs: list[int]) -> list[int]:
    return ours if ours == theirs else _first_equals(list(zip(ours, theirs, strict=True)))


def _first_equals(keys: Sequence[Hashable]) -> list[int]:
    first: dict[Hashable, int] = {}
    return [first.setdefault(key, at) for at, key in enumerate(keys)]
