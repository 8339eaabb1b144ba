"""The compiled passes over sparse rows.

Rows are in CSR form: row i has `values[starts[i]:starts[i + 1]]` for those `terms`. Weights are
terms × scores in single precision, so that one term's weights lie side by side.
"""

import math

import numpy as np
from numpy.typing import NDArray

from models_core.arrays import Codes, Floats, Ints, Mask
from models_core.compiler import compiled
from models_core.fit.compiled.losses import binomial

Singles = NDArray[np.float32]

SQUARED, LOGISTIC, SOFTMAX = range(3)
"""The losses. With several scores, LOGISTIC sets each class against the rest."""

NEWTON_STEPS = 50
NEGLIGIBLE = 1e-4

_fast = compiled("reassoc", "contract", "nsz")


@_fast
def _score(terms: Codes, values: Singles, weights: Singles, scores: Singles) -> None:
    """Writes one row's scores."""
    if len(scores) == 1:
        total = np.float32(0)
        for at in range(len(terms)):
            total += values[at] * weights[terms[at], 0]
        scores[0] = total
        return
    scores[:] = 0
    for at in range(len(terms)):
        value, own = values[at], weights[terms[at]]
        for k in range(len(scores)):
            scores[k] += value * own[k]


@_fast
def _add(
    terms: Codes, values: Singles, variances: Singles, change: Singles, weights: Singles
) -> None:
    """Adds the outer product of one row, times its terms' variances, and a change by score."""
    if len(change) == 1:
        for at in range(len(terms)):
            weights[terms[at], 0] += values[at] * variances[terms[at]] * change[0]
        return
    for at in range(len(terms)):
        value, own = values[at] * variances[terms[at]], weights[terms[at]]
        for k in range(len(change)):
            own[k] += value * change[k]


@_fast
def score_rows(
    starts: Ints, terms: Codes, values: Singles, rows: Ints, weights: Singles
) -> Singles:
    """These rows × scores."""
    scores = np.empty((len(rows), weights.shape[1]), dtype=np.float32)
    for at, row in enumerate(rows):
        own = slice(starts[row], starts[row + 1])
        _score(terms[own], values[own], weights, scores[at])
    return scores


@_fast
def count_by_group(
    starts: Ints, terms: Codes, groups: Ints, row_weights: Floats, rows: Ints, counts: Singles
) -> None:
    """Adds the weight of each of these rows to `counts`, terms × groups, for each of its terms."""
    for row in rows:
        for at in range(starts[row], starts[row + 1]):
            counts[terms[at], groups[row]] += row_weights[row]


@_fast
def _logistic_step(aim: float, reach: float) -> float:
    """The probability p for which logit(p) + reach × p = aim, by Newton's method on the logit."""
    is_mirrored = aim > reach / 2
    if is_mirrored:
        aim = reach - aim
    # The root is now at or below 0, where the function is convex, so steps from above descend.
    logit = min(aim, 0.0)
    chance = 0.5
    for _ in range(NEWTON_STEPS):
        odds = math.exp(logit)
        chance = odds / (1 + odds)
        step = (logit + reach * chance - aim) / (1 + reach * chance * (1 - chance))
        logit -= step
        if step < 1e-6:
            break
    return 1 - chance if is_mirrored else chance


@_fast
def _wright_omega(x: float) -> float:
    """The w for which w + log w = x, by Newton's method from Winitzki's approximation."""
    softplus = x if x > 30 else math.log1p(math.exp(x))
    w = softplus * (1 - math.log1p(softplus) / (2 + softplus))
    for _ in range(2):
        w *= (1 + x - math.log(w)) / (1 + w)
    return w


@_fast
def _softmax_step(aims: Floats, reach: float, shift: float, chances: Floats) -> None:
    """Writes the probabilities p for which log p + reach × p = aims − shift, and which sum to 1.

    Their sum falls as the shift rises, and Newton's method finds the shift from the guess given.
    For most classes reach × p is small, and a Padé approximant saves their logarithms.
    """
    log_reach, least_shift = math.log(reach), aims.max() - reach
    shift = max(shift, least_shift)
    base, powers = math.inf, np.empty(len(aims))
    for _ in range(NEWTON_STEPS):
        if abs(shift - base) > 20:
            base = shift
            for k in range(len(aims)):
                powers[k] = math.exp(min(max(aims[k] - base + log_reach, -80.0), 80.0))
        factor, total, slope = math.exp(base - shift), 0.0, 0.0
        for k in range(len(aims)):
            power = powers[k] * factor
            if power < 0.05:
                w = power * (2 + power) / (2 + 3 * power)
            else:
                w = _wright_omega(aims[k] - shift + log_reach)
            chances[k] = w
            total += w
            slope += w / (1 + w)
        if abs(total / reach - 1) * (1 + reach) < NEGLIGIBLE:
            break
        shift = max(shift + math.log(total / reach) * total / slope, least_shift)
    chances /= total


@_fast
def ascend(
    starts: Ints,
    terms: Codes,
    values: Singles,
    target: Floats,
    row_weights: Floats,
    order: Ints,
    loss: int,
    variances: Singles,
    is_floored: Mask,
    offsets: Floats,
    residuals: Singles,
    stiffness: Floats,
    weights: Singles,
) -> tuple[float, float]:
    """One pass of stochastic dual coordinate ascent (Shalev-Shwartz and Zhang 2013).

    The dual variables are the `residuals`, rows × scores. It keeps weights = variances × Xᵀ(row
    weights × residuals), and sets each row's residuals in turn to those of its own new scores.
    `is_floored` marks those of the first terms whose weight counts as 0 while it is negative.
    A classifier writes each row's `stiffness`: its loss's curvature, relative to the penalty's.
    It returns the loss and the duality gap, each summed over the rows as they were met.
    """
    count = weights.shape[1]
    scores, change = np.empty(count, np.float32), np.empty(count, np.float32)
    truth, aims, fitted = np.empty(count), np.empty(count), np.empty(count)
    total_loss, total_gap = 0.0, 0.0
    for row in order:
        own_terms = terms[starts[row] : starts[row + 1]]
        own_values = values[starts[row] : starts[row + 1]]
        _score(own_terms, own_values, weights, scores)
        for at, term in enumerate(own_terms):
            if term >= len(is_floored):
                break
            if is_floored[term]:
                scores[0] -= own_values[at] * min(weights[term, 0], 0.0)
        # This is how far the row's score moves for each unit of its residual.
        reach = 0.0
        for at in range(len(own_terms)):
            reach += own_values[at] * own_values[at] * variances[own_terms[at]]
        reach = max(reach * row_weights[row], 1e-9)
        if count == 1:
            truth[0] = target[row]
        else:
            truth[:] = 0
            truth[int(target[row])] = 1
        for k in range(count):
            fitted[k] = truth[k] - residuals[row, k]
            aims[k] = offsets[k] + scores[k]
        if loss == SOFTMAX:
            row_loss, gap = _update_softmax(aims, int(target[row]), reach, fitted)
        elif loss == LOGISTIC:
            row_loss, gap = _update_logistic(aims, truth, reach, fitted)
        else:
            row_loss, gap = (truth[0] - aims[0]) ** 2 / 2, (fitted[0] - aims[0]) ** 2 / 2
            fitted[0] = (aims[0] + reach * fitted[0]) / (1 + reach)
        total_loss += row_weights[row] * row_loss
        total_gap += row_weights[row] * gap
        if loss != SQUARED:
            likeliest = fitted.max()
            stiffness[row] = reach * likeliest * (1 - likeliest)
        for k in range(count):
            residual = np.float32(truth[k] - fitted[k])
            change[k] = row_weights[row] * (residual - residuals[row, k])
            residuals[row, k] = residual
        _add(own_terms, own_values, variances, change, weights)
    return total_loss, total_gap


@_fast
def _update_softmax(
    scores: Floats, actual: int, reach: float, fitted: Floats
) -> tuple[float, float]:
    """Updates a row's dual probabilities. Its gap is their divergence from the model's."""
    top, total = scores.max(), 0.0
    for score in scores:
        if score > top - 20:
            total += math.exp(score - top)
    normaliser = top + math.log(total)
    row_loss, gap = normaliser - scores[actual], 0.0
    for k in range(len(scores)):
        if fitted[k] > 1e-9:
            gap += fitted[k] * (math.log(fitted[k]) - scores[k] + normaliser)
        scores[k] += reach * fitted[k]
    _softmax_step(scores, reach, normaliser, fitted)
    return row_loss, gap


@_fast
def _update_logistic(
    scores: Floats, truth: Floats, reach: float, fitted: Floats
) -> tuple[float, float]:
    row_loss, gap = 0.0, 0.0
    for k in range(len(scores)):
        score, chance = scores[k], fitted[k]
        loss, _ = binomial(score, truth[k] > 0)
        row_loss += loss
        gap += loss + (truth[k] - chance) * score
        if 0 < chance < 1:
            gap += chance * math.log(chance) + (1 - chance) * math.log1p(-chance)
        fitted[k] = min(max(_logistic_step(score + reach * chance, reach), 1e-12), 1 - 1e-12)
    return row_loss, gap


@_fast
def correct_mistakes(
    starts: Ints,
    terms: Codes,
    values: Singles,
    target: Floats,
    row_weights: Floats,
    order: Ints,
    rates: Singles,
    seen: int,
    weights: Singles,
    timed_changes: Singles,
) -> float:
    """One pass of the perceptron, with each class against the rest. It returns the mistakes.

    `timed_changes` sums each change times the rows seen before it, which gives the mean weights.
    """
    count = weights.shape[1]
    scores = np.empty(count, np.float32)
    mistakes = 0.0
    for row in order:
        own_terms = terms[starts[row] : starts[row + 1]]
        own_values = values[starts[row] : starts[row + 1]]
        _score(own_terms, own_values, weights, scores)
        for k in range(count):
            sign = 1.0 if target[row] == (1 if count == 1 else k) else -1.0
            if sign * scores[k] > 0:
                continue
            mistakes += row_weights[row]
            for at, term in enumerate(own_terms):
                change = sign * row_weights[row] * rates[term] * own_values[at]
                weights[term, k] += change
                timed_changes[term, k] += seen * change
        seen += 1
    return mistakes
