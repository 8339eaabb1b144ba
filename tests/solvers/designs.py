"""Seeded data, as a design in blocks and as the plain matrix that an oracle takes."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from models_core.data.blocks import LocalBlocks
from models_core.fitting.dispatch import fit
from models_core.matrix.design import Design, DesignBlock
from models_core.records.options import Options

ITERATIVE = ["gd", "cg", "bfgs", "lbfgs", "newton"]


@dataclass(frozen=True)
class Data:
    dense: np.ndarray
    y: np.ndarray
    classes: int = 0
    codes: np.ndarray | None = None
    """Rows × categorical columns, where level 0 is the baseline."""
    weight: np.ndarray | None = None
    standardize: bool = True
    cuts: tuple = ()

    def but(self, **changes):
        return replace(self, **changes)

    def take(self, rows):
        arrays = {name: getattr(self, name) for name in ("dense", "y", "codes", "weight")}
        return self.but(**{name: a[rows] for name, a in arrays.items() if a is not None})

    def with_terms(self, *columns):
        return self.but(dense=np.column_stack([self.dense, *columns]))

    @property
    def _codes(self):
        return np.empty((len(self.y), 0), int) if self.codes is None else self.codes

    @property
    def X(self):
        one_hot = [c[:, None] == np.arange(1, c.max() + 1) for c in self._codes.T]
        return np.column_stack([self.dense, *one_hot]).astype(float)

    @property
    def with_ones(self):
        return np.column_stack([np.ones(len(self.y)), self.X])

    @property
    def scales(self):
        variances = np.diag(np.atleast_2d(np.cov(self.X.T, aweights=self.weight, bias=True)))
        return np.sqrt(variances) if self.standardize else np.ones(len(variances))

    @property
    def design(self):
        widths = self._codes.max(axis=0)
        offsets = np.cumsum(widths) - widths - 1
        indicators = np.where(self._codes > 0, self._codes + offsets, -1).astype(np.int32)
        dense, y, rows = np.asarray(self.dense, float), self.y.astype(float), np.arange(len(self.y))
        loaders = []
        for s in map(slice, (0, *self.cuts), (*self.cuts, None)):
            weight = None if self.weight is None else self.weight[s]
            loaders.append(partial(DesignBlock, dense[s], indicators[s], y[s], weight, rows[s]))
        terms = (dense.shape[1], int(widths.sum()))
        return Design(LocalBlocks(loaders), *terms, self.classes, self.standardize)

    def fit(self, algorithm=None, *, seed=0, start=None, on_iteration=None, **options):
        algorithm = algorithm or ("logistic" if self.classes else "linear")
        extras = {"seed": seed, "infer": True, "start": start, "on_iteration": on_iteration}
        return fit(self.design, algorithm, Options(**options), **extras)

    def scores(self, fitted):
        return self.X @ fitted.coefficients.T + fitted.intercepts


def small(x, y, classes=0, **fields):
    return Data(np.array(x, float).reshape(len(y), -1), np.array(y), classes, **fields)


def sample(seed, classes=0, *, rows=300, columns=4, levels=(3,), weighted=False, signal=0.6):
    """Correlated numbers of unlike means and scales, and some categories."""
    random = np.random.default_rng(seed)
    unit = random.normal(size=(rows, columns)) + 0.5 * random.normal(size=(rows, 1))
    codes = np.array([random.permutation(rows) % count for count in levels], int)
    data = Data(unit, np.zeros(rows), classes, codes.reshape(len(levels), rows).T)
    scores = data.X @ random.normal(0, signal, (data.X.shape[1], max(classes, 1)))
    noisy = scores + random.gumbel(size=scores.shape)
    return data.but(
        dense=(unit + random.normal(0, 2, columns)) * random.lognormal(size=columns),
        y=noisy.argmax(axis=1) if classes else noisy[:, 0],
        weight=random.uniform(0.2, 3, rows) if weighted else None,
    )


def parameters(fitted):
    return np.column_stack([fitted.intercepts, fitted.coefficients])


def codes_of(fitted):
    return [notice.code for notice in fitted.notices]
