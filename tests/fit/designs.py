"""Seeded data, as a design in blocks and as the plain matrix that an oracle takes."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from models_core.blocks import LocalBlocks
from models_core.families import family_of
from models_core.fit.base import Request
from models_core.fit.compiled.passes import is_large
from models_core.fit.design import Design, DesignBlock
from models_core.options import Options

ITERATIVE = ["gd", "cg", "bfgs", "lbfgs", "newton"]


def fit(design, algorithm, options, **request):
    return family_of(algorithm).fit(design, Request(options, **request))


def largest_l1(design, algorithm, options):
    return family_of(algorithm).largest_l1(design, options)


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
    exposure: np.ndarray | None = None
    clusters: np.ndarray | None = None
    preference: np.ndarray | None = None

    def but(self, **changes):
        return replace(self, **changes)

    def take(self, rows):
        names = ("dense", "y", "codes", "weight", "exposure", "clusters")
        arrays = {name: getattr(self, name) for name in names}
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
        whole = DesignBlock(
            dense, indicators, y, self.weight, rows, None, self.exposure, self.clusters
        )
        loaders = [partial(whole.take, s) for s in map(slice, (0, *self.cuts), (*self.cuts, None))]
        terms = (dense.shape[1], int(widths.sum()))
        return Design(
            LocalBlocks(loaders),
            *terms,
            self.classes,
            self.standardize,
            self.preference,
            is_large(len(y), dense.shape[1]),
        )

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


def amounts(seed, algorithm, *, exposed=False, **shape):
    """A target that suits a family with the log link."""
    data, random = sample(seed, **shape), np.random.default_rng([seed, 1])
    standard = (data.X - data.X.mean(axis=0)) / data.X.std(axis=0)
    slopes = random.normal(0, 0.7 / np.sqrt(standard.shape[1]), standard.shape[1])
    exposure = random.uniform(0.1, 3, len(data.y)) if exposed else None
    mean = np.exp(0.5 + standard @ slopes) * (exposure if exposed else 1)
    y = {
        "poisson": lambda: random.poisson(mean),
        "gamma": lambda: 500 * random.gamma(2, mean / 2),
        "tweedie": lambda: 40 * random.gamma(2 * random.poisson(mean)),
    }[algorithm]()
    return data.but(y=y.astype(float), exposure=exposure)
