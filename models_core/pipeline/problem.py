"""One part of the rows, prepared for fitting; and a fit turned into a predictor."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from models_core.arrays import Floats
from models_core.data.splits import EVERY_ROW
from models_core.features.builder import Basis, Projection, Projector
from models_core.features.encoding import class_finder
from models_core.features.projections import nystrom, principal_components
from models_core.fitting.dispatch import fit
from models_core.fitting.result import Fit
from models_core.matrix.design import Design
from models_core.matrix.moments import covariance, moments
from models_core.pipeline.dataset import Dataset, Sketch
from models_core.records.options import Options
from models_core.records.results import OnIteration, PcaReport
from models_core.schema.checks import invalid_initial
from models_core.schema.predictor import Predictor

SMALL_DESIGN_CELLS = 1 << 23
"""A larger design is drawn from the rows on each pass, rather than held as a second copy."""
DEFAULT_THRESHOLD = 0.5


@dataclass(frozen=True)
class Problem:
    data: Dataset
    sketch: Sketch
    basis: Basis
    design: Design
    projection: Projection | None = None
    pca: PcaReport | None = None

    def solve(
        self,
        options: Options,
        *,
        infer: bool = False,
        start: Fit | None = None,
        on_iteration: OnIteration | None = None,
    ) -> Fit:
        spec = self.data.spec
        if options.initial is not None:
            options = options.model_copy(update={"initial": self._initial(options)})
        return fit(
            self.design,
            spec.algorithm,
            options,
            seed=spec.seed,
            infer=infer and not self.projection,
            start=start,
            on_iteration=on_iteration,
        )

    def predictor(self, fitted: Fit) -> Predictor:
        intercepts, coefficients = fitted.intercepts, fitted.coefficients
        if self.projection:
            intercepts, coefficients = self.projection.unfold(intercepts, coefficients)
        else:
            coefficients = coefficients[:, np.argsort(self.basis.order)]
        is_binary = fitted.link == "logistic" and len(intercepts) == 1
        return Predictor(
            inputs=self.sketch.inputs,
            array_columns=self.sketch.names,
            terms=self.basis.terms,
            kernel=self.projection.kernel if self.projection else None,
            intercepts=intercepts.tolist(),
            coefficients=coefficients.tolist(),
            classes=self.data.classes,
            link=fitted.link,  # type: ignore[arg-type]
            threshold=threshold_of(self.data.spec.options) if is_binary else None,
        )

    def _initial(self, options: Options) -> list[float] | list[list[float]] | None:
        """In the design's order of terms."""
        given = options.initial or []
        lengths = options.initial_lengths
        terms = len(self.basis.terms)
        if lengths == {terms + 1}:
            order = np.concatenate([[0], self.basis.order + 1])
        elif not options.intercept and lengths == {terms}:
            order = self.basis.order
        elif self.sketch.part != EVERY_ROW:
            # Some level occurs only in the rows held out.
            return None
        else:
            raise invalid_initial(terms)
        ordered: list[float] | list[list[float]] = np.array(given)[..., order].tolist()
        return ordered


def threshold_of(options: Options) -> float:
    return DEFAULT_THRESHOLD if options.threshold is None else options.threshold


def class_weights(data: Dataset, sketch: Sketch) -> Floats | None:
    asked = data.spec.options.class_weight
    if asked is None or data.classes is None:
        return None
    if asked == "balanced":
        return 1 / (len(data.classes) * sketch.prior)
    weights, finder = np.ones(len(data.classes)), class_finder(data.classes)
    weights[[finder.find(name) for name in asked]] = list(asked.values())
    return weights


@contextmanager
def prepare(data: Dataset, sketch: Sketch) -> Iterator[Problem]:
    transform = data.spec.transform
    basis = Basis(sketch.inputs, transform, data.is_complete)
    is_projected = bool(basis.terms and (transform.pca or transform.kernel))
    is_expanded = is_projected or basis.has_products
    landmarks = transform.kernel.components if transform.kernel else 0
    rows = data.pieces(sketch.part, sketch.names, is_expanded * max(len(basis.terms), landmarks))
    weights = class_weights(data, sketch)
    design = Design(
        rows.derive(partial(basis.block, None if is_projected else weights)),
        basis.dense_terms,
        basis.indicator_terms,
        len(data.classes or []),
        transform.standardize,
    )
    projection, pca = _project(data, sketch, basis, design) if is_projected else (None, None)
    if projection:
        blocks = rows.derive(partial(Projector(basis, projection).block, weights))
        design = Design(blocks, projection.matrix.shape[1], 0, design.classes, standardize=False)

    width = basis.dense_terms + len(basis.encoder.categorical) / 2 + 3
    is_small = data.split.count(sketch.part) * width <= SMALL_DESIGN_CELLS
    with design.blocks.kept() if is_expanded or is_small else nullcontext(design.blocks) as blocks:
        yield Problem(data, sketch, basis, replace(design, blocks=blocks), projection, pca)


def _project(
    data: Dataset, sketch: Sketch, basis: Basis, design: Design
) -> tuple[Projection, PcaReport | None]:
    transform = data.spec.transform
    back = np.argsort(basis.order)
    found = moments(design)
    means = found.means[back]
    scales = found.scales[back] if transform.standardize else np.ones_like(means)
    if kernel := transform.kernel:
        rows = data.sample(sketch.part, sketch.names, kernel.components, basis.values)
        variance = float((found.variances[back] / scales**2).sum())
        return nystrom(kernel, rows, means * transform.standardize, scales, variance), None
    # Centring would bring in an intercept.
    center = means * data.spec.options.intercept
    in_order = covariance(design)[np.ix_(back, back)]
    return principal_components(in_order, center, scales, transform.pca or 1.0)
