"""Finds the rows that repeat beyond chance, which are one piece of evidence however many they are.

Two flags and a class repeat by nature, and each such row is news. A join that doubled the rows, or
a text that was logged five times, adds nothing. Rows are taken for copies in three cases:

- The whole table is there some number of times over.
- Their features would be expected less than once in a table of this size, yet they recur, and
  with the same target far more often than the target's own shares explain.
- Their features do recur by nature, but so does a target that is too finely measured to tie.

Copies may differ in a *stamp*, such as a batch or a time of loading: an extract that was appended
six times has six of each row.

Most tables with no repeated row cost one pass over a few columns of some of their rows.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from models_core.arrays import Floats, Ints, Mask
from models_core.blocks import Blocks, is_drawn
from models_core.columns.kinds import KINDS
from models_core.features.keys import (
    Repeats,
    cell_keys,
    find_keys,
    mixed_keys,
    row_keys,
    target_keys,
)
from models_core.features.rows import RawRows
from models_core.table import level_name
from models_core.training.scan import ColumnScan, sampled

MOST_ROWS = 500_000
"""A larger table is judged by a sample of this size, which holds all of a row's copies or none."""
PROBED_COLUMNS = 3
PROBED_ROWS = 100_000
PROBED_PAIRS = 10_000
"""A probe of the share √(PROBED_PAIRS / rows) expects 10 ties if one row in 1,000 is a copy."""
CHANCE_CELLS = 1 << 21
FEW_ROWS = 12
"""So few different rows are a table of cases, however often each occurs."""
ROWS_A_LEVEL, FEW_COLUMNS = 10, 4
"""A category with so many rows for each level, which settles a few other columns, is one too."""
FEW_VALUES = 20
"""A number with more values is a measurement, which ties only as its last digit allows."""
TIE_CHANCE = 0.1
"""The most that a measurement's ties count as natural, beside those of a level."""
SHORT_TEXT = 8
"""Each further character halves the chance that two people write the same text."""
MIXED_SHARE, MIXED_TEXT_SHARE = 0.1, 0.5
"""Copies differ in their target at most this often, beside unrelated rows."""
FINE_STEPS = 20
MOST_TIES = 10
"""A target that more rows of the same features share is a tariff, and no copy."""

MOST_STAMPS, FEWEST_OTHERS = 2, 2
FEWEST_TARGETS = 30
TIED_SHARE = 0.2
AGREEMENT = 0.7
"""Two rows with one target agree at least so often in a column that is no stamp."""


def find_repeats(
    blocks: Blocks[RawRows], scan: ColumnScan, kinds: Mapping[str, str]
) -> Repeats | None:
    """The rows that must not be parted, or None. `kinds` has the kind of each feature.

    Besides copies, those are the rows of a tally, which has one weighted row for each class of a
    case. A fit that saw only the case's other classes would predict the opposite of the truth.
    """
    repeats = _repeats_by(blocks, scan, kinds)
    if not repeats and (stamps := _find_stamps(blocks, scan, list(kinds))):
        others = {name: kind for name, kind in kinds.items() if name not in stamps}
        repeats = _repeats_by(blocks, scan, others)
    return repeats


def _repeats_by(
    blocks: Blocks[RawRows], scan: ColumnScan, kinds: Mapping[str, str]
) -> Repeats | None:
    worded = [name for name, kind in kinds.items() if KINDS[kind].has_words]
    # Words alone can learn a text by heart, whatever its other columns hold.
    if 0 < len(worded) < len(kinds) and (repeats := _repeats_in(blocks, scan, worded, worded)):
        return repeats
    texts = [name for name in kinds if name in worded or scan.columns.is_free_text(name)]
    return _repeats_in(blocks, scan, list(kinds), texts)


def _repeats_in(
    blocks: Blocks[RawRows], scan: ColumnScan, names: Sequence[str], texts: Collection[str]
) -> Repeats | None:
    """Compares the rows by these columns, of which `texts` hold free text."""
    share = MOST_ROWS / scan.rows
    may_be_tally = scan.is_weighted and bool(scan.labels)
    if _are_all_distinct(blocks, scan, names, may_be_tally):
        return None
    rows = _gather(blocks, names, share)
    if not rows.has_repeats(may_be_tally):
        return None
    cases = _Cases.of(rows.ordered())
    if len(cases.keys) < len(cases.targets) == len(rows.keys):
        is_tally = cases.sizes[cases.sizes > 1].sum() > len(rows.keys) / 2
        return Repeats(names, None, None, scan.rows) if is_tally else None
    if (times := _times_over(scan, set(names) - set(texts), cases)) > 1:
        return Repeats(names, None, np.array([float(times)]), scan.rows / times, by_target=True)
    is_copied = _copied_cases(blocks, scan, names, texts, cases)
    if share < 1:
        if cases.sizes[is_copied].sum() <= cases.sizes[~is_copied & (cases.sizes > 1)].sum():
            return None
        mean = cases.sizes.mean()
        return Repeats(names, None, np.array([mean]), scan.rows / mean)
    if is_copied.any():
        keys, copies = cases.keys[is_copied], cases.sizes[is_copied]
    elif not scan.labels and (is_tied := _copied_targets(cases)).any():
        parts = [cases.keys[cases.owners[is_tied]], cases.targets[is_tied]]
        keys, copies = mixed_keys(parts, int(is_tied.sum())), cases.ties[is_tied]
    else:
        return None
    order, distinct = np.argsort(keys), scan.rows - int((copies - 1).sum())
    return Repeats(names, keys[order], copies[order].astype(float), distinct, not is_copied.any())


def _are_all_distinct(
    blocks: Blocks[RawRows], scan: ColumnScan, names: Sequence[str], with_any_target: bool
) -> bool:
    """Whether a few columns of fractions tell the rows apart, as they do in most tables."""
    numbers, places = scan.columns.numbers, scan.columns.positions
    probed = [n for n in names if n in places and numbers.total[places[n]] % 1][:PROBED_COLUMNS]
    share = max(PROBED_ROWS / scan.rows, (PROBED_PAIRS / scan.rows) ** 0.5)
    if not probed:
        return False
    return not _Keyed(*blocks.gather(partial(_probe, probed, share))).has_repeats(with_any_target)


def _probe(names: Sequence[str], share: float, raw: RawRows) -> tuple[Ints, Ints]:
    drawn = np.flatnonzero(is_drawn(raw.positions, share))
    raw = replace(raw, table=raw.table.select(names)).take(drawn)
    return row_keys(names, raw), target_keys(raw)


@dataclass(frozen=True)
class _Keyed:
    """Each row's key and target. Past MOST_ROWS, the lowest stay, whatever the blocks."""

    keys: Ints
    targets: Ints

    @classmethod
    def of(cls, names: Sequence[str], share: float, raw: RawRows) -> Self:
        keys, targets = row_keys(names, raw), target_keys(raw)
        if share >= 1:
            return cls(keys, targets)
        chosen = np.flatnonzero(keys < int((share - 0.5) * 2.0**64))
        return cls(keys[chosen], targets[chosen])

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        keys, targets = zip(*((part.keys, part.targets) for part in parts), strict=True)
        return cls(np.concatenate(keys), np.concatenate(targets))

    def ordered(self) -> Self:
        order = np.lexsort((self.targets, self.keys))[:MOST_ROWS]
        return type(self)(self.keys[order], self.targets[order])

    def has_repeats(self, with_any_target: bool) -> bool:
        keys = (
            self.keys if with_any_target else mixed_keys([self.keys, self.targets], len(self.keys))
        )
        return bool((np.diff(np.sort(keys)) == 0).any())


def _gather(blocks: Blocks[RawRows], names: Sequence[str], share: float) -> _Keyed:
    parts: list[_Keyed] = []
    for part in blocks.map(partial(_Keyed.of, names, share)):
        parts.append(part)
        if sum(len(own.keys) for own in parts) > 2 * MOST_ROWS:
            parts = [_Keyed.joined(parts).ordered()]
    return _Keyed.joined(parts)


@dataclass(frozen=True)
class _Cases:
    """A case is all the rows that have the same features."""

    keys: Ints
    sizes: Ints
    """The rows of each case."""
    owners: Ints
    """For each different target within a case: the case's index."""
    targets: Ints
    ties: Ints
    """The rows that have that target in that case."""

    @classmethod
    def of(cls, rows: _Keyed) -> Self:
        keys, cases, sizes = np.unique(rows.keys, return_inverse=True, return_counts=True)
        changes = (np.diff(cases, prepend=-1) != 0) | (np.diff(rows.targets, prepend=0) != 0)
        starts = np.flatnonzero(changes)
        ties = np.diff(starts, append=len(cases))
        return cls(keys, sizes, cases[starts], rows.targets[starts], ties)


def _times_over(scan: ColumnScan, names: Collection[str], cases: _Cases) -> int:
    """How many times over the table holds each row, if once over most of its rows would differ."""
    times, count = int(np.gcd.reduce(cases.ties)), len(cases.ties)
    is_sparse = cases.ties.sum() <= 2 * times * count
    # A balanced design has as many rows for each level of its category.
    is_design = len(cases.keys) <= _most_levels(scan, names)
    return times if count >= 3 * FEW_ROWS and is_sparse and not is_design else 1


def _most_levels(scan: ColumnScan, names: Collection[str]) -> int:
    counts = filter(None, map(scan.columns.levels.get, names))
    return max((len(own.rows) for own in counts), default=0)


def _copied_cases(
    blocks: Blocks[RawRows],
    scan: ColumnScan,
    names: Sequence[str],
    texts: Collection[str],
    cases: _Cases,
) -> Mask:
    """Which cases are unlikely to recur, if such cases do recur and keep their targets."""
    is_copied = np.full(len(cases.keys), False)
    repeated = np.flatnonzero(cases.sizes > 1)
    if not len(repeated) or _is_table_of_cases(scan, set(names) - set(texts), cases):
        return is_copied
    # The targets come first, as they clear most tables of natural repeats without another pass.
    is_mixed = np.bincount(cases.owners) > 1
    if is_mixed[repeated].all():
        return is_copied
    chances = _Chances.learn(blocks, scan, names, texts)
    [found] = blocks.gather(partial(chances.unlikely_among, cases.keys[repeated]))
    unlikely = repeated[np.unique(found)]
    by_chance = chances.twins * cases.sizes.sum()
    if (cases.sizes[unlikely] - 1).sum() <= 3 * by_chance + 3 * by_chance**0.5:
        return is_copied
    _, values = np.unique(cases.targets, return_inverse=True)
    shares = (np.bincount(values, cases.ties) / cases.ties.sum())[values]
    is_pure = np.bincount(cases.owners, cases.ties * shares ** (cases.sizes[cases.owners] - 1))
    mixed_by_chance = (1 - is_pure / cases.sizes)[unlikely].sum()
    allowed = MIXED_TEXT_SHARE if texts else MIXED_SHARE
    is_copied[unlikely] = is_mixed[unlikely].sum() <= allowed * mixed_by_chance
    return is_copied


def _is_table_of_cases(scan: ColumnScan, names: Collection[str], cases: _Cases) -> bool:
    """Such as a price for each plan. Columns that follow from the plan only seem to add variety."""
    count = len(cases.keys) * scan.rows / cases.sizes.sum()
    is_keyed = count <= _most_levels(scan, names) and scan.rows >= ROWS_A_LEVEL * count
    return bool(count < FEW_ROWS or (is_keyed and len(names) <= FEW_COLUMNS))


def _copied_targets(cases: _Cases) -> Mask:
    """Which targets recur within a case, where the case's other targets lie too far apart to."""
    _, values, holders = np.unique(cases.targets, return_inverse=True, return_counts=True)
    is_tied: Mask = (cases.ties > 1) & (cases.ties <= MOST_TIES) & (holders[values] == 1)
    numbers = cases.targets.view(np.float64)
    gaps = np.abs(np.diff(numbers))[np.diff(cases.owners) == 0]
    if len(gaps) < 3:
        return is_tied & False
    tie_chance = float(np.diff(np.unique(numbers)).min() / np.median(gaps))
    is_beyond_chance = is_tied.sum() > FEW_ROWS / 2 + FINE_STEPS * tie_chance * len(numbers) / 2
    return is_tied & (is_beyond_chance and tie_chance * FINE_STEPS <= 1)


@dataclass(frozen=True)
class _Chances:
    """How often a row's features would come up, if each column were drawn on its own."""

    names: Sequence[str]
    texts: Collection[str]
    rows: int
    columns: list[tuple[Ints, Floats, float]]
    """For each column: the sorted keys of values that recur, their log chances, and any other's."""
    twins: float = 0.0
    """For each row, how many unlikely rows are expected to repeat an earlier one."""

    @classmethod
    def learn(
        cls, blocks: Blocks[RawRows], scan: ColumnScan, names: Sequence[str], texts: Collection[str]
    ) -> Self:
        drawn = sampled(blocks, scan.sample_share(len(names), CHANCE_CELLS))
        lengths, *cells = drawn.gather(partial(_lengths_and_cells, names, texts))
        columns = [
            _log_chances(keys, name in scan.columns.positions)
            for name, keys in zip(names, cells, strict=True)
        ]
        expected = cls(names, texts, scan.rows, columns).expected(iter(cells), lengths)
        return cls(names, texts, scan.rows, columns, float(np.mean(expected * (expected < 1)) / 2))

    def expected(self, cells: Iterator[Ints], lengths: Floats) -> Floats:
        """How many rows of the table would have each row's features."""
        total = np.log(self.rows) - np.log(2) * lengths
        for keys, (known, chances, other) in zip(cells, self.columns, strict=True):
            places, is_known = find_keys(known, keys)
            total += np.where(is_known, chances[places], other)
        expected: Floats = np.exp(total)
        return expected

    def unlikely_among(self, repeated: Ints, raw: RawRows) -> list[Ints]:
        """The places among these sorted keys of the block's rows that are unlikely."""
        places, is_repeated = find_keys(repeated, row_keys(self.names, raw))
        places, first = np.unique(places[is_repeated], return_index=True)
        rows = raw.take(np.flatnonzero(is_repeated)[first])
        expected = self.expected(cell_keys(self.names, rows), _lengths(self.texts, rows))
        return [places[expected < 1]]


def _lengths_and_cells(
    names: Sequence[str], texts: Collection[str], raw: RawRows
) -> list[Floats | Ints]:
    return [_lengths(texts, raw), *cell_keys(names, raw)]


def _lengths(texts: Collection[str], raw: RawRows) -> Floats:
    """Each row's characters of text, beyond those of a stock reply."""
    total = np.zeros(len(raw.table))
    for column in (raw.table.coded[name] for name in texts):
        lengths = np.array([*(len(level_name(label)) for label in column.levels), 0])
        total += (lengths - SHORT_TEXT).clip(min=0)[column.codes]
    return total


def _log_chances(cells: Ints, holds_numbers: bool) -> tuple[Ints, Floats, float]:
    keys, counts = np.unique(cells, return_counts=True)
    chances, factor = counts / len(cells), 1.0
    if holds_numbers and len(keys) > FEW_VALUES:
        gaps = np.diff(np.unique(keys.view(np.float64)))
        factor = float(np.clip(gaps.min() / np.median(gaps), 1e-300, TIE_CHANCE))
        # A value that stands out, as 0 or a blank often does, is a level among the measurements.
        chances[counts <= FEW_VALUES * np.median(counts)] *= factor
    is_kept = counts >= min(counts.max(), 2)
    return keys[is_kept], np.log(chances[is_kept]), float(np.log(factor / len(cells)))


def _find_stamps(blocks: Blocks[RawRows], scan: ColumnScan, names: Sequence[str]) -> list[str]:
    """The few of these columns in which rows differ that share a numeric target and all else."""
    if scan.labels or len(names) <= FEWEST_OTHERS:
        return []
    drawn = np.array(blocks.gather(partial(_cells, names, scan.sample_share(len(names)))))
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
    """Some rows' keys of the target and these columns. A target's rows are drawn together."""
    if share < 1:
        hashes = mixed_keys([target_keys(raw)], len(raw.table))
        chosen = np.flatnonzero(hashes < int((share - 0.5) * 2.0**64))
        # A very common target, such as 0, would bring in most of the table.
        raw = raw.take(chosen[: int(2 * share * len(hashes)) + 10])
    return [target_keys(raw), *cell_keys(names, raw)]
