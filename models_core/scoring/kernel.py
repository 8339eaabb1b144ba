"""The compiled loops that score every row, whatever its route, its options or its company.

Each row is worked out alone and in one order, so its digits do not depend on the batch. The loops
have fixed types, and are compiled or loaded from the cache as this module is imported.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import types

from models_core.arrays import Floats, Ints
from models_core.columns.exposure import LOG_OF_ZERO
from models_core.compiler import compiled, subroutine
from models_core.links import IDENTITY, LOG, LOGISTIC, SIGN
from models_core.scoring.lowering import (
    AVERAGE_SLOT,
    BLANK_SLOT,
    FIRST_KNOT,
    FIRST_PLACE,
    FIRST_ROWS,
    FLAGGED_INPUTS,
    FLAGGED_ROWS,
    HAS_LEVELS,
    KNOTS,
    LISTED_ROWS,
    NO_EXPOSURE,
    VARIABLE,
    Lowered,
)

_VALUES = types.Array(types.float64, 2, "A", readonly=True)
"""A matrix in any layout, since files come by column and requests by row."""
_VECTOR, _MATRIX, _CUBE = (types.Array(types.float64, n, "C") for n in (1, 2, 3))
_INDICES, _RECORDS = (types.Array(types.intp, n, "C") for n in (1, 2))


class _Workspace(NamedTuple):
    """Room for the work on one row."""

    slots: Ints
    fractions: Floats
    """With `slots`, where the row lies on each axis."""
    cells: Ints
    shares: Floats
    """With `cells`, the row as a sparse vector: the cells that it takes, and how much of each."""
    by_subset: Floats
    """One table's value, for each subset of its sides that has left the average."""


@subroutine
def _value(leading: Floats, rest: Floats, row: int, variable: int) -> float:
    width = leading.shape[1]
    value: float = leading[row, variable] if variable < width else rest[row, variable - width]
    return value


@compiled(signature=(_VALUES, _VALUES, _MATRIX, _RECORDS, _RECORDS))
def flag_cells(leading: Floats, rest: Floats, ranges: Floats, checks: Ints, found: Ints) -> bool:
    """Flags each blank, and each value outside its range. Says whether it flagged any.

    For each input, `ranges` has a low and a high, and `checks` has its variable, its flag for a
    blank and its flag for a far value. 0 is no flag. `found` starts as zeros, and has a row for
    each flag, whose fields are in `lowering`.
    """
    used = 0
    for row in range(len(leading)):
        in_row = 0
        for place in range(len(checks)):
            value = _value(leading, rest, row, checks[place, 0])
            if ranges[place, 0] <= value <= ranges[place, 1]:
                continue
            flag = checks[place, 1] if math.isnan(value) else checks[place, 2]
            found[flag, FLAGGED_INPUTS + place] = 1
            if not in_row >> flag & 1:
                in_row |= 1 << flag
                count = found[flag, FLAGGED_ROWS]
                found[flag, FLAGGED_ROWS] += 1
                if count == 0:
                    found[flag, FIRST_PLACE] = place
                if count < LISTED_ROWS:
                    found[flag, FIRST_ROWS + count] = row
        used |= in_row
    return used > 1


@subroutine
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


@subroutine
def _expand(model: Lowered, table: int, moved: int, row: _Workspace, first: int) -> int:
    """Lists a table's cells around the row, with their shares in a multilinear interpolation.

    Side i is at the row's position if bit i of `moved` is set, and otherwise at its average. The
    list goes on from the term `first`, and its new length is returned.
    """
    first_side, cell, corners = model.tables[table, 1], model.tables[table, 0], 1
    row.cells[first], row.shares[first] = 0, 1.0
    for side in range(model.tables[table, 2]):
        axis, stride = model.sides[first_side + side, 0], model.sides[first_side + side, 1]
        if not moved >> side & 1:
            cell += model.axes[axis, AVERAGE_SLOT] * stride
            continue
        cell += row.slots[axis] * stride
        fraction = row.fractions[axis]
        if fraction:
            for term in range(first, first + corners):
                row.cells[term + corners] = row.cells[term] + stride
                row.shares[term + corners] = row.shares[term] * fraction
                row.shares[term] *= 1 - fraction
            corners *= 2
    for term in range(first, first + corners):
        row.cells[term] += cell
    return first + corners


@subroutine
def _add_terms(model: Lowered, row: _Workspace, terms: int, totals: Floats, at: int) -> None:
    """Adds Σ share × cell to `totals[at]`, in the same order for any number of scores."""
    width = totals.shape[1]
    if width == 1:
        # The sum then stays in a register.
        total = totals[at, 0]
        for term in range(terms):
            total += row.shares[term] * model.cells[row.cells[term], 0]
        totals[at, 0] = total
        return
    for term in range(terms):
        share, cell = row.shares[term], row.cells[term]
        for score in range(width):
            totals[at, score] += share * model.cells[cell, score]


@subroutine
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


@subroutine
def _add_contributions(model: Lowered, row: _Workspace, contributions: Floats, at: int) -> None:
    """The row's first terms must still be those of its plain numbers."""
    width, by_subset = len(model.intercepts), row.by_subset
    for number in range(model.slopes):
        departure = row.shares[number] - model.means[number]
        for score in range(width):
            contributions[at, score, model.places[number]] += model.cells[number, score] * departure
    for table in range(len(model.tables)):
        first_side, count = model.tables[table, 1], model.tables[table, 2]
        for moved in range(1 << count):
            for score in range(width):
                by_subset[moved, score] = 0.0
            _add_terms(model, row, _expand(model, table, moved, row, 0), by_subset, moved)
        for side in range(count):
            place = model.places[model.axes[model.sides[first_side + side, 0], VARIABLE]]
            _add_shapley_value(contributions, at, place, by_subset, side, count)


@subroutine
def _add_rows(
    model: Lowered,
    leading: Floats,
    rest: Floats,
    row: _Workspace,
    scores: Floats,
    contributions: Floats,
) -> bool:
    means, explains, is_finite = model.means, contributions.size > 0, True
    for at in range(len(scores)):
        for number in range(model.slopes):
            value = leading[at, number]
            row.cells[number] = number
            row.shares[number] = means[number] if math.isnan(value) else value
        for axis in range(len(model.axes)):
            variable = model.axes[axis, VARIABLE]
            value = _value(leading, rest, at, variable)
            if variable < len(means) and math.isnan(value):
                value = means[variable]
            row.slots[axis], row.fractions[axis] = _locate(value, model.axes, axis, model.knots)
        terms = model.slopes
        for table in range(len(model.tables)):
            terms = _expand(model, table, -1, row, terms)
        _add_terms(model, row, terms, scores, at)
        if explains:
            _add_contributions(model, row, contributions, at)

        if model.exposure != NO_EXPOSURE:
            value = _value(leading, rest, at, model.exposure)
            offset = math.log(value) if value > 0 else LOG_OF_ZERO
            scores[at, 0] += offset
            if explains:
                contributions[at, 0, model.places[model.exposure]] += offset
        for score in range(len(model.intercepts)):
            scores[at, score] += model.intercepts[score]
            is_finite &= math.isfinite(scores[at, score])
    return is_finite


@compiled(
    signature=(
        *(_VALUES, _VALUES, _MATRIX, _CUBE, _VECTOR, types.intp, _VECTOR, _INDICES),
        *(_RECORDS, _MATRIX, _RECORDS, _RECORDS, _MATRIX, types.intp),
    )
)
def add_scores(
    leading: Floats,
    rest: Floats,
    scores: Floats,
    contributions: Floats,
    intercepts: Floats,
    slopes: int,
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
    model = Lowered(intercepts, slopes, means, places, axes, knots, tables, sides, cells, exposure)
    subsets, terms = 1, slopes
    for table in range(len(tables)):
        subsets, terms = max(subsets, 1 << tables[table, 2]), terms + (1 << tables[table, 2])
    row = _Workspace(
        slots=np.empty(len(axes), np.intp),
        fractions=np.empty(len(axes)),
        cells=np.empty(terms, np.intp),
        shares=np.empty(terms),
        by_subset=np.empty((subsets, len(intercepts))),
    )
    return _add_rows(model, leading, rest, row, scores, contributions)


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


@compiled(
    signature=(
        _VALUES,
        _MATRIX,
        _VECTOR,
        types.boolean,
        _MATRIX,
        types.boolean,
        types.float64,
        _MATRIX,
        types.float64,
    )
)
def fill_quantiles(
    means: Floats,
    log_scales: Floats,
    standard: Floats,
    holds_mean: bool,
    out: Floats,
    is_log: bool,
    power: float,
    knots: Floats,
    floor: float,
) -> bool:
    """Writes max(μ + μ^power × scale × (centre + width × z), floor). Says if all is finite.

    `means` and `log_scales` are rows × 1, and `out` is rows × the z in `standard`. A row of `knots`
    has a prediction, with the centre and the width there. With `holds_mean`, the first z gives at
    most μ, and the second at least μ.
    """
    last, is_finite = len(knots) - 1, True
    for row in range(len(means)):
        mean, lower = means[row, 0], 0
        while lower < last and knots[lower + 1, 0] <= mean:
            lower += 1
        centre, width = knots[lower, 1], knots[lower, 2]
        if lower < last and mean > knots[lower, 0]:
            fraction = (mean - knots[lower, 0]) / (knots[lower + 1, 0] - knots[lower, 0])
            centre += fraction * (knots[lower + 1, 1] - centre)
            width += fraction * (knots[lower + 1, 2] - width)
        # Under the log link a prediction of 0, as for no exposure, leaves no doubt.
        scale = mean**power * math.exp(log_scales[row, 0]) * (mean > 0 or not is_log)
        for at in range(len(standard)):
            error = scale * (centre + width * standard[at])
            if holds_mean:
                error = max(error, 0.0) if at else min(error, 0.0)
            out[row, at] = max(mean + error, floor)
            is_finite &= math.isfinite(out[row, at])
    return is_finite
