"""The smooth part of a joint term: a penalised GLM on similarities to landmarks.

Each variable gives a row some *coordinates*. A matrix maps those to the row's *point*, so that
distance grows most in the directions that matter. It is learnt as in a recursive feature machine
(Radhakrishnan et al. 2024), from the gradients of a smaller fit. The similarity at distance d is
Matérn's (1 + d) exp(−d). All large products are in single precision, which is twice as fast.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np
from scipy import linalg

from models_core.arrays import Floats
from models_core.columns.axis import CYCLE_LENGTHS, Axis, interpolate
from models_core.features.encoding import squared_distances
from models_core.features.terms import blended_landmarks
from models_core.fit.joint.sample import Sample, Variable, rounded, strongest, weighted_order
from models_core.fit.objective import FirstOrderObjective, Run
from models_core.fit.solvers import Preconditioner, lbfgs
from models_core.joint import Placement
from models_core.losses import Loss

KNOTS, MOST_LEVELS, LEAST_LEVEL_SHARE = 16, 11, 0.01
FURTHEST = 4.0
"""A number's z-score is clipped here."""
MOST_COORDINATES, DIMENSIONS = 400, 32

MOST_ROWS, ROWS_A_LANDMARK = 24_000, 3
MEDIAN_DISTANCE, MEDIAN_ROWS = 2.0, 300
"""Points are scaled to this median distance among so many."""
JITTER = 1e-5
"""Added to each landmark's similarity to itself, so that whitening cannot magnify rounding."""

TRIAL_ROWS, TRIAL_LANDMARKS, GRADIENT_ROWS, MAP_ROUNDS = 4_000, 400, 1_500, 3
"""The size of the fits from which the map is learnt, and how many improve it."""
LEAST_STRENGTH = 0.3
"""As a share of the mean. A column with no effect of its own may still act with others."""
LEAST_MAP_GAIN = 0.003
MAP_POWER = 0.35
"""At 0.5 the map would be the gradients' own, which is too sure of the directions that it drops."""
LEAST_CURVATURE = 0.1
"""As a share of the mean. A row's working residual is its gradient over its curvature."""
TRIAL_PENALTIES, MOST_GRADIENT_PENALTY = np.geomspace(1e-7, 1e-1, 25), 1e-4

PENALTIES = np.geomspace(10**-2.5, 10**-7.5, 11)
"""As shares of the rows' total curvature."""
STEPS, TOLERANCE = 25, 2e-4
"""A fit ends once a step promises less than this share of the loss."""
POINT_DIGITS, WEIGHT_DIGITS = 5, 8


class Coordinates(NamedTuple):
    """What one variable gives a row."""

    variable: int
    """Its place among the variables."""
    axis: Axis
    table: Floats
    """Slots × coordinates."""

    def of(self, rows: Sample) -> Floats:
        position = self.axis.locate(rows.values[self.variable])
        return interpolate(self.axis.extended(self.table), position).astype(np.float32)


def coordinates_of(variables: Sequence[Variable], places: Iterable[int]) -> list[Coordinates]:
    """For the variables at these places, as far as there is room."""
    found, count = [], 0
    for at in places:
        variable = variables[at]
        axis, table = (_of_levels if variable.axis.groups else _of_number)(variable.axis)
        if table.size and (count := count + table.shape[1]) <= MOST_COORDINATES:
            found.append(Coordinates(at, axis, table - np.array(axis.shares) @ table))
    return found


def _of_levels(axis: Axis) -> tuple[Axis, Floats]:
    """An indicator for each common level. The rare ones have none."""
    shares = np.array(axis.shares)
    common = np.argsort(-shares, kind="stable")[:MOST_LEVELS]
    common = np.sort(common[shares[common] >= LEAST_LEVEL_SHARE])
    if not len(common):
        return axis, np.empty(0)
    merged = axis.keeping(common)
    return merged, np.eye(merged.size, len(common))


def _of_number(axis: Axis) -> tuple[Axis, Floats]:
    """Half its z-score and half its rank, or a circle for a cycle; and an indicator for a blank."""
    # A curve may run on to a knot beyond the data.
    filled = [knot for knot, share in zip(axis.knots, axis.shares, strict=False) if share]
    axis = axis.with_knots(filled or axis.knots).coarsened(KNOTS)
    knots, shares = np.array(axis.knots), np.array(axis.shares[: len(axis.knots)])
    shares = shares / (shares.sum() or 1.0)

    def z_scores(values: Floats) -> Floats:
        centred = (values - shares @ values) / (np.ptp(values) or 1.0)
        scores: Floats = centred / (np.sqrt(shares @ centred**2) or 1.0)
        return scores.clip(-FURTHEST, FURTHEST)

    if axis.part in CYCLE_LENGTHS:
        angles = 2 * np.pi * knots / CYCLE_LENGTHS[axis.part]
        table = np.column_stack([np.cos(angles), np.sin(angles)])
    else:
        table = (z_scores(knots) + z_scores(np.cumsum(shares) - shares / 2))[:, None] / 2
    return axis, linalg.block_diag(table, [[1.0]]) if axis.has_blank else table


def _single(values: Floats) -> Floats:
    """In single precision, which the types here do not tell from double."""
    return cast(Floats, values.astype(np.float32))


def similarities(points: Floats, landmarks: Floats) -> Floats:
    """Rows × landmarks."""
    distances = squared_distances(points, landmarks)
    np.sqrt(distances, out=distances)
    decays = np.negative(distances)
    np.exp(decays, out=decays)
    distances += 1
    distances *= decays
    return distances


class _Features:
    """Similarities, whitened so that an L2 penalty is the kernel's own norm (Nyström's method)."""

    def __init__(self, landmarks: Floats) -> None:
        self.landmarks = _single(landmarks)
        exact = landmarks.astype(np.float64)
        among = similarities(exact, exact) + JITTER * np.eye(len(exact))
        root = linalg.cholesky(among, lower=True, check_finite=False)
        self._whitener = linalg.lapack.dtrtri(root, lower=True)[0].astype(np.float32)

    def __call__(self, points: Floats) -> Floats:
        """Rows × features."""
        by_landmark = similarities(points, self.landmarks).T
        features = linalg.blas.strmm(1.0, self._whitener, by_landmark, lower=True, overwrite_b=True)
        return np.asarray(features.T)

    def weights(self, coefficients: Floats) -> Floats:
        """Scores × landmarks, from scores × features."""
        return np.asarray(coefficients @ self._whitener)


def learn_map(
    coordinates: Floats, scales: Floats, rows: Sample, loss: Loss, random: np.random.Generator
) -> Floats:
    """Coordinates × dimensions. The first map only multiplies each coordinate by its scale.

    Ridge is fitted to the working residuals. With G the mean outer product of that fit's gradients,
    the next map is G^`MAP_POWER`. This repeats while generalised cross-validation improves.
    """
    gradient, by_score = rows.derivatives(loss)
    curvature = by_score.mean(axis=0) + LEAST_CURVATURE * by_score.mean()
    drawn = weighted_order(curvature, random)[:TRIAL_ROWS]
    coordinates, roots = coordinates[drawn], _single(np.sqrt(curvature[drawn, None]))
    residuals = _single(-gradient.T[drawn] / roots)
    landmarks = (
        blended_landmarks(coordinates * scales, min(TRIAL_LANDMARKS, len(drawn) // 2)) / scales
    )

    best = mapping = _scaled(np.diag(scales), coordinates)
    least_error = np.inf
    for done in range(MAP_ROUNDS + 1):
        points, features = coordinates @ mapping, _Features(landmarks @ mapping)
        error, coefficients = _ridge(features(points) * roots, residuals, curvature[drawn].sum())
        is_last = done == MAP_ROUNDS or error > (1 - LEAST_MAP_GAIN) * least_error
        # A map with too many dimensions is slow to serve, so the first is then always replaced.
        if error < least_error and mapping.shape[1] <= DIMENSIONS:
            best, least_error = mapping, error
        if is_last:
            break
        weights = _single(features.weights(coefficients))
        products = _gradient_products(points[:GRADIENT_ROWS], roots, features.landmarks, weights)
        sizes, directions = linalg.eigh(mapping @ products @ mapping.T)
        sizes, directions = sizes[::-1][:DIMENSIONS].clip(0), directions[:, ::-1][:, :DIMENSIONS]
        mapping = _scaled(directions * (sizes / (sizes[0] or 1.0)) ** MAP_POWER, coordinates)
    return best


def _scaled(mapping: Floats, coordinates: Floats) -> Floats:
    points = coordinates[:MEDIAN_ROWS] @ mapping
    squares = squared_distances(points, points)
    # Where most rows are alike, their distances of 0 must not set the scale.
    apart = squares[squares > 1e-6 * squares.max()]
    median = np.sqrt(np.median(apart)) if len(apart) else 1.0
    scaled: Floats = (mapping * (MEDIAN_DISTANCE / median)).astype(np.float32)
    return scaled


def _ridge(design: Floats, targets: Floats, curvature: float) -> tuple[float, Floats]:
    """The least GCV error over the penalties, and coefficients as scores × features."""
    spectrum, vectors = linalg.eigh(design.T @ design, driver="evd", check_finite=False)
    spectrum = spectrum.astype(np.float64).clip(0)
    moments = (vectors.T @ (design.T @ targets)).astype(np.float64)
    penalties = curvature * TRIAL_PENALTIES[:, None]
    kept = spectrum / (spectrum + penalties)
    explained = ((2 - kept) / (spectrum + penalties)) @ (moments**2).sum(axis=1)
    errors = (np.square(targets, dtype=np.float64).sum() - explained) / (
        1 - kept.sum(axis=1) / len(design)
    ) ** 2
    # A fit that is shrunk to almost nothing has gradients that say little.
    penalty = min(penalties[errors.argmin(), 0], curvature * MOST_GRADIENT_PENALTY)
    return float(errors.min()), (vectors @ (moments / (spectrum + penalty)[:, None])).T


def _gradient_products(points: Floats, roots: Floats, landmarks: Floats, weights: Floats) -> Floats:
    """Σ h ∇f ∇fᵀ over the rows and scores, where ∇f(u) = −Σ wₖ exp(−‖u − vₖ‖) (u − vₖ)."""
    decays = np.exp(-np.sqrt(squared_distances(points, landmarks))) * roots[: len(points)]
    products = np.zeros((points.shape[1],) * 2)
    for own in weights:
        gradients = decays @ (landmarks * own[:, None]) - points * (decays @ own)[:, None]
        products += gradients.T @ gradients
    return products


class _LandmarkLoss(Preconditioner):
    """The loss of scores × features of coefficients, with its first Hessian to guide L-BFGS."""

    is_to_scale = True

    def __init__(self, design: Floats, rows: Sample, loss: Loss) -> None:
        self._design, self._rows, self._loss = design, rows, loss
        curvature = rows.derivatives(loss).weight.mean(axis=0)
        self._curvature = float(curvature.sum())
        self._gram = np.zeros((design.shape[1],) * 2)
        for start in range(0, len(design), TRIAL_ROWS):
            run = slice(start, start + TRIAL_ROWS)
            weighted = design[run] * np.sqrt(curvature[run, None]).astype(np.float32)
            self._gram += weighted.T @ weighted
        self._tolerance = TOLERANCE * float(
            (loss.value(rows.target, rows.offset) * rows.weight).sum()
        )

    def minimum(self, penalty: float, start: Floats) -> Floats:
        # The guide's penalty also covers the rounding in a Gram matrix of single precision.
        floor = 1e-6 * self._gram.diagonal().max()
        hessian = self._gram + max(penalty * self._curvature, floor) * np.eye(len(self._gram))
        self._factor = linalg.cho_factor(hessian.T, overwrite_a=True, check_finite=False)
        l2 = np.full(start.size, penalty * self._curvature)
        objective = FirstOrderObjective(self, l1=np.zeros(start.size), l2=l2)
        run = Run("lbfgs", STEPS, self._tolerance, None)
        return lbfgs(objective, start.ravel(), run, self).theta.reshape(start.shape)

    def value_and_gradient(self, theta: Floats) -> tuple[float, Floats]:
        rows = self._rows
        scores = rows.offset + self._by_score(theta).astype(np.float32) @ self._design.T
        losses, gradient = self._loss.value_and_gradient(rows.target, scores)
        by_feature = (gradient * rows.weight).astype(np.float32) @ self._design
        return float(losses.ravel() @ rows.weight), by_feature.ravel().astype(np.float64)

    def solve(self, gradient: Floats) -> Floats:
        solved = linalg.cho_solve(self._factor, self._by_score(gradient).T, check_finite=False)
        return np.asarray(solved.T.ravel())

    def _by_score(self, theta: Floats) -> Floats:
        return theta.reshape(len(self._rows.offset), -1)


class LandmarkFit:
    """Fits at ever weaker penalties. Each starts from the one before."""

    def __init__(
        self, variables: Sequence[Variable], rows: Sample, loss: Loss, landmarks: int, seed: int
    ) -> None:
        random = np.random.default_rng(seed)
        self._variables, self._strengths = variables, strongest(variables, rows, loss)
        self._coordinates = coordinates_of(variables, self._strengths)
        rows, self._unit = rows.standardised(loss)
        coordinates = self._coordinates_of(rows)
        self._mapping = learn_map(coordinates, self._first_scales(), rows, loss, random)

        # Landmarks are of most use where the additive model errs, such as near a class's border.
        order = weighted_order(rows.interest(loss), random)[:MOST_ROWS]
        count = min(landmarks, len(rows) // ROWS_A_LANDMARK)
        blends = blended_landmarks(coordinates[order] @ self._mapping, count)
        self.landmarks = rounded(blends, POINT_DIGITS)
        self._features = _Features(self.landmarks)
        rows = rows.thinned(loss, MOST_ROWS, random)
        self._landmark_loss = _LandmarkLoss(self._features(self._points(rows)), rows, loss)
        self._coefficients = np.zeros((len(rows.offset), len(self.landmarks)))

    def path(self, held: Sample) -> Iterator[Floats]:
        """At each penalty, what the fit adds to these rows' scores, as scores × rows."""
        features = self._features(self._points(held))
        for penalty in PENALTIES:
            self._coefficients = self._landmark_loss.minimum(penalty, self._coefficients)
            added = self._coefficients.astype(np.float32) @ features.T
            yield self._unit * added.astype(np.float64)

    def weights(self, steps: int, scale: float) -> Floats:
        """Scores × landmarks, so many steps along the path and times `scale`."""
        for penalty in PENALTIES[(steps - 1) % 2 : steps : 2]:
            self._coefficients = self._landmark_loss.minimum(penalty, self._coefficients)
        weights = self._features.weights(self._coefficients) * (self._unit * scale)
        return rounded(weights, WEIGHT_DIGITS)

    def placements(self) -> list[Placement]:
        """The coordinates' tables, with the map folded in."""
        ends = np.cumsum([own.table.shape[1] for own in self._coordinates])
        return [
            Placement(
                column=self._variables[own.variable].column,
                axis=own.axis,
                values=rounded(own.table @ mapping, POINT_DIGITS).tolist(),
            )
            for own, mapping in zip(
                self._coordinates, np.split(self._mapping, ends[:-1]), strict=True
            )
        ]

    def _first_scales(self) -> Floats:
        """Among many idle columns, those with their own effects must stand out from the start."""
        strengths = np.array([self._strengths[own.variable] for own in self._coordinates])
        scales = np.sqrt(strengths / (strengths.mean() or 1.0) + LEAST_STRENGTH)
        return _single(scales.repeat([own.table.shape[1] for own in self._coordinates]))

    def _coordinates_of(self, rows: Sample) -> Floats:
        return np.hstack([own.of(rows) for own in self._coordinates])

    def _points(self, rows: Sample) -> Floats:
        return self._coordinates_of(rows) @ self._mapping
