"""The losses of logistic regression: binary and multinomial cross-entropy, and Firth's."""

from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from models_core.arrays import Floats, Ints
from models_core.matrix.chunks import Chunk, Sums
from models_core.solvers.factors import cholesky, invert
from models_core.solvers.losses import PassLoss, RowLoss, compiled_pass

# A multinomial Hessian is summed in strips of rows whose products fill so many numbers.
STRIP_CELLS = 1 << 22
# Below this many classes, the products of each two terms cost more to make than they save.
MANY_CLASSES = 16


class Binary(RowLoss):
    """log(1 + eᶻ) − yz, where y is 1 for the class `positive` and 0 for the rest."""

    start_curvature = 1 / 4
    is_compiled = True

    def __init__(self, positive: int) -> None:
        self.positive = positive

    def loss_and_sums(self, coefficients: Floats, chunk: Chunk) -> Sums:
        if chunk.is_compiled:
            return compiled_pass(self.positive, coefficients, chunk, 0.0)
        # From the score against the true class, nothing overflows and no small error is lost.
        signs = self._signs(chunk)
        against = chunk.scores(coefficients)
        against *= signs
        decay = np.exp(-np.abs(against))
        sums = chunk.sums(chunk.weighted(_errors(against, decay, signs)))
        losses = np.log1p(decay)
        losses += np.maximum(against, 0)
        return chunk.weighted(losses).sum(), sums

    def gradients(self, scores: Floats, chunk: Chunk) -> Floats:
        signs = self._signs(chunk)
        return _errors(scores * signs, np.exp(-np.abs(scores)), signs)

    def curvatures(self, scores: Floats, chunk: Chunk) -> Floats:
        return _variances(scores)

    def _signs(self, chunk: Chunk) -> Floats:
        """−1 for the rows of the positive class, and 1 for the rest."""
        is_positive: Floats = (chunk.target == self.positive).astype(np.float64)
        # Arithmetic is several times faster than `where` on labels in no order.
        return 1 - 2 * is_positive


def _errors(against: Floats, decay: Floats, signs: Floats) -> Floats:
    """p − y, from the score against the true class and exp(−|score|)."""
    # The numerator is 1 where the wrong class is the likelier, and otherwise the decay.
    errors: Floats = np.maximum(decay, np.sign(against))
    errors /= 1 + decay
    errors *= signs
    return errors


def _variances(scores: Floats) -> Floats:
    """p(1 − p), which stays exact even where p rounds to 1."""
    decay = np.exp(-np.abs(scores))
    return np.asarray(decay / (1 + decay) ** 2)


@dataclass(frozen=True)
class FirthLoss(PassLoss):
    """Cross-entropy − log det(information) / 2m. The information stands in for its Hessian."""

    def value_and_gradient(self, theta: Floats) -> tuple[float, Floats]:
        standardizer = self.standardizer
        value, gradient = super().value_and_gradient(theta)
        factor = cholesky(self.weight * self.hessian(theta))
        if factor is None:
            return np.inf, gradient
        whitener = standardizer.for_chunks(invert(factor).T)
        (sums,) = self.mean(partial(_firth_correction, self.coefficients(theta), whitener))
        pivots = np.diag(factor) * standardizer.scale[standardizer.kept]
        return value - np.log(pivots).sum() / self.weight, gradient + standardizer.project(sums[0])


def _firth_correction(coefficients: Floats, whitener: Floats, chunk: Chunk) -> Sums:
    scores = chunk.scores(coefficients)
    leverages = chunk.weighted(_variances(scores)) * (chunk.scores(whitener) ** 2).sum(axis=0)
    return (chunk.sums(leverages * np.tanh(scores / 2) / 2),)


class Softmax(RowLoss):
    """log Σₖ exp(zₖ) − z_y, with a score for every class."""

    start_curvature = 1 / 2

    def __init__(self, classes: int) -> None:
        self.score_count = classes

    def loss_and_sums(self, coefficients: Floats, chunk: Chunk) -> Sums:
        losses, errors = _softmax_losses_and_errors(chunk.scores(coefficients), chunk)
        return chunk.weighted(losses).sum(), chunk.sums(chunk.weighted(errors))

    def gradients(self, scores: Floats, chunk: Chunk) -> Floats:
        return _softmax_losses_and_errors(scores.copy(), chunk)[1]

    def curvatures(self, scores: Floats, chunk: Chunk) -> Floats:
        chances = _softmax(scores)
        # Where the likeliest class's chance rounds to 1, the others' sum still has its digits.
        is_likeliest = chances > 0.5
        others = chances.sum(axis=0, where=~is_likeliest)
        return chances * np.where(is_likeliest, others, 1 - chances)

    def hessian_sums(self, coefficients: Floats, chunk: Chunk) -> Sums:
        """Xᵀ diag(w pₐ p_b) X for each pair of classes. Their sums make the diagonal blocks too."""
        chances = _softmax(chunk.scores(coefficients))
        if chunk.weight is not None:
            chances *= np.sqrt(chunk.weight)
        first, second = _pairs_of(self.score_count)
        if chunk.is_sparse:
            pairs = zip(first, second, strict=True)
            return (np.array([chunk.gram(chances[a] * chances[b]) for a, b in pairs]),)
        if self.score_count < MANY_CLASSES:
            return (chunk.outer_gram(chances)[first, :, second],)
        return (_pairs_by_strips(chances, chunk),)


def _pairs_by_strips(chances: Floats, chunk: Chunk) -> Floats:
    """Each pair of classes against each pair of terms, which is half the work of every block."""
    first, _ = _pairs_of(len(chances))
    left, right = np.triu_indices(chunk.width)
    sums = np.zeros((len(first), len(left)))
    columns = chunk.to_array(None).T
    step = max(STRIP_CELLS // (len(first) + len(left)), 1)
    for start in range(0, chunk.rows, step):
        rows = slice(start, start + step)
        sums += _products(chances[:, rows], 1) @ _products(columns[:, rows].copy(), 0).T
    pairs = np.empty((len(first), chunk.width, chunk.width))
    pairs[:, left, right] = pairs[:, right, left] = sums
    return pairs


def _products(rows: Floats, gap: int) -> Floats:
    """Each row times each that is at least `gap` later, in the order of `triu_indices`."""
    count = len(rows) - gap
    products, end = np.empty((count * (count + 1) // 2, rows.shape[1])), 0
    for at in range(count):
        start, end = end, end + count - at
        np.multiply(rows[at], rows[at + gap :], out=products[start:end])
    return products


@cache
def _pairs_of(classes: int) -> tuple[Ints, ...]:
    return np.triu_indices(classes, 1)


def _softmax(scores: Floats) -> Floats:
    odds = np.exp(scores - scores.max(axis=0))
    return np.asarray(odds / odds.sum(axis=0))


def _softmax_losses_and_errors(scores: Floats, chunk: Chunk) -> tuple[Floats, Floats]:
    """Each row's loss, and p − y as classes × rows. It overwrites the scores."""
    scores -= scores.max(axis=0)
    truth = chunk.target.astype(np.intp) * chunk.rows + np.arange(chunk.rows)
    true_scores = scores.take(truth)
    errors = np.exp(scores, out=scores)
    # The true class's p − 1 is taken as minus the others' sum, which keeps a tiny error's digits.
    true_odds = errors.take(truth)
    errors.put(truth, 0)
    other_odds = errors.sum(axis=0)
    errors.put(truth, -other_odds)
    totals = true_odds + other_odds
    errors /= totals
    return np.log(totals) - true_scores, errors


@dataclass(frozen=True)
class MultinomialLoss(PassLoss):
    """Adding one vector to every class's parameters changes nothing, so the Hessian is singular.

    It is given curvature along those directions. The gradient is 0 there, so no step changes.
    """

    has_l1: bool = False
    """L2 keeps the classes' sum at 0. L1 moves their median there, so only intercepts are free."""

    def hessian(self, theta: Floats) -> Floats:
        classes, width = self.row_loss.score_count, len(self.standardizer)
        pairs = super().hessian(theta)
        hessian = np.zeros((classes, width, classes, width))
        (first, second), each = _pairs_of(classes), np.arange(classes)
        hessian[first, :, second] = hessian[second, :, first] = np.negative(pairs, out=pairs)
        hessian[each, :, each] = -hessian.sum(axis=2)
        return self._made_regular(hessian)

    def hessian_at_start(self, gram: Floats) -> Floats:
        classes = self.row_loss.score_count
        spread = (np.eye(classes) - 1 / classes) / classes
        return self._made_regular(np.asarray(np.kron(spread, gram)))

    def _made_regular(self, information: Floats) -> Floats:
        classes, width = self.row_loss.score_count, len(self.standardizer)
        by_class = information.reshape(classes, width, classes, width)
        free = np.flatnonzero((self.standardizer.kept == 0) | (not self.has_l1))
        by_class[:, free, :, free] += 1 / classes**2
        return by_class.reshape(classes * width, classes * width)
