"""Made-up tables, the objective that every contender must reach, and linserve's call."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import logsumexp, xlogy

from models_core import Spec, Table, train

L2 = 1.0
LEVELS = 100


@dataclass(frozen=True)
class Problem:
    """Classifiers have `l2 = 1`, scikit-learn's default, on standardised numbers or 0/1 levels."""

    algorithm: str
    X: np.ndarray
    """Numbers, or the integer codes of categorical columns."""
    y: np.ndarray
    classes: int

    @property
    def is_categorical(self):
        return self.X.dtype.kind == "i"

    def every(self, step):
        return replace(self, X=self.X[::step].copy(), y=self.y[::step].copy())

    @cached_property
    def indicators(self):
        offsets = (LEVELS - 1) * np.arange(self.X.shape[1]) - 1
        return np.where(self.X > 0, self.X + offsets, -1).astype(np.int32)

    @cached_property
    def matrix(self):
        if not self.is_categorical:
            return self.X
        rows, columns = np.nonzero(self.indicators >= 0)
        cells = (rows.astype(np.int32), self.indicators[rows, columns])
        shape = (len(self.X), (LEVELS - 1) * self.X.shape[1])
        return sparse.csr_array((np.ones(len(rows)), cells), shape=shape)

    @cached_property
    def scales(self):
        return 1.0 if self.is_categorical else self.X.std(axis=0)

    def cost(self, intercepts, coefficients):
        coefficients = np.atleast_2d(coefficients)
        scores = self.matrix @ coefficients.T + intercepts
        if self.algorithm == "poisson":
            means = np.exp(scores[:, 0])
            return np.mean(xlogy(self.y, self.y / means) - self.y + means)
        if self.algorithm == "linear":
            return np.mean((scores[:, 0] - self.y) ** 2) / 2
        if self.classes == 2:
            losses = np.logaddexp(0, scores[:, 0]) - self.y * scores[:, 0]
        else:
            losses = logsumexp(scores, axis=1) - scores[np.arange(len(scores)), self.y]
        return (losses.sum() + L2 / 2 * np.sum((coefficients * self.scales) ** 2)) / len(self.y)

    @cached_property
    def table(self):
        values = np.array([f"level{n:02}" for n in range(LEVELS)], dtype=object)
        columns = [values[codes] for codes in self.X.T] if self.is_categorical else self.X.T
        named = {f"x{n + 1}": column for n, column in enumerate(columns)}
        return Table.from_columns(named | {"y": self.y})

    def train(self, **options):
        """The public call, which also scans the columns, scores the rows and gives advice."""
        spec = Spec(
            algorithm=self.algorithm,
            target="y",
            options=options | ({"l2": L2} if self.algorithm == "logistic" else {}),
            transform={"standardize": not self.is_categorical},
            validation={"test_fraction": 0},
        )
        predictor = train(self.table, spec).predictor
        return np.array(predictor.intercepts), np.array(predictor.coefficients)


def numeric(algorithm, rows, columns, classes=2, correlation=0.0):
    """Columns of unlike means and scales; each has this correlation with the one before."""
    random = np.random.default_rng(0)
    values = random.standard_normal((columns, rows))
    for at in range(1, columns if correlation else 0):
        values[at] = correlation * values[at - 1] + np.sqrt(1 - correlation**2) * values[at]
    X = np.ascontiguousarray(values.T)
    scores = X @ random.normal(0, 2 / np.sqrt(columns), (columns, classes if classes > 2 else 1))
    X += random.normal(size=columns)
    X *= random.lognormal(size=columns)
    return Problem(algorithm, X, _outcomes(scores, classes, random), classes)


def counts(rows, columns):
    """Poisson counts with a mean of about 1, on the columns that `numeric` makes."""
    random, X = np.random.default_rng(1), numeric("poisson", rows, columns).X
    slopes = random.normal(0, 0.5 / np.sqrt(columns), columns) / X.std(axis=0)
    means = np.exp((X - X.mean(axis=0)) @ slopes)
    return Problem("poisson", X, random.poisson(means).astype(float), 0)


def categorical(rows, columns=10):
    random = np.random.default_rng(0)
    codes = random.integers(LEVELS, size=(rows, columns))
    effects = random.normal(0, 0.5, (columns, LEVELS))
    scores = effects[np.arange(columns), codes].sum(axis=1, keepdims=True)
    return Problem("logistic", codes, _outcomes(scores, 2, random), 2)


def sorted_by_label(problem):
    order = np.argsort(problem.y, kind="stable")
    return replace(problem, X=problem.X[order], y=problem.y[order])


def with_rare_flag(problem):
    """The last column is 1 in only 20 rows, so that a sample misjudges it."""
    X = problem.X.copy()
    X[:, -1] = 0
    X[np.linspace(0, len(X) - 1, 20).astype(int), -1] = 1
    return replace(problem, X=X)


def _outcomes(scores, classes, random):
    if classes > 2:
        return (scores + random.gumbel(size=scores.shape)).argmax(axis=1)
    noisy = scores[:, 0] + random.logistic(size=len(scores))
    return (noisy > 0).astype(np.int64) if classes else noisy
