"""Plans the test rows and the folds that `validation` asks for, and draws their rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import add, and_

import numpy as np

from models_core.arrays import Floats, Ints
from models_core.blocks import Blocks, draws
from models_core.columns.cells import are_numbers, numbers_of_labels
from models_core.columns.date_parsing import FormatEvidence, read_dates
from models_core.columns.levels import LevelIndex
from models_core.errors import DataError, Notice, listing, quote
from models_core.features.keys import Repeats
from models_core.features.rows import Choice, RawRows, Rows
from models_core.spec import Spec
from models_core.splits import (
    EVERY_ROW,
    TEST,
    GroupSplit,
    Part,
    RandomSplit,
    SeparateTest,
    SplitPlan,
    TimeSplit,
    segment_edges,
    segments_of,
)
from models_core.table import Coded

SAMPLED_ORDERS = 1_000_000
"""Segments are cut from about this many rows. Their sizes are then counted on all of them."""

Order = Callable[[RawRows], Floats]


def class_indices(finder: LevelIndex, raw: RawRows) -> Ints:
    """Each row's class, or UNSEEN. Regression has the one class 0."""
    if isinstance(raw.target, Coded):
        return finder.recode(raw.target).astype(np.intp)
    return np.zeros(len(raw.table), dtype=np.intp)


def split_order(seed: int, repeats: Repeats | None, raw: RawRows) -> Floats | None:
    """What a split by time or by group sorts the rows by. Repeated rows are a group."""
    groups = _repeats_in(raw, repeats)[0] if raw.groups is None else raw.groups
    if raw.times is not None or groups is None:
        return raw.times
    return draws(groups, seed).astype(np.float64)


@dataclass(frozen=True)
class Selector:
    """What one block must know of the others to find its rows of a part."""

    split: SplitPlan
    finder: LevelIndex
    starts: Ints
    """The `start` of each block that has usable rows."""
    counts: Ints
    """Those blocks × classes: how many usable rows there are."""
    repeats: Repeats | None = None

    def __post_init__(self) -> None:
        if (np.diff(self.starts) <= 0).any():
            raise ValueError("Each block's `start` must be the number of rows before it.")

    @property
    def largest_block(self) -> int:
        return int(self.counts.sum(axis=1).max())

    def __call__(self, part: Part, names: Sequence[str], share: float, raw: RawRows) -> Rows:
        """The block's rows of the part, or a seeded `share` of them, with only these columns."""
        return self.choose(part, share, raw).take(names)

    def choose(self, part: Part, share: float, raw: RawRows) -> Choice:
        count = len(raw.table)
        if isinstance(raw.target, Coded) and not raw.classes:
            raw.classes.append(class_indices(self.finder, raw).astype(np.float64))
        before = self.counts[: np.searchsorted(self.starts, raw.table.start)].sum(axis=0)
        first = int(before.sum())
        fellows, copies = _repeats_in(raw, self.repeats)
        rows = Rows(
            table=raw.table,
            target=raw.classes[0] if isinstance(raw.target, Coded) else raw.target,
            weight=raw.weight,
            serials=np.arange(first, first + count),
            positions=raw.positions,
            exposure=raw.exposure,
            groups=next((k for k in (raw.groups, raw.clusters, fellows) if k is not None), None),
            clusters=raw.clusters,
            times=raw.times,
            copies=copies,
        )
        if part == EVERY_ROW and share >= 1:
            return Choice(rows, None)
        chosen = np.full(count, True)
        if part != EVERY_ROW:
            classes = rows.target.astype(np.intp) if raw.classes else np.zeros(count, np.intp)
            if not raw.places:
                order = split_order(self.split.seed, self.repeats, raw)
                raw.places.append(self.split.places(classes, before, order))
            chosen = self.split.mask(part, classes, raw.places[0])
        if share < 1:
            chosen &= draws(rows.serials, self.split.seed) < int(share * 2.0**64)
        return Choice(rows, np.flatnonzero(chosen))


def with_times(blocks: Blocks[RawRows], spec: Spec) -> Blocks[RawRows]:
    """The same blocks, with a `validation.time` that came as labels read as dates or numbers."""
    name = spec.validation.time
    if name is None:
        return blocks
    pattern = spec.stated_format(name)
    if pattern or not blocks.aggregate(_are_times_numbers, and_):
        pattern = blocks.aggregate(partial(_time_evidence, pattern), add).settle(name)
    return blocks.derive(partial(_read_times, name, pattern))


def plan_split(
    blocks: Blocks[RawRows],
    spec: Spec,
    finder: LevelIndex,
    sizes: Ints,
    fraction: float,
    repeats: Repeats | None,
) -> SplitPlan:
    """The plan for these blocks' own rows, of which `fraction` are tested. `sizes` is by class."""
    validation, seed = spec.validation, spec.seed
    is_asked_for = validation.time is not None or validation.group is not None
    if not is_asked_for and repeats is None:
        return RandomSplit.plan(sizes, fraction, validation.folds, seed)
    share, order = SAMPLED_ORDERS / int(sizes.sum()), partial(_order, seed, repeats)
    orders = np.concatenate(list(blocks.map(partial(_sampled_orders, order, seed, share))))
    edges = segment_edges(orders, fraction)
    if not len(edges) and fraction and is_asked_for:
        raise _one_value(spec)
    counts = blocks.aggregate(partial(_segment_counts, order, edges, finder, len(sizes)), add)
    kind = GroupSplit if validation.time is None else TimeSplit
    return kind.plan(sizes, edges, counts, fraction, validation.folds, seed)


def split_notices(spec: Spec, split: SplitPlan, dates: Sequence[str]) -> Iterator[Notice]:
    """Warns of a split that may mislead. `dates` names all the table's columns of dates."""
    validation = spec.validation
    is_random = validation.time is None and not isinstance(split, SeparateTest)
    if dates and is_random and split.count(TEST):
        message = (
            f"The table has dates in {listing(dates)}, but its test rows were drawn at random, so "
            "the test metrics and intervals may flatter predictions of the future. To test on the "
            f"latest rows, set `validation.time` to {quote(dates[0])}."
        )
        yield Notice(code="random_split_with_dates", message=message, columns=list(dates))
    if isinstance(split, TimeSplit) and (blanks := int(split.sizes.sum() - split.counts.sum())):
        name = spec.roles["validation.time"]
        message = (
            f"{quote(name)} is blank in {blanks:,} of the rows. The model learnt from them, but "
            "the test and the folds left them out. Fill in their times to use them there too."
        )
        yield Notice(code="missing_time", message=message, columns=[name])
    is_enough_rows = RandomSplit.plan(split.sizes, validation.test_fraction, 2, 0).count(TEST)
    if is_enough_rows and not split.count(TEST) and (validation.time or validation.group):
        field = "validation.group" if validation.time is None else "validation.time"
        message = (
            f"There are no test metrics, as `{field}` leaves no rows that could be set apart while "
            "others remain to learn from. Add rows with other values of it, or leave it out."
        )
        yield Notice(code="not_tested", message=message, columns=[spec.roles[field]])


def _repeats_in(raw: RawRows, repeats: Repeats | None) -> tuple[Ints | None, Floats | None]:
    if repeats is None:
        return None, None
    if not raw.repeats:
        raw.repeats.append(repeats.of(raw))
    return raw.repeats[0]


def _are_times_numbers(raw: RawRows) -> bool:
    return raw.time_labels is None or are_numbers(raw.time_labels.levels)


def _time_evidence(stated: str | None, raw: RawRows) -> FormatEvidence:
    assert raw.time_labels is not None
    return FormatEvidence.of(raw.time_labels, raw.positions, stated)


def _read_times(name: str, pattern: str | None, raw: RawRows) -> RawRows:
    if raw.time_labels is None:
        return raw
    if pattern is None:
        return replace(raw, times=numbers_of_labels(raw.time_labels, name, raw.table.start))
    return replace(raw, times=read_dates(raw.time_labels, name, pattern))


def _order(seed: int, repeats: Repeats | None, raw: RawRows) -> Floats:
    order = split_order(seed, repeats, raw)
    assert order is not None
    return order


def _sampled_orders(order: Order, seed: int, share: float, raw: RawRows) -> Floats:
    orders = order(raw)
    if share < 1:
        orders = orders[draws(raw.positions, seed) < int(share * 2.0**64)]
    return orders[~np.isnan(orders)]


def _segment_counts(
    order: Order, edges: Floats, finder: LevelIndex, classes: int, raw: RawRows
) -> Ints:
    """Segments × classes, without the rows that have no time."""
    cells = segments_of(edges, order(raw)) * classes + class_indices(finder, raw)
    return np.bincount(cells, minlength=(len(edges) + 2) * classes).reshape(-1, classes)[:-1]


def _one_value(spec: Spec) -> DataError:
    field = "validation.group" if spec.validation.time is None else "validation.time"
    return DataError(
        "cannot_split",
        f"`{field}` names {quote(spec.roles[field])}, which has fewer than two different values, "
        "so it cannot set test rows apart. Name another column, or leave it out.",
    )
