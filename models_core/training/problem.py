"""One part of the rows, prepared for fitting; and a fit turned into a predictor."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np

from models_core.arrays import Floats, Ints
from models_core.columns.levels import class_finder
from models_core.features.terms import (
    DesignBuilder,
    Projection,
    Projector,
    nystrom,
    principal_components,
)
from models_core.fit.base import Fit, Request
from models_core.fit.compiled.passes import is_large
from models_core.fit.design import Design
from models_core.fit.moments import covariance, moments, offer_dense_totals
from models_core.links import LinkName
from models_core.options import Options
from models_core.predictor import Predictor
from models_core.records import OnIteration, PcaReport, SelectionReport, Smoothing
from models_core.spec_checks import check_name_length, invalid_initial
from models_core.splits import EVERY_ROW
from models_core.training.dataset import Dataset, FittedInputs

SMALL_DESIGN_CELLS = 1 << 23
"""A larger design draws its numbers from the rows on each pass, and holds no second copy."""
CELLS_PER_CODE = 4
"""In NumPy, a pass over a category's code takes as long as one over so many numbers."""


@dataclass(frozen=True)
class PartFit:
    """All that was learnt from one part of the rows."""

    predictor: Predictor
    fit: Fit
    builder: DesignBuilder | None
    """None for an additive model, whose `fit` has its terms in the predictor's own order."""
    fitted_inputs: FittedInputs
    pca: PcaReport | None
    selection: SelectionReport | None
    smoothing: Smoothing | None = None

    @property
    def freedom(self) -> int:
        """How many coefficients the fit was free to choose."""
        if self.smoothing:
            return round(self.smoothing.freedom)
        return int(self.fit.coefficients.any(axis=0).sum())

    @property
    def order(self) -> Ints:
        """The place in the predictor of each of the fit's terms."""
        return self.builder.order if self.builder else np.arange(len(self.predictor.terms))


@dataclass(frozen=True)
class PlainProblem:
    """A design, and all that is needed to turn its coefficients into a predictor."""

    data: Dataset
    fitted_inputs: FittedInputs
    builder: DesignBuilder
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
        nearby: Fit | None = None,
    ) -> Fit:
        spec = self.data.spec
        if options.initial is not None:
            options = options.model_copy(update={"initial": self._initial(options)})
        infer = infer and not self.projection
        request = Request(options, spec.seed, infer, start, on_iteration, nearby)
        if infer and self.design.classes > 2:
            request = replace(request, column_terms=self._column_terms())
        return spec.family.fit(self.design, request)

    def predictor(self, fitted: Fit) -> Predictor:
        intercepts, coefficients = fitted.intercepts, fitted.coefficients
        if self.projection:
            intercepts, coefficients = self.projection.unfold(intercepts, coefficients)
        else:
            coefficients = coefficients[:, np.argsort(self.builder.order)]
        is_binary = fitted.link == "logistic" and len(intercepts) == 1
        return Predictor(
            inputs=self.fitted_inputs.inputs,
            array_columns=self.fitted_inputs.names,
            terms=self.builder.terms,
            kernel=self.projection.kernel if self.projection else None,
            intercepts=intercepts.tolist(),
            coefficients=coefficients.tolist(),
            classes=self.data.classes,
            link=cast(LinkName, fitted.link),
            threshold=self.data.spec.options.chosen_threshold if is_binary else None,
        )

    def _column_terms(self) -> dict[str, Ints]:
        """Where each column's own terms are in the design. They come first among the terms."""
        places, encoder = np.argsort(self.builder.order), self.builder.encoder
        pairs = zip(encoder.inputs, encoder.slots, strict=True)
        return {column.name: places[slots] for column, slots in pairs if column.width}

    def _initial(self, options: Options) -> list[float] | list[list[float]] | None:
        """Puts `options.initial` into the design's order of terms."""
        given = options.initial or []
        lengths = options.initial_lengths
        terms = len(self.builder.terms)
        if lengths == {terms + 1}:
            order = np.concatenate([[0], self.builder.order + 1])
        elif not options.intercept and lengths == {terms}:
            order = self.builder.order
        elif self.fitted_inputs.part != EVERY_ROW:
            # Some level occurs only in the rows held out.
            return None
        else:
            raise invalid_initial(terms)
        ordered: list[float] | list[list[float]] = np.array(given)[..., order].tolist()
        return ordered


def class_weights(data: Dataset, fitted_inputs: FittedInputs) -> Floats | None:
    """A weight for each class, or None without `options.class_weight`."""
    asked = data.spec.options.class_weight
    if asked is None or data.classes is None:
        return None
    if asked == "balanced":
        return 1 / (len(data.classes) * fitted_inputs.prior)
    weights, finder = np.ones(len(data.classes)), class_finder(data.classes)
    weights[[finder.find(name) for name in asked]] = list(asked.values())
    return weights


@contextmanager
def plain_problem(data: Dataset, fitted_inputs: FittedInputs) -> Iterator[PlainProblem]:
    """Builds the design of the inputs' part, and keeps what is costly or small of its blocks."""
    transform = data.spec.transform
    builder = DesignBuilder(fitted_inputs.inputs, transform, data.is_complete)
    check_name_length(fitted_inputs.inputs, builder.terms, len(data.classes or []))
    is_projected = bool(builder.terms and (transform.pca or transform.kernel))
    is_expanded = is_projected or builder.is_expanded
    landmarks = transform.kernel.components if transform.kernel else 0
    expanded_width = max(len(builder.terms), landmarks) if is_expanded else 0
    rows = data.pieces(fitted_inputs.part, fitted_inputs.names, expanded_width)
    weights = class_weights(data, fitted_inputs)
    count = data.count(fitted_inputs.part)
    design = Design(
        rows.derive(partial(builder.block, None if is_projected else weights)),
        builder.dense_terms,
        builder.indicator_terms,
        len(data.classes or []),
        transform.standardize,
        preference=np.argsort(builder.order),
        is_large=is_large(count, builder.dense_terms + CELLS_PER_CODE * len(builder.one_hot)),
    )
    projection, pca = (
        _project(data, fitted_inputs, builder, design) if is_projected else (None, None)
    )
    if projection:
        blocks = rows.derive(partial(Projector(builder, projection).block, weights))
        terms = projection.matrix.shape[1]
        design = Design(
            blocks, terms, 0, design.classes, standardize=False, is_large=is_large(count, terms)
        )

    # A category's code takes half a number. The target, weight and serial take one each.
    width = builder.dense_terms + len(builder.one_hot) / 2 + 3
    with ExitStack() as kept:
        if is_expanded or count * width <= SMALL_DESIGN_CELLS:
            blocks = kept.enter_context(design.blocks.kept())
        else:
            outlines = data.choices(fitted_inputs.part).derive(partial(builder.outline, weights))
            blocks = kept.enter_context(outlines.kept()).derive(builder.filled_in)
        design = replace(design, blocks=blocks)
        is_as_scanned = fitted_inputs.part == EVERY_ROW and data.is_complete and weights is None
        if design.is_large and is_as_scanned and not is_expanded:
            totals = data.columns.totals(builder.encoder.numbers.names)
            offer_dense_totals(design, totals, fitted_inputs.weight)
        yield PlainProblem(data, fitted_inputs, builder, design, projection, pca)


def _project(
    data: Dataset, fitted_inputs: FittedInputs, builder: DesignBuilder, design: Design
) -> tuple[Projection, PcaReport | None]:
    """Learns the kernel's map or the principal components from the plain design."""
    transform = data.spec.transform
    in_term_order = np.argsort(builder.order)
    found = moments(design)
    means = found.means[in_term_order]
    scales = found.scales[in_term_order] if transform.standardize else np.ones_like(means)
    if kernel := transform.kernel:
        rows = data.sample(
            fitted_inputs.part, fitted_inputs.names, 3 * kernel.components, builder.values
        )
        variance = float((found.variances[in_term_order] / scales**2).sum())
        center = means if transform.standardize else np.zeros_like(means)
        return nystrom(kernel, rows, center, scales, variance), None
    # Centring would bring in an intercept.
    center = means if data.spec.options.intercept else np.zeros_like(means)
    covariances = covariance(design)[np.ix_(in_term_order, in_term_order)]
    return principal_components(covariances, center, scales, transform.pca or 1.0)
