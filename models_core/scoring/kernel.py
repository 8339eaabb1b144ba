"""The compiled loops that score every row, whatever its route, its options or its company.

Each row is worked out alone and in one order, so its digits do not depend on the batch. The loops
have fixed types, and are compiled or loaded from the cache as this module is imported.
"""

import math

import numpy as np
from numba import types

from models_core.arrays import Floats, Ints
from models_core.columns.exposure import LOG_OF_ZERO
from models_core.compiler import compiled
from models_core.links import IDENTITY, LOG, LOGISTIC, SIGN
from models_core.scoring.lowering import (
    AVERAGE_SLOT,
    BLANK_SLOT,
    FIRST_KNOT,
    HAS_LEVELS,
    KNOTS,
    NO_EXPOSURE,
    VARIABLE,
)

_VALUES = types.Array(types.float64, 2, "A", readonly=True)
"""A matrix in any layout, since files come by column and requests by row."""
_VECTOR, _MATRIX, _CUBE = (types.Array(types.float64, n, "C") for n in (1, 2, 3))
_INDICES, _RECORDS = (types.Array(types.intp, n, "C") for n in (1, 2))
_FLAGS = types.Array(types.uint8, 2, "C")


@compiled(inline=True)
def _value(leading: Floats, rest: Floats, row: int, variable: int) -> float:
    width = leading.shape[1]
    value: float = leading[row, variable] if variable < width else rest[row, variable - width]
    return value


@compiled(signature=(_VALUES, _VALUES, _MATRIX, _RECORDS, _FLAGS))
def flag_cells(leading: Floats, rest: Floats, ranges: Floats, checks: Ints, flags: Ints) -> int:
    """Flags each blank, and each value outside its range. Gives a bit for each flag that it used.

    For each input, `ranges` has a low and a high, and `checks` has its variable, its flag for a
    blank and its flag for a far value. `flags` is rows × inputs, and 0 is no flag.
    """
    used = 0
    for row in range(len(flags)):
        for place in range(len(checks)):
            value = _value(leading, rest, row, checks[place, 0])
            flag = 0
            if not ranges[place, 0] <= value <= ranges[place, 1]:
                flag = checks[place, 1] if math.isnan(value) else checks[place, 2]
                used |= 1 << flag
            flags[row, place] = flag
    return used & ~1


@compiled(inline=True)
def _locate(value: float, axes: Ints, axis: int, knots: Floats) -> tuple[int, float]:
    """The slot at or below a value, and the fraction of the way to the next, as `Axis.locate`."""
    first, count = axes[axis, FIRST_KNOT], axes[axis, KNOTS]
    if axes[axis, HAS_LEVELS]:
        is_known = 0 <= value < count
        return (int(knots[first + int(value), 0]) if is_known else axes[axis, BLANK_SLOT]), 0.0
    if math.isnan(value):
        return axes[axis, BLANK_SLOT], 0.0
    value = min(max(value, knots[first, 0]), knots[first + count - 1, 0])
    lower = first
    # The steps of this bisection do not depend on the value, so none is mispredicted.
    while count > 1:
        half = count >> 1
        lower += half * (knots[lower + half, 0] <= value)
        count -= half
    return lower - first, (value - knots[lower, 0]) * knots[lower, 1]


@compiled(inline=True)
def _add_table(
    total: Floats,
    at: int,
    moved: int,
    table: tuple[int, int, int],
    model: tuple[Ints, Ints, Floats],
    position: tuple[Ints, Floats],
    scratch: tuple[Ints, Floats],
) -> None:
    """Adds a table's multilinear interpolation to `total[at]`.

    Side i is at the row's position if bit i of `moved` is set, and otherwise at its average.
    """
    (cell, first_side, count), (axes, sides, cells) = table, model
    (slots, fractions), (corners, shares) = position, scratch
    corners[0], shares[0], used = 0, 1.0, 1
    for side in range(count):
        axis, stride = sides[first_side + side, 0], sides[first_side + side, 1]
        if not moved >> side & 1:
            cell += axes[axis, AVERAGE_SLOT] * stride
            continue
        cell += slots[axis] * stride
        fraction = fractions[axis]
        if fraction:
            for corner in range(used):
                corners[used + corner] = corners[corner] + stride
                shares[used + corner] = shares[corner] * fraction
                shares[corner] *= 1 - fraction
            used *= 2
    for corner in range(used):
        share, own = shares[corner], cell + corners[corner]
        for score in range(cells.shape[1]):
            total[at, score] += share * cells[own, score]


@compiled(inline=True)
def _add_shapley_value(
    contributions: Floats, row: int, place: int, by_subset: Floats, side: int, count: int
) -> None:
    """Adds the mean change that moving one of k sides makes, over all orders of moving them.

    The move that follows s others has the weight s! (k − s − 1)! / k! (Shapley 1953).
    """
    for before in range(1 << count):
        if before >> side & 1:
            continue
        weight, earlier = 1 / count, 0
        for other in range(count):
            if before >> other & 1:
                earlier += 1
                weight *= earlier / (count - earlier)
        for score in range(by_subset.shape[1]):
            change = by_subset[before | 1 << side, score] - by_subset[before, score]
            contributions[row, score, place] += weight * change


@compiled(
    signature=(
        *(_VALUES, _VALUES, _MATRIX, _CUBE, _VECTOR, _MATRIX, _VECTOR, _INDICES),
        *(_RECORDS, _MATRIX, _RECORDS, _RECORDS, _MATRIX, types.intp),
    )
)
def add_scores(
    leading: Floats,
    rest: Floats,
    scores: Floats,
    contributions: Floats,
    intercepts: Floats,
    slopes: Floats,
    means: Floats,
    places: Ints,
    axes: Ints,
    knots: Floats,
    tables: Ints,
    sides: Ints,
    cells: Floats,
    exposure: int,
) -> bool:
    """Adds b + Σ wⱼxⱼ + Σ table(x) + log exposure to `scores`. Says whether all are then finite.

    The first two arguments are of `InputValues`, and the last ten are a `Lowered`. `scores` is
    rows × scores. `contributions` is rows × scores × inputs, or empty if they are not wanted.
    """
    width, explains, is_finite = len(intercepts), contributions.size > 0, True
    subsets = 1
    for table in range(len(tables)):
        subsets = max(subsets, 1 << tables[table, 2])
    slots, fractions = np.empty(len(axes), np.intp), np.empty(len(axes))
    model, position = (axes, sides, cells), (slots, fractions)
    scratch = np.empty(subsets, np.intp), np.empty(subsets)
    by_subset = np.empty((subsets, width))

    for row in range(len(scores)):
        for number in range(len(slopes)):
            value = leading[row, number]
            value = means[number] if math.isnan(value) else value
            for score in range(width):
                scores[row, score] += slopes[number, score] * value
            if explains:
                for score in range(width):
                    change = slopes[number, score] * (value - means[number])
                    contributions[row, score, places[number]] += change

        for axis in range(len(axes)):
            variable = axes[axis, VARIABLE]
            value = _value(leading, rest, row, variable)
            if variable < len(means) and math.isnan(value):
                value = means[variable]
            slots[axis], fractions[axis] = _locate(value, axes, axis, knots)

        for table in range(len(tables)):
            head = _, first_side, count = tables[table, 0], tables[table, 1], tables[table, 2]
            _add_table(scores, row, -1, head, model, position, scratch)
            if explains:
                for moved in range(1 << count):
                    for score in range(width):
                        by_subset[moved, score] = 0.0
                    _add_table(by_subset, moved, moved, head, model, position, scratch)
                for side in range(count):
                    place = places[axes[sides[first_side + side, 0], VARIABLE]]
                    _add_shapley_value(contributions, row, place, by_subset, side, count)

        if exposure != NO_EXPOSURE:
            value = _value(leading, rest, row, exposure)
            offset = math.log(value) if value > 0 else LOG_OF_ZERO
            scores[row, 0] += offset
            if explains:
                contributions[row, 0, places[exposure]] += offset

        for score in range(width):
            scores[row, score] += intercepts[score]
            is_finite &= math.isfinite(scores[row, score])
    return is_finite


@compiled(signature=(_VALUES, types.intp, _MATRIX, types.float64, _MATRIX, _INDICES))
def apply_link(
    scores: Floats, link: int, calibration: Floats, cut: float, out: Floats, chosen: Ints
) -> bool:
    """Writes `Link.inverse` to `out`, and each row's class to `chosen`. Says if all is finite.

    `calibration` has a slope and an offset for each score. With one score, the later class is
    chosen from the probability `cut` up.
    """
    width, is_finite = scores.shape[1], True
    for row in range(len(scores)):
        if link in (IDENTITY, LOG):
            out[row, 0] = math.exp(scores[row, 0]) if link == LOG else scores[row, 0]
            is_finite &= math.isfinite(out[row, 0])
            continue
        if width == 1:
            score = scores[row, 0] * calibration[0, 0] + calibration[0, 1]
            if link == SIGN:
                chosen[row] = score >= 0
                continue
            # Each side has its own numerator, as 1 − p would lose a small probability's digits.
            small = math.exp(-abs(score))
            out[row, 0] = (small if score >= 0 else 1.0) / (1 + small)
            out[row, 1] = (1.0 if score >= 0 else small) / (1 + small)
            chosen[row] = out[row, 1] >= cut
            continue
        largest = -math.inf
        for at in range(width):
            score = scores[row, at] * calibration[at, 0] + calibration[at, 1]
            if link == LOGISTIC:
                score = min(score, 0.0) - math.log1p(math.exp(-abs(score)))
            out[row, at], largest = score, max(largest, score)
        if link != SIGN:
            total = 0.0
            for at in range(width):
                out[row, at] = math.exp(out[row, at] - largest)
                total += out[row, at]
            for at in range(width):
                out[row, at] /= total
        best = 0
        for at in range(1, width):
            best = at if out[row, at] > out[row, best] else best
        chosen[row] = best
    return is_finite
