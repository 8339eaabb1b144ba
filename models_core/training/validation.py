"""Plans the test rows and the folds that `validation` asks for, and draws their rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import add, and_

import numpy as np

from models_core.arrays import Floats, Ints
from models_core.blocks import Blocks, draws, is_drawn
from models_core.columns.cells import are_numbers, numbers_of_labels
from models_core.columns.date_parsing import read_dates
from models_core.columns.levels import LevelIndex
from models_core.errors import DataError, Notice, quote
from models_core.features.keys import Repeats
from models_core.features.rows import Choice, RawRows, Rows
from models_core.spec import Spec
from models_core.splits import (
    EVERY_ROW,
    TEST,
    TRAIN,
    GroupSplit,
    Part,
    RandomSplit,
    SplitPlan,
    TimeGroupSplit,
    TimeSplit,
    segment_edges,
    segments_of,
)
from models_core.table import Coded

SAMPLED_ORDERS = 1_000_000
"""Segments are cut from about this many rows. Their sizes are then counted on all of them."""
HELD_GROUP_EVERY = 3
LEAST_UNSHARED = 0.5
"""If fewer of the earlier rows are of groups that have ended, the groups last, as shops do."""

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
        chosen = is_drawn(rows.serials, share, self.split.seed)
        if part != EVERY_ROW:
            classes = rows.target.astype(np.intp) if raw.classes else np.zeros(count, np.intp)
            if not raw.places:
                order = split_order(self.split.seed, self.repeats, raw)
                places = self.split.places(classes, before, order)
                raw.places.append(self.split.among_groups(places, raw.groups))
            chosen &= self.split.mask(part, classes, raw.places[0])
        return Choice(rows, np.flatnonzero(chosen))


def is_time_a_date(blocks: Blocks[RawRows], spec: Spec) -> bool:
    """Whether there is a `validation.time`, and it holds dates and not numbers."""
    name = spec.validation.time
    if name is None:
        return False
    return bool(spec.stated_format(name)) or not blocks.aggregate(partial(_are_numbers, name), and_)


def with_times(blocks: Blocks[RawRows], name: str, pattern: str | None) -> Blocks[RawRows]:
    """The same blocks, with this of their `dates` as the time. With no format, it holds numbers."""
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
    orders = np.concatenate(blocks.collect(partial(_sampled_orders, order, seed, share)))
    edges = segment_edges(orders, fraction)
    if not len(edges) and fraction and is_asked_for:
        raise _one_value(spec)
    counts = blocks.aggregate(partial(_segment_counts, order, edges, finder, len(sizes)), add)
    kind = GroupSplit if validation.time is None else TimeSplit
    split = kind.plan(sizes, edges, counts, fraction, validation.folds, seed)
    if spec.family.link == "log":
        events = blocks.aggregate(partial(_segment_events, order, edges), add)
        split = replace(split, has_events=events > 0)
    if isinstance(split, TimeSplit) and validation.group is not None:
        return _by_new_groups(blocks, split, finder)
    return split


def split_notices(spec: Spec, split: SplitPlan, wild: int = 0) -> Iterator[Notice]:
    """Warns of rows that the split cannot use, but for `wild` dates, which have their own."""
    validation = spec.validation
    if isinstance(split, TimeSplit) and (
        blanks := int(split.sizes.sum() - split.counts.sum()) - wild
    ):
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


def _are_numbers(name: str, raw: RawRows) -> bool:
    return name not in raw.dates or are_numbers(raw.dates[name].levels)


def _read_times(name: str, pattern: str | None, raw: RawRows) -> RawRows:
    if name not in raw.dates:
        return raw
    if pattern is None:
        return replace(raw, times=numbers_of_labels(raw.dates[name], name, raw.table.start))
    return replace(raw, times=read_dates(raw.dates[name], name, pattern))


def _order(seed: int, repeats: Repeats | None, raw: RawRows) -> Floats:
    order = split_order(seed, repeats, raw)
    assert order is not None
    return order


def _sampled_orders(order: Order, seed: int, share: float, raw: RawRows) -> Floats:
    orders = order(raw)[is_drawn(raw.positions, share, seed)]
    return orders[~np.isnan(orders)]


def _segment_counts(
    order: Order, edges: Floats, finder: LevelIndex, classes: int, raw: RawRows
) -> Ints:
    """Segments × classes, without the rows that have no time."""
    cells = segments_of(edges, order(raw)) * classes + class_indices(finder, raw)
    return np.bincount(cells, minlength=(len(edges) + 2) * classes).reshape(-1, classes)[:-1]


def _segment_events(order: Order, edges: Floats, raw: RawRows) -> Ints:
    """Each segment's rows whose target is not 0."""
    segments = segments_of(edges, order(raw))[raw.target != 0]
    return np.bincount(segments, minlength=len(edges) + 2)[:-1]


def _by_new_groups(blocks: Blocks[RawRows], split: TimeSplit, finder: LevelIndex) -> TimeGroupSplit:
    keys, last = _greatest_by_key(*blocks.gather(partial(_last_segments, split.edges)))
    is_held = draws(keys, split.seed).argsort().argsort() % HELD_GROUP_EVERY == 0

    def planned(lasting: bool) -> TimeGroupSplit:
        plan = TimeGroupSplit.of(split, keys, None if lasting else last, is_held)
        return plan.counted(blocks.aggregate(partial(_side_counts, plan, finder), add))

    plan = planned(lasting=False)
    earlier = TRAIN if split.count(TEST) else Part(fold=split.folds - 1)
    unshared = plan.sides[0, split.segments(earlier)].sum()
    return plan if unshared >= LEAST_UNSHARED * split.count(earlier) else planned(lasting=True)


def _last_segments(edges: Floats, raw: RawRows) -> tuple[Ints, Ints]:
    assert raw.groups is not None
    assert raw.times is not None
    return _greatest_by_key(raw.groups, segments_of(edges, np.nan_to_num(raw.times, nan=-np.inf)))


def _greatest_by_key(keys: Ints, values: Ints) -> tuple[Ints, Ints]:
    distinct, places = np.unique(keys, return_inverse=True)
    greatest = np.zeros(len(distinct), dtype=np.intp)
    np.maximum.at(greatest, places, values)
    return distinct, greatest


def _side_counts(plan: TimeGroupSplit, finder: LevelIndex, raw: RawRows) -> Ints:
    assert raw.times is not None
    places = plan.among_groups(segments_of(plan.edges, raw.times), raw.groups)
    return plan.count_sides(class_indices(finder, raw), places)


def _one_value(spec: Spec) -> DataError:
    field = "validation.group" if spec.validation.time is None else "validation.time"
    return DataError(
        "cannot_split",
        f"`{field}` names {quote(spec.roles[field])}, which has fewer than two different values, "
        "so it cannot set test rows apart. Name another column, or leave it out.",
    )
