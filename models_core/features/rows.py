"""A table's usable rows, with the target and the other roles checked and set apart."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from hashlib import blake2b
from typing import Any, Self, cast

import numpy as np

from models_core.arrays import Floats, Ints, Mask
from models_core.blocks import Blocks, LocalBlocks
from models_core.columns.cells import numbers_of_labels
from models_core.columns.date_parsing import remembering
from models_core.columns.exposure import invalid_exposure
from models_core.columns.kinds import KINDS
from models_core.errors import DataError, Notice, quote
from models_core.options import LARGEST_WEIGHT
from models_core.spec import Spec
from models_core.spec_checks import not_numeric
from models_core.table import BLANK, Coded, Label, Table, level_name, match_key

BLANK_KEY = int(np.iinfo(np.int64).min)
"""The bits of −0.0, which no number is given as its key."""

BLOCK_CELLS = 1 << 21
BLOCK_ROWS = 1 << 16
POINTER_BYTES = 8


def label_key(label: Label) -> str:
    """The spelling by which two labels count as the same."""
    return match_key(level_name(label))


def group_keys(table: Table, name: str) -> Ints:
    """A number for each row that equal cells share. A blank's is BLANK_KEY."""
    if name in table.coded:
        return label_keys(table.coded[name])
    return number_keys(table.matrix([name])[:, 0])


def number_keys(numbers: Floats) -> Ints:
    """Each number's own bits."""
    keys = (numbers + 0.0).view(np.int64)
    keys[np.isnan(numbers)] = BLANK_KEY
    return keys


def label_keys(column: Coded) -> Ints:
    """A 64-bit hash of each row's label."""
    keys = np.full(len(column.levels) + 1, BLANK_KEY)
    # Some of a block's rows still have all of its levels.
    for at in np.flatnonzero(np.bincount(column.codes + 1)[1:]).tolist():
        keys[at] = _hashed(label_key(column.levels[at]))
    return keys[column.codes]


@dataclass(frozen=True)
class RawRows:
    """One block's usable rows. Their labels are not yet matched with those of other blocks."""

    table: Table
    """The features, and then any exposure."""
    target: Floats | Coded
    weight: Floats | None
    unlabelled: int
    """How many rows were dropped for a missing target."""
    positions: Ints
    """Each row's place in the user's table, counted from 0."""
    exposure: Floats | None = None
    groups: Ints | None = None
    """The `group_keys` of `validation.group`."""
    clusters: Ints | None = None
    """The `group_keys` of `options.cluster`."""
    times: Floats | None = None
    """`validation.time`, as its own number or as days since 1970."""
    dates: Mapping[str, Coded] = field(default_factory=dict)
    """The labels of each column that is or may become the time, whether or not it is a feature.
    Only all the blocks together show how to read them."""
    places: list[Ints] = field(default_factory=list)
    """A memo of `SplitPlan.places`, which is the same on every pass but is not known at first."""
    classes: list[Floats] = field(default_factory=list)
    """Likewise, a memo of each row's class."""
    repeats: list[tuple[Ints, Floats | None]] = field(default_factory=list)
    """Likewise, a memo of `Repeats.of`."""

    @property
    def nbytes(self) -> int:
        labelled = {**self.table.coded, **self.dates}.values()
        labels = [label for column in labelled for label in column.levels]
        levels = sum(map(sys.getsizeof, labels)) + POINTER_BYTES * len(labels)
        arrays = sum(array.nbytes for array in _arrays(self).values())
        # The memos, and a classifier's codes, take about three numbers a row.
        return self.table.nbytes + levels + arrays + 24 * len(self.table)

    def take(self, rows: Ints) -> Self:
        taken: dict[str, Any] = {name: array[rows] for name, array in _arrays(self).items()}
        if isinstance(self.target, Coded):
            taken["target"] = self.target.take(rows)
        taken["dates"] = {name: own.take(rows) for name, own in self.dates.items()}
        table = self.table.take(rows)
        return replace(self, table=table, places=[], classes=[], repeats=[], **taken)


@dataclass(frozen=True)
class Rows:
    """One block's rows of a part."""

    table: Table
    target: Floats
    """For classifiers, the class's index."""
    weight: Floats | None
    serials: Ints
    """Each row's number among all the usable rows."""
    positions: Ints | None = None
    """Each row's place in the user's table, counted from 0."""
    exposure: Floats | None = None
    groups: Ints | None = None
    """A key that rows share if they are not independent: as a group, a cluster or copies."""
    clusters: Ints | None = None
    """A key for each row's `options.cluster`."""
    times: Floats | None = None
    """`validation.time`, as its own number or as days since 1970. A blank is NaN."""
    copies: Floats | None = None
    """Where rows repeat beyond chance: how many rows, itself included, count as one with each."""

    @property
    def nbytes(self) -> int:
        return self.table.nbytes + sum(array.nbytes for array in _arrays(self).values())

    def take(self, rows: slice | Ints) -> Self:
        taken: dict[str, Any] = {name: array[rows] for name, array in _arrays(self).items()}
        return replace(self, table=self.table.take(rows), **taken)

    def total(self, values: Floats) -> float:
        """The weighted sum of a value for each row."""
        return float(values.sum() if self.weight is None else (values * self.weight).sum())

    def totals_by(self, groups: Ints, count: int) -> Floats:
        """The weight in each of `count` groups: whole numbers, if the rows are unweighted."""
        return cast(Floats, np.bincount(groups, self.weight, count))

    @property
    def total_weight(self) -> float:
        return len(self.target) if self.weight is None else float(self.weight.sum())


@dataclass(frozen=True)
class Choice:
    """All of a block's rows, and which of them are wanted. Nothing has been copied yet."""

    rows: Rows
    chosen: Ints | None
    """None is all of them."""

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes + (0 if self.chosen is None else self.chosen.nbytes)

    def take(self, names: Sequence[str]) -> Rows:
        """These columns of the chosen rows."""
        rows = replace(self.rows, table=self.rows.table.select(names))
        return rows if self.chosen is None else rows.take(self.chosen)


def as_blocks(data: Table | Blocks[Table]) -> Blocks[Table]:
    """Cuts a table into blocks that are views of it."""
    if not isinstance(data, Table):
        return data
    step = min(max(BLOCK_CELLS // max(len(data.names), 1), 1), BLOCK_ROWS)
    slices = [slice(start, start + step) for start in range(0, max(len(data), 1), step)]
    return LocalBlocks([partial(data.take, rows) for rows in slices])


def column_names(source: Blocks[Table]) -> list[str]:
    """The names of the first block's columns."""
    return source.in_one_place(_first_names)


def usable_rows(
    spec: Spec,
    ignored: Sequence[str],
    table: Table,
    codes: Sequence[str] = (),
    dates: Sequence[str] = (),
) -> RawRows:
    """The rows that have a target, and neither a weight nor an exposure of 0.

    `spec` must spell the columns as the table does. The `ignored` features are left out, and the
    numbers in `codes` become labels. The `dates` are kept aside, in case one becomes the time.
    """
    target, weight = _target(spec, table), _role_numbers(spec, table, "weight")
    is_labelled = target.codes != BLANK if isinstance(target, Coded) else ~np.isnan(target)
    is_weighted = np.full(len(table), True) if weight is None else weight != 0
    exposure = _role_numbers(spec, table, "exposure")
    names = [name for name in spec.feature_names(table.names) if name not in ignored]
    if spec.exposure is not None:
        names.append(spec.exposure)
    features = _as_declared(spec, table.select(names), codes)
    group, cluster = spec.validation.group, spec.options.cluster
    rows = RawRows(
        table=features,
        target=target,
        weight=weight,
        unlabelled=int((is_weighted & ~is_labelled).sum()),
        positions=np.arange(table.start, table.start + len(table)),
        exposure=exposure,
        groups=None if group is None else group_keys(table, group),
        clusters=None if cluster is None else group_keys(table, cluster),
    )
    rows = _with_time(spec, table, rows, dates)
    is_usable = is_labelled & is_weighted
    if exposure is not None and not isinstance(target, Coded):
        # Nothing can happen without exposure, so such a row says nothing of the rate.
        is_usable &= (exposure != 0) | (target != 0)
    if not is_usable.all():
        rows = rows.take(np.flatnonzero(is_usable))
    _check(spec, rows)
    return rows


def date_columns(kinds: Mapping[str, str]) -> list[str]:
    """The names whose kind holds dates."""
    return [name for name, kind in kinds.items() if "format" in KINDS[kind].options]


def unlabelled_notices(target: str, count: int) -> list[Notice]:
    """The warning for rows that had no target, if there were any."""
    if not count:
        return []
    rows = "1 row" if count == 1 else f"{count} rows"
    message = (
        f"Dropped {rows} with no value of the target {quote(target)}. "
        "Fill the target in to use such rows."
    )
    return [Notice(code="missing_target", message=message, columns=[target])]


def _hashed(text: str) -> int:
    if not text:
        return BLANK_KEY
    digest = blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


def _first(is_wrong: Mask) -> int | None:
    return int(is_wrong.argmax()) if is_wrong.any() else None


def _arrays(rows: RawRows | Rows) -> dict[str, Floats | Ints]:
    """The fields that hold a number for each row."""
    return {name: value for name, value in vars(rows).items() if isinstance(value, np.ndarray)}


def _first_names(loaders: Sequence[Callable[[], Table]]) -> list[str]:
    return list(loaders[0]().names)


def _with_time(spec: Spec, table: Table, rows: RawRows, dates: Sequence[str]) -> RawRows:
    name = spec.validation.time
    if name is not None and name not in table.coded and spec.stated_format(name) is None:
        return replace(rows, times=_numbers(table, name, "time"))
    # Where a column is also a feature, the two share one parse.
    labels = {
        own: remembering(rows.table.coded.get(own) or table.categories(own))
        for own in (dates if name is None else [name])
    }
    return replace(rows, dates=labels)


def _check(spec: Spec, rows: RawRows) -> None:
    if rows.weight is not None:
        _check_weights(spec, rows.weight, rows.positions)
    if not isinstance(rows.target, Coded):
        _check_targets(spec, rows.target, rows.positions)
        if rows.exposure is not None:
            _check_exposures(spec, rows.exposure, rows.target, rows.positions)
    if rows.clusters is not None:
        _check_clusters(spec, rows.clusters == BLANK_KEY, rows.positions)


def _check_weights(spec: Spec, weight: Floats, positions: Ints) -> None:
    """Refuses the first weight that is blank, negative or out of range."""
    at = _first(~((weight >= 1 / LARGEST_WEIGHT) & (weight <= LARGEST_WEIGHT)))
    if at is not None:
        value = "missing" if np.isnan(weight[at]) else float(weight[at])
        raise DataError(
            "invalid_weight",
            f"The weight {quote(spec.weight)} is {value} in row {positions[at] + 1}. Give every "
            f"row a positive weight, from {1 / LARGEST_WEIGHT:g} to {LARGEST_WEIGHT:g}, or 0 to "
            "leave it out.",
        )


def _check_targets(spec: Spec, target: Floats, positions: Ints) -> None:
    """Refuses the first target that the family cannot have."""
    family = spec.family
    at = _first(family.invalid_targets(target))
    if at is not None:
        remedy = "tweedie, which allows 0" if target[at] == 0 else "linear"
        raise DataError(
            "invalid_target",
            f"The target {quote(spec.target)} is {target[at]:g} in row {positions[at] + 1}, but "
            f"for {family.name} it must be {family.target_rule}. Correct or remove such rows, or "
            f"use the algorithm {remedy}.",
        )


def _check_exposures(spec: Spec, exposure: Floats, target: Floats, positions: Ints) -> None:
    """Refuses the first exposure that is blank or negative, or 0 beside a target that is not."""
    name = spec.roles["exposure"]
    at = _first(~(exposure >= 0))
    if at is not None:
        raise invalid_exposure(name, int(positions[at]), exposure[at])
    at = _first((exposure == 0) & (target != 0))
    if at is not None:
        raise DataError(
            "invalid_exposure",
            f"The exposure {quote(name)} is 0 in row {positions[at] + 1}, where the target "
            f"{quote(spec.target)} is {target[at]:g}. With no exposure, the target can only be 0. "
            "Correct or remove such rows.",
        )


def _check_clusters(spec: Spec, is_blank: Mask, positions: Ints) -> None:
    """Refuses the first row that has no cluster."""
    at = _first(is_blank)
    if at is not None:
        raise DataError(
            "missing_cluster",
            f"The cluster {quote(spec.options.cluster)} is blank in row {positions[at] + 1}. Give "
            "every row a cluster; a row that stands alone can have one of its own.",
        )


def _as_declared(spec: Spec, table: Table, codes: Sequence[str]) -> Table:
    """Turns numbers into labels, and labels into numbers, where a column's kind asks for that."""
    coded, read = dict(table.coded), {}
    dates = set(date_columns(spec.declared_kinds))
    for name, kind in spec.declared_kinds.items():
        if KINDS[kind].holds_numbers and name in coded:
            read[name] = numbers_of_labels(coded.pop(name), name, table.start)
        elif not KINDS[kind].holds_numbers and name in table.number_names:
            coded[name] = table.categories(name)
    for name in coded:
        if spec.transform.auto or name in dates:
            coded[name] = remembering(coded[name])
    coded |= {name: table.categories(name) for name in codes}
    numeric = [name for name in table.names if name not in coded]
    if read:
        columns = [read[n] if n in read else table.matrix([n])[:, 0] for n in numeric]
        return Table(table.names, np.array(columns).T, coded, table.start)
    return Table(table.names, table.matrix(numeric), coded, table.start)


def _target(spec: Spec, table: Table) -> Floats | Coded:
    if not spec.is_classifier:
        return _numbers(table, spec.target, "target")
    return table.categories(spec.target).blanked(lambda label: not level_name(label))


def _role_numbers(spec: Spec, table: Table, role: str) -> Floats | None:
    return _numbers(table, spec.roles[role], role) if role in spec.roles else None


def _numbers(table: Table, name: str, role: str) -> Floats:
    if name in table.coded:
        raise not_numeric(role, name)
    # A view would hold on to the whole matrix, even where the features are a copy.
    return table.matrix([name])[:, 0].copy()
