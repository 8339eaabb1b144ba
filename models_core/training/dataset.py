"""The scanned rows of one training, from which any part can be drawn, measured or sampled."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import Self

import numpy as np
from numpy.typing import NDArray

from models_core.arrays import Floats, Ints
from models_core.blocks import Blocks, draws
from models_core.columns.base import UNSEEN, Column, Input, Stats
from models_core.columns.category import CategoryInput, packed_to_fit
from models_core.columns.kinds import KINDS, default_kind
from models_core.columns.levels import LevelCounts, LevelIndex, class_finder
from models_core.errors import DataError, Notice, listing, quote
from models_core.features.keys import Repeats, whole_keys
from models_core.features.rows import Choice, RawRows, Rows, column_names, usable_rows
from models_core.fingerprints import learn_fingerprints
from models_core.options import Limits
from models_core.spec import ColumnSpec, Spec, Validation
from models_core.spec_checks import no_rows
from models_core.splits import EVERY_ROW, TEST, Part
from models_core.table import Coded, Label, Table, match_key
from models_core.training.dates import DateReading, settle_format, with_dates
from models_core.training.scan import ColumnScan, keeps_every_level
from models_core.training.validation import Selector, class_indices, plan_split

PIECE_CELLS = 1 << 22
MOST_REPEATED_SHARE = 0.5


@dataclass(frozen=True)
class SeparateRows:
    """The usable rows of the test dataset."""

    blocks: Blocks[RawRows]
    starts: Ints
    """The `start` of each block that has any."""
    counts: Ints
    """Those blocks × classes: how many rows there are."""

    @classmethod
    def of(cls, blocks: Blocks[RawRows], classes: Sequence[Label] | None) -> Self:
        work = partial(_count, class_finder(classes or [""]), classes or [""])
        found = {start: counts for start, counts in blocks.map(work) if counts.any()}
        return cls(blocks, np.array([*found]), np.array([*found.values()]))


@contextmanager
def open_test_rows(
    source: Blocks[Table],
    spec: Spec,
    kinds: Mapping[str, str],
    formats: Mapping[str, str],
    classes: Sequence[Label] | None,
) -> Iterator[SeparateRows]:
    """Checks and keeps the rows. `kinds` has the features, and `formats` those that are dates."""
    with _blamed_on_the_test_dataset():
        names = column_names(source)
        spellings = _training_spellings(names, [*kinds, *spec.roles.values()])
        own_spec = _test_spec(spec, kinds, formats, set(spellings))
    with source.derive(partial(_test_rows, own_spec, spellings)).kept() as raw:
        with _blamed_on_the_test_dataset():
            readings = {name: DateReading(settle_format(raw, own_spec, name)) for name in formats}
            blocks = with_dates(raw, readings, [*formats])
            rows = SeparateRows.of(blocks, classes)
            if not len(rows.starts):
                raise no_rows(own_spec)
        yield rows


@dataclass(frozen=True)
class FittedInputs:
    """What was learnt from a part before any fit."""

    part: Part
    inputs: list[Input]
    weight: float
    prior: Floats
    """The target's mean, its mean rate if there is an exposure, or each class's share."""
    mean_exposure: float = 1.0

    def keeping(self, names: Sequence[str]) -> Self:
        """Leaves out the other features. An exposure always stays."""
        wanted = set(names)
        inputs = [c for c in self.inputs if c.name in wanted or not c.is_feature]
        return replace(self, inputs=inputs)

    @property
    def names(self) -> list[str]:
        """The columns that scoring reads: the features, and then any exposure."""
        return [column.name for column in self.inputs]

    @property
    def feature_names(self) -> list[str]:
        return [column.name for column in self.inputs if column.is_feature]


@dataclass(frozen=True)
class PartStats:
    """What the blocks of a part add up to."""

    columns: dict[str, Stats]
    weight: float
    target_totals: Floats
    """The target's weighted sum, or each class's weight."""
    exposure: float
    """The exposure's weighted sum. Without an exposure, it is `weight`."""

    @classmethod
    def of(cls, kinds: dict[str, type[Input]], classes: int, seed: int, rows: Rows) -> Self:
        columns = {}
        for name, kind in kinds.items():
            cells = rows.table.coded.get(name) or rows.table.matrix([name])[:, 0]
            columns[name] = kind.accumulate(Column(cells, rows.weight, rows.serials, seed))
        if classes:
            totals = rows.totals_by(rows.target.astype(np.intp), classes).astype(np.float64)
        else:
            totals = np.array([rows.total(rows.target)])
        weight = float(rows.total_weight)
        exposure = weight if rows.exposure is None else rows.total(rows.exposure)
        return cls(columns, weight, totals, exposure)

    def __add__(self, other: Self) -> Self:
        columns = {name: stats + other.columns[name] for name, stats in self.columns.items()}
        totals = self.target_totals + other.target_totals
        return type(self)(
            columns, self.weight + other.weight, totals, self.exposure + other.exposure
        )


@dataclass(frozen=True)
class _Source:
    blocks: Blocks[RawRows]
    selector: Selector


class Dataset:
    """The usable rows, with the plan that divides them into parts."""

    def __init__(
        self,
        blocks: Blocks[RawRows],
        spec: Spec,
        scan: ColumnScan,
        kinds: dict[str, str],
        limits: Limits,
        repeats: Repeats | None = None,
        test_rows: SeparateRows | None = None,
    ) -> None:
        """`kinds` has the kind of each feature. `test_rows` are another dataset's."""
        self.blocks = blocks
        self.spec = spec
        self.classes: list[Label] | None = (
            scan.classes(spec.positive) if spec.is_classifier else None
        )
        self.kinds = kinds if spec.exposure is None else kinds | {spec.exposure: "exposure"}
        self.limits = limits
        self.columns = scan.columns
        self.repeats = repeats
        self.is_complete = test_rows is None and not any(map(scan.columns.missing, kinds))
        """Whether it is known that no number is missing, in the training rows or the test rows."""

        finder = class_finder(self.classes or [""])
        counts = scan.class_counts(self.classes or [""])
        starts = np.array([start for start, _ in scan.strata])
        fraction = 0.0 if test_rows else spec.validation.test_fraction
        self.split = plan_split(blocks, spec, finder, counts.sum(axis=0), fraction, repeats)
        """The plan of this dataset's own rows. Beside a test dataset, it has no test rows."""
        self._own = _Source(blocks, Selector(self.split, finder, starts, counts, repeats))
        self._separate = test_rows and self._source_of(test_rows)

    def _source_of(self, rows: SeparateRows) -> _Source:
        selector = Selector(self.split, self._own.selector.finder, rows.starts, rows.counts)
        return _Source(rows.blocks, selector)

    @property
    def tested(self) -> Ints:
        """The test rows of each class."""
        return self._separate.selector.counts.sum(axis=0) if self._separate else self.split.tested

    def count(self, part: Part) -> int:
        """How many rows the part has."""
        return int(self.tested.sum()) if part == TEST else self.split.count(part)

    def set_test_apart(self, fitted_inputs: FittedInputs) -> list[Notice]:
        """Takes any training rows out of a test dataset, and refuses one that is mostly those."""
        if not self._separate:
            return []
        inputs, names = fitted_inputs.inputs, fitted_inputs.names
        own = learn_fingerprints(inputs, self.rows(EVERY_ROW, names), self.has_copies)
        if not own.has_seen(self.rows(TEST, names).aggregate(partial(own.count, inputs), add)):
            return []
        tested, count = self._separate.blocks, self.count(TEST)
        keys = np.unique(np.concatenate(tested.collect(partial(whole_keys, names))))
        shared = np.concatenate(self.blocks.collect(partial(_keys_among, keys, names)))
        rest = SeparateRows.of(tested.derive(partial(_without, shared, names)), self.classes)
        repeated = count - int(rest.counts.sum())
        if repeated > MOST_REPEATED_SHARE * count:
            raise DataError(
                "training_data",
                f"Of the {count:,} rows in `validation.dataset_id`, {repeated:,} are training "
                "rows, so it cannot test the model. Leave it out, or name a dataset of other rows.",
            )
        self._separate = self._source_of(rest)
        message = (
            f"Of the {count:,} rows in `validation.dataset_id`, {repeated:,} repeat a training row "
            "and were left out of the test."
        )
        return [Notice(code="training_data", message=message)] if repeated else []

    @property
    def has_copies(self) -> bool:
        """Whether some rows repeat beyond chance."""
        return self.repeats is not None and self.repeats.copies is not None

    @property
    def has_separate_test(self) -> bool:
        """Whether TEST is another dataset, so that TRAIN is the same as EVERY_ROW."""
        return self._separate is not None

    def leave_out(self, names: Sequence[str]) -> None:
        self.kinds = {name: kind for name, kind in self.kinds.items() if name not in names}

    def rows(self, part: Part, names: Sequence[str], share: float = 1.0) -> Blocks[Rows]:
        """These columns of the part's rows, or of a seeded `share` of them."""
        source = self._source(part)
        within = part if source is self._own else EVERY_ROW
        return source.blocks.derive(partial(source.selector, within, names, share))

    def choices(self, part: Part) -> Blocks[Choice]:
        """Where the part's rows are. They must be this dataset's own."""
        return self.blocks.derive(partial(self._own.selector.choose, part, 1.0))

    def _source(self, part: Part) -> _Source:
        return self._separate if self._separate and part == TEST else self._own

    def pieces(self, part: Part, names: Sequence[str], width: int) -> Blocks[Rows]:
        """The rows in blocks that stay small when each row grows to `width` numbers."""
        blocks = self.rows(part, names)
        count = math.ceil(self._source(part).selector.largest_block * width / PIECE_CELLS)
        if count <= 1:
            return blocks
        return blocks.derive(*(partial(_piece, at, count) for at in range(count)))

    def fit_inputs(self, part: Part) -> FittedInputs:
        """Learns means and levels from this part alone, so that no other row leaks in."""
        to_read = {name: kind for name, kind in self.kinds.items() if self._must_read(name, part)}
        kinds = {name: KINDS[kind] for name, kind in to_read.items()}
        work = partial(PartStats.of, kinds, len(self.classes or []), self.spec.seed)
        found = self.rows(part, [*kinds]).aggregate(work, add)
        if self.classes and len(absent := np.flatnonzero(found.target_totals == 0)):
            raise _untrained_classes([self.classes[at] for at in absent])
        stats = {n: found.columns[n] if n in kinds else self.columns.stats(n) for n in self.kinds}
        inputs = self._inputs(stats)
        prior = found.target_totals / found.exposure
        return FittedInputs(part, inputs, found.weight, prior, found.exposure / found.weight)

    def _inputs(self, stats: Mapping[str, Stats]) -> list[Input]:
        """Rare levels are pooled, unless the fit will shrink each by its evidence."""
        kinds, options = self.kinds, self.spec.column_options
        has_words = any(KINDS[kind].has_words for kind in kinds.values())
        # Beside text, a product has a term for each of its levels.
        if not keeps_every_level(self.spec) or (has_words and self.spec.transform.interactions):
            return [KINDS[kinds[n]].from_stats(n, own, options(n)) for n, own in stats.items()]
        classes = len(self.classes or [])
        inputs = [
            CategoryInput.with_every_level(name, own, options(name), classes if classes > 2 else 1)
            if isinstance(own, LevelCounts)
            else KINDS[kinds[name]].from_stats(name, own, options(name))
            for name, own in stats.items()
        ]
        # The text fit learns a variance only for a packed category.
        return packed_to_fit(inputs, 0 if has_words else self.limits.terms // 2)

    def _must_read(self, name: str, part: Part) -> bool:
        """Whether the scan's statistics will not do.

        The mean of a number without gaps is never used, so it may come from all the rows.
        """
        holds_numbers = name in self.columns.positions
        if self.kinds[name] != default_kind(holds_numbers):
            return True
        return part != EVERY_ROW and (not holds_numbers or self.columns.missing(name) > 0)

    def sample(
        self, part: Part, names: Sequence[str], size: int, describe: Callable[[Rows], Floats]
    ) -> Floats:
        """What `describe` makes of a seeded sample of the part's rows, in random order."""
        rows = self.rows(part, names, share_for(size, self.count(part)))
        keys, described = rows.gather(partial(_draw, self.spec.seed, describe))
        return described[np.argsort(keys)[:size]]


def share_for(size: int, rows: int) -> float:
    """The share of the rows to draw for a sample of this size, so that each block's part is small.

    The margin makes a shortfall all but impossible, and even that would be the same for any blocks.
    """
    return (size + 6 * math.sqrt(size) + 20) / rows


@contextmanager
def _blamed_on_the_test_dataset() -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(error.code, f"In the test dataset: {error.detail}") from None


def _training_spellings(names: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """The test dataset's names, with those that the training uses spelled as it spells them."""
    absent = {match_key(name): name for name in set(wanted) - set(names)}
    used = set(wanted)
    return [name if name in used else absent.pop(match_key(name), name) for name in names]


def _test_spec(
    spec: Spec, kinds: Mapping[str, str], formats: Mapping[str, str], present: set[str]
) -> Spec:
    """Every feature has its kind stated. Weights and groups count only if the dataset has them."""
    needed = [name for name in (*kinds, spec.exposure, spec.target) if name is not None]
    if missing := [name for name in needed if name not in present]:
        raise DataError(
            "missing_feature",
            f"There is no column {listing(missing)}. Add it, or train without it.",
        )
    group = spec.validation.group or spec.options.cluster
    return Spec(
        algorithm=spec.algorithm,
        target=spec.target,
        features=list(kinds),
        columns={n: ColumnSpec(kind=kind, format=formats.get(n)) for n, kind in kinds.items()},
        weight=spec.weight if spec.weight in present else None,
        exposure=spec.exposure,
        validation=Validation(group=group if group in present else None),
    )


def _test_rows(spec: Spec, names: Sequence[str], table: Table) -> RawRows:
    return usable_rows(spec, (), table.renamed(names))


def _count(finder: LevelIndex, classes: Sequence[Label], raw: RawRows) -> tuple[int, Ints]:
    """The block's `start`, and its rows of each class."""
    found = class_indices(finder, raw)
    if isinstance(raw.target, Coded) and len(unknown := np.flatnonzero(found == UNSEEN)):
        label = raw.target.levels[raw.target.codes[unknown[0]]]
        raise DataError(
            "unknown_class",
            f"Row {raw.positions[unknown[0]] + 1} has the class {quote(label)}, but the training "
            f"classes are {listing(classes)}. Correct or remove such rows.",
        )
    return raw.table.start, np.bincount(found, minlength=len(classes))


def _keys_among(keys: Ints, names: Sequence[str], raw: RawRows) -> Ints:
    return np.intersect1d(keys, whole_keys(names, raw))


def _without(keys: Ints, names: Sequence[str], raw: RawRows) -> RawRows:
    return raw.take(np.flatnonzero(~np.isin(whole_keys(names, raw), keys)))


def _untrained_classes(classes: Sequence[Label]) -> DataError:
    return DataError(
        "class_not_trained",
        f"No row before the test rows has the class {listing(classes)}. Lower "
        "`validation.test_fraction`, or merge such a class into another.",
    )


def _piece(at: int, count: int, rows: Rows) -> Rows:
    size = len(rows.target)
    return rows.take(slice(at * size // count, (at + 1) * size // count))


def _draw(
    seed: int, describe: Callable[[Rows], Floats], rows: Rows
) -> tuple[NDArray[np.uint64], Floats]:
    return draws(rows.serials, seed), describe(rows)
