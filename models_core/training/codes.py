"""Finds the columns of whole numbers that are codes, such as a postcode, and so are levels.

A code is known by its name, or else by its behaviour: its values look like codes, the target
differs from one to the next by far more than chance, and neighbours are no more alike than any two.
A measurement of a group carries the group's effect too, so any sign of one keeps it a number.
"""

import re
from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy import special

from models_core.arrays import Floats, Ints
from models_core.blocks import Blocks
from models_core.columns.names import OWNERS_OF_IDS, is_named_like_code, is_named_like_measure
from models_core.features.keys import cell_keys, mixed_keys, row_keys, target_keys
from models_core.features.rows import RawRows, label_keys
from models_core.spec import Spec
from models_core.table import Coded
from models_core.training.prepare import is_id, spans_compact_dates
from models_core.training.scan import ColumnScan, mid_ranks, sampled

ROWS_A_VALUE = 3
MANY_OWNERS = 1_000
"""A column called `user` whose whole numbers span so many has too few rows of each to test."""
LEAST_VALUES = 20
"""Fewer values of a measurement may look unordered by luck."""
LEAST_LONG_VALUES = 5
"""For values that are all of one length, from four digits."""
FIRST_YEAR, LAST_YEAR = 1800, 2100
NUMBERED_SHARE, SCATTERED_SHARE = 0.7, 0.3
"""The share of the whole numbers in their range that such codes take."""
NATURAL_REPEATS = 10
FEW_TARGETS = 20
ROUND_SHARE = 0.8
"""Of a price list's values, at least so many end in 0, 5 or 9."""
TWIN_SHARE = 0.8
TREND_CHANCE = 0.01
UNORDERED = 0.6
"""The least von Neumann ratio of the values' effects. It is 1 for shuffled ones, 0 for smooth."""
CHANCE = 1e-6
LEAST_SIGNAL = 3.0
"""The least ratio of the steps between neighbours' effects to what noise would make, squared."""


def find_codes(blocks: Blocks[RawRows], spec: Spec, scan: ColumnScan) -> list[str]:
    """The numeric features that are codes, and of which the request says nothing else."""
    numbers, settled = scan.columns.numbers, {*spec.declared_kinds, *spec.roles.values()}
    codes, owners, suspects = [], [], []
    for name, at in scan.columns.positions.items():
        low, high = float(numbers.minimum[at]), float(numbers.maximum[at])
        # A flag of 0 and 1 is the same model either way.
        is_whole = low < high - 1 and low.is_integer() and high.is_integer()
        if name in settled or not is_whole or spans_compact_dates(scan, name):
            continue
        if (values := scan.id_values.get(name)) is None:
            if (
                spec.transform.auto
                and re.fullmatch(OWNERS_OF_IDS, name.lower())
                and high - low >= MANY_OWNERS
            ):
                owners.append(name)
            elif 0 <= low <= high + 1 - LEAST_VALUES and not is_named_like_measure(name):
                suspects.append(name)
        elif is_named_like_code(name) and not (values % 1).any() and not is_id(scan, name):
            codes.append(name)
    if owners:
        _, columns = _sample(blocks, scan, owners)
        codes += [n for n, own in zip(owners, columns, strict=True) if not np.nansum(own % 1)]
    # New groups would have new values, of which levels know nothing.
    if not suspects or spec.validation.group or scan.rows < ROWS_A_VALUE * LEAST_LONG_VALUES:
        return codes
    ranks, columns = _sample(blocks, scan, suspects)
    found = zip(suspects, columns, strict=True)
    alike = {name: values for name, values in found if _behaves_like_code(values, ranks)}
    return codes + [
        name
        for name, values in alike.items()
        if np.nanmin(values) <= 1 or not _has_twin(blocks, spec, scan, name)
    ]


def _sample(
    blocks: Blocks[RawRows], scan: ColumnScan, names: Sequence[str]
) -> tuple[Floats, Floats]:
    """The target's ranks, and columns × rows of these columns, for some of the rows."""
    drawn = sampled(blocks, scan.sample_share(len(names)))
    cases, keys, target, values = drawn.gather(partial(_evidence, names))
    kept = _without_copies(cases, keys, target)
    return mid_ranks(target[kept]), values[kept].T


def _without_copies(cases: Ints, keys: Ints, target: Floats) -> Ints:
    """The rows that are evidence. `cases` hashes their features, and `keys` their targets too.

    Rows repeat by nature where the target has few values, and the same features get several.
    """
    _, first, copies = np.unique(keys, return_index=True, return_counts=True)
    _, outcomes = np.unique(cases[first], return_counts=True)
    is_mixed = 2 * np.count_nonzero(outcomes > 1) > len(outcomes)
    is_frequent = len(first) * NATURAL_REPEATS <= len(keys)
    if is_mixed and is_frequent and len(np.unique(target)) <= FEW_TARGETS:
        return first.repeat(copies // np.gcd.reduce(copies))
    return first


def _evidence(names: Sequence[str], raw: RawRows) -> tuple[Ints, Ints, Floats, Floats]:
    target = label_keys(raw.target).astype(float) if isinstance(raw.target, Coded) else raw.target
    if raw.exposure is not None:
        target = target / raw.exposure
    cases = row_keys(raw.table.names, raw)
    keys = mixed_keys([cases, target_keys(raw)], len(cases))
    return cases, keys, target, raw.table.matrix(names)


def _has_twin(blocks: Blocks[RawRows], spec: Spec, scan: ColumnScan, name: str) -> bool:
    """Whether another column makes the same groups, as a year does for a figure joined by year."""
    names = list(dict.fromkeys([name, *scan.names, *filter(None, [spec.exposure])]))
    own, *others = sampled(blocks, scan.sample_share(len(names))).gather(partial(_cells, names))
    count = len(np.unique(own))
    return 2 * count <= len(own) and any(
        len(np.unique(other)) >= TWIN_SHARE * count
        and TWIN_SHARE * len(np.unique(mixed_keys([own, other], len(own)))) <= count
        for other in others
    )


def _cells(names: Sequence[str], raw: RawRows) -> list[Ints]:
    return [*cell_keys(names, raw)]


def _behaves_like_code(values: Floats, ranks: Floats) -> bool:
    """Compares the steps between neighbouring values' mean ranks with noise and with their spread.

    The ratio of the steps to the spread is von Neumann's (1941), here with the noise taken out.
    """
    is_present = ~np.isnan(values)
    values, ranks = values[is_present], ranks[is_present]
    distinct, places, rows = np.unique(values, return_inverse=True, return_counts=True)
    count = len(distinct)
    if count < LEAST_LONG_VALUES or len(values) < ROWS_A_VALUE * count or (distinct % 1).any():
        return False
    if not _look_like_codes(distinct, rows):
        return False
    means = np.bincount(places, ranks) / rows
    noise = np.sum((ranks - means[places]) ** 2) / (len(values) - count) / rows
    steps = np.diff(means) ** 2
    # Each step is weighted by its precision, or the noise of a few rare values would decide.
    weights = 1 / (1 / rows[1:] + 1 / rows[:-1])
    step, step_noise = (np.average(s, weights=weights) for s in (steps, noise[1:] + noise[:-1]))
    spread = np.average((means - ranks.mean()) ** 2 - noise, weights=rows) * count / (count - 1)
    # Successive steps share a mean, which leaves them about two thirds of their freedom.
    by_chance = special.fdtri(2 * (count - 1) / 3, len(values) - count, 1 - CHANCE)
    is_clear = step > max(LEAST_SIGNAL, by_chance) * step_noise
    return bool(is_clear and step - step_noise > UNORDERED * 2 * spread) and not _has_trend(means)


def _has_trend(means: Floats) -> bool:
    """Whether the effects rise or fall with the values' order, by the t test of a correlation."""
    explained = np.corrcoef(np.arange(len(means)), means)[0, 1] ** 2
    return bool(special.betainc((len(means) - 2) / 2, 0.5, max(1 - explained, 0)) < TREND_CHANCE)


def _look_like_codes(distinct: Floats, rows: Ints) -> bool:
    """Codes are numbered from 1, or are long and scattered. A count thins out, and a size is dense.

    That matters where rows come in groups, as any measurement of a group then has its effect.
    """
    count, low, high = len(distinct), distinct[0], distinct[-1]
    filled = count / (high - low + 1)
    if not (distinct % 5).any() or FIRST_YEAR <= low <= high <= LAST_YEAR:
        return False
    if low % 100 <= 1 and filled >= NUMBERED_SHARE:
        middle = (np.average(distinct, weights=rows) - low) / (high - low)
        return bool(count >= LEAST_VALUES and 0.3 < middle < 0.7)
    gaps = np.diff(distinct)
    is_scale = gaps.min() > 1 and bool((np.abs(np.diff(np.log(gaps))) < np.log(1.5)).all())
    if is_scale or np.isin(distinct % 10, (0, 5, 9)).mean() >= ROUND_SHARE:
        return False
    is_one_length = len(str(int(low))) == len(str(int(high)))
    if count < LEAST_VALUES:
        return bool(is_one_length and low >= 1_000)
    # Postcodes of five digits may have lost a leading zero. Sizes crowd at their low end.
    is_even = np.median(distinct) - low > 0.3 * (high - low)
    if not is_one_length:
        return bool(low >= 1_000 and high < 100_000 and is_even)
    return bool(low >= 1_000 or (low >= 100 and filled < SCATTERED_SHARE))
