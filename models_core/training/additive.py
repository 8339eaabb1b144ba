"""The additive fit of one part of the rows: its terms, its link and its predictor."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from operator import add
from typing import Self, cast

import numpy as np

from models_core.arrays import Floats
from models_core.blocks import Blocks, Sums
from models_core.columns.base import Input
from models_core.columns.category import CategoryInput
from models_core.columns.curve import SmoothInput
from models_core.features.encoding import Encoder
from models_core.fit.additive import results, search
from models_core.fit.additive.evidence import (
    RowWeighing,
    choose_weighing,
    with_common_blanks,
    with_tame_levels,
)
from models_core.fit.additive.fitter import AdditiveFitter
from models_core.fit.additive.results import extrapolated, tables_of, weights_of
from models_core.fit.additive.search import TermPlan
from models_core.fit.additive.terms import Located, Marginal, locate_rows, variables_of
from models_core.losses import Multinomial, Poisson
from models_core.predictor import Predictor
from models_core.spec_checks import not_applicable
from models_core.training.dataset import Dataset, FittedInputs
from models_core.training.problem import class_weights

SEARCH_ROWS = 60_000
"""The terms are chosen on a sample of this size, and then fitted on all the rows."""
SEARCH_CELLS = 1 << 24
GRAM_SAMPLES = 2
"""A Gram matrix of more rows than so many such samples is estimated from some of them."""
LOG_LINK_MARGIN = 0.99
"""The log link is chosen if its error is below this share of the identity's."""
SKEWED_LOG_LINK_MARGIN = 1.005
"""For a target whose spread exceeds its mean it also wins a tie, as it keeps intervals above 0."""
OWN_SHARE = 0.7
"""Of the limit on terms, what the columns' own effects may fill before pairs."""
FINAL_UPDATES = 1

Adjustment = Callable[[Located], Located]


class AdditiveProblem:
    """One part of the rows, located on its inputs' axes."""

    def __init__(
        self,
        data: Dataset,
        fitted_inputs: FittedInputs,
        on_step: Callable[[float], None],
        is_simple: bool = False,
    ) -> None:
        """A simple model has only the pairs and the link that the request states."""
        self.data, self.fitted_inputs, self.on_step = data, fitted_inputs, on_step
        self.may_choose = data.spec.transform.auto and not is_simple
        self.inputs = within_limit(fitted_inputs.inputs, int(OWN_SHARE * data.limits.terms))
        self.variables = variables_of(self.inputs)
        if len(self.variables) < sum(1 for column in self.inputs if column.width):
            raise not_applicable("A column of this kind does not work beside curves or dates.")
        spec, classes = data.spec, len(data.classes or [])
        self.loss = Multinomial(classes) if classes > 2 else spec.family.loss(spec.options)
        part, names = fitted_inputs.part, fitted_inputs.names
        self.count = data.count(part)
        share = min(SEARCH_ROWS, SEARCH_CELLS // len(self.variables), self.count) / self.count
        self.is_sampled = share < 1

        locate = partial(locate_rows, Encoder(self.inputs))
        drawn = Located.joined(data.rows(part, names, share).collect(locate))
        whole = bare = drawn.in_blocks()
        if self.is_sampled:
            whole = data.pieces(part, names, len(self.variables)).derive(locate)
            bare = data.rows(part, []).derive(partial(locate_rows, Encoder([])))
        self.weighing = choose_weighing(
            self.loss,
            self.variables,
            drawn,
            bare,
            whole,
            is_weighted=spec.weight is not None,
            is_automatic=spec.transform.auto,
        )
        self.weigh = weigh = partial(_weighed, self.weighing, class_weights(data, fitted_inputs))
        self.rows, self._drawn = whole.derive(weigh), weigh(drawn)
        self.sample = self._drawn.in_blocks()
        totals = bare.derive(weigh).aggregate(partial(_TargetTotals.of, classes), add)
        self.prior, self.observations = totals.by_class / totals.size, totals.observations
        self._is_positive = not totals.negatives and self.prior[0] > 0
        # A blank's slot is the last, so a row that was located there is left with none.
        self.inputs = with_common_blanks(self.inputs, self.observations)
        self.variables = variables_of(self.inputs)

    def adjust(self, adjustment: Adjustment) -> None:
        """Changes the rows' weights or offsets, for every later fit."""
        self.rows, self.sample = self.rows.derive(adjustment), self.sample.derive(adjustment)

    def plan(self) -> TermPlan:
        """The terms that the request and the limits allow."""
        spec = self.data.spec
        is_between = [bool(fractions.any()) for fractions in self._drawn.fraction]
        marginals = [
            # A sample cannot show that no row of a number lies between its knots.
            Marginal(at, v.axis, v.axis, bool(is_between[at] or (self.is_sampled and v.axis.knots)))
            for at, v in enumerate(self.variables)
            if v.axis.size > 1
        ]
        by_name: dict[str, list[Marginal]] = {}
        for marginal in marginals:
            by_name.setdefault(self.variables[marginal.index].column.name, []).append(marginal)
        named = dict.fromkeys(tuple(sorted(names)) for names in spec.transform.interactions)
        required = [p for a, b in named for p in product(by_name.get(a, []), by_name.get(b, []))]
        strength = spec.options.l2
        if strength is None:
            strength = "auto" if spec.transform.auto else 0.0
        return TermPlan(
            variables=self.variables,
            marginals=marginals,
            plain_strength=None if strength == "auto" else strength,
            required_pairs=required,
            chooses_pairs=self.may_choose,
            most_slots=self.data.limits.terms,
            rows=self.count,
            is_weighted=spec.weight is not None,
        )

    def predictor(self, fitter: AdditiveFitter, time: str | None = None) -> Predictor:
        """The curve of the column `time` ends with the data, for `trend.py` to carry on."""
        tables, link = tables_of(fitter, self.variables), fitter.loss.link
        inputs = {column.name: column for column in self.inputs}
        # A log link that the fit chose makes a line exponential growth, which seldom lasts.
        extrapolates = link == self.loss.link
        for at, variable in enumerate(self.variables):
            column, axis = variable.column, variable.axis
            if axis.groups and self.data.spec.transform.auto:
                tables.own[at] = with_tame_levels(variable, tables.own[at], self.observations)
            if column.is_packed:
                weights = tables.own[at][1:] - tables.own[at][0]
                inputs[column.name] = cast(CategoryInput, column).with_weights(weights)
            if column.is_smooth and extrapolates and not axis.part and column.name != time:
                axis, tables.own[at] = extrapolated(axis, tables.own[at])
                inputs[column.name] = cast(SmoothInput, column).with_axes([axis])
        intercepts, coefficients = weights_of([*inputs.values()], tables)
        return Predictor(
            inputs=[*inputs.values()],
            array_columns=self.fitted_inputs.names,
            terms=[[column] for column in range(coefficients.shape[1])],
            pairs=tables.pairs,
            intercepts=intercepts.tolist(),
            coefficients=coefficients.tolist(),
            classes=self.data.classes,
            link=link,
            threshold=self.data.spec.options.chosen_threshold if link == "logistic" else None,
        )

    def own_effects(self, plan: TermPlan) -> AdditiveFitter:
        """Fitted under whichever link the request leaves open and the data favours."""
        loss = self.loss
        if loss.score_count > 1 and any(column.direction for column in self.inputs):
            raise not_applicable(
                "`monotone` needs a number or two classes to predict: with more classes there is "
                "no one direction. Leave it out."
            )
        fit = partial(
            search.fit_own_effects, prior=self.prior, rows=self.sample, on_step=self.on_step
        )
        fitter = fit(plan, loss)
        if self.may_choose and loss.link == "identity" and self._is_positive:
            logged = fit(plan, Poisson())
            is_skewed = fitter.unit > self.prior[0] ** 2
            margin = SKEWED_LOG_LINK_MARGIN if is_skewed else LOG_LINK_MARGIN
            if logged.gcv < margin * fitter.gcv:
                return logged
        return fitter

    def complete(self, plan: TermPlan, fitter: AdditiveFitter) -> None:
        """Adds the pairs, and fits on all the rows."""
        search.add_pairs(plan, fitter, self.sample, search.ROUNDS)
        if not self.is_sampled:
            self.finish(fitter, self.sample, FINAL_UPDATES)
            return
        gram_rows = GRAM_SAMPLES * len(self._drawn.target)
        if self.data.spec.transform.auto and self.count > gram_rows:
            fitter.gram_rows = gram_rows
        with self.rows.kept() as rows:
            if fitter.levels:
                # A sample has few rows of each level, and so knows little of their variance.
                with fitter.on(rows):
                    search.settle(fitter)
            search.add_pairs(plan, fitter, rows, rounds=1)
            self.finish(fitter, rows, FINAL_UPDATES)

    def finish(self, fitter: AdditiveFitter, rows: Blocks[Located], updates: int) -> None:
        """Fits the present terms on these rows, after so many updates of their priors."""
        with fitter.on(rows):
            fitter.improve(updates, is_last=True)
            directions = enumerate(variable.column.direction for variable in self.variables)
            rises = [results.rises_of(fitter.terms, at, way) for at, way in directions if way]
            if fitter.posterior and any(rises):
                results.constrain(fitter.posterior, [parts for parts in rises if parts])


def within_limit(inputs: Sequence[Input], most_terms: int) -> list[Input]:
    """The inputs, with fewer knots on every curve until their terms are few enough."""
    fitting = list(inputs)
    for knots in (60, 24, 16, 12, 8, 6, 4, 3, 2):
        if sum(column.width for column in fitting) <= most_terms:
            break
        fitting = [column.coarsened(knots) for column in inputs]
    return fitting


@dataclass(frozen=True)
class _TargetTotals(Sums):
    by_class: Floats
    """Each class's weight, or the weighted sum of a numeric target."""
    size: float
    """The sum of the weights times the exposures."""
    observations: float
    negatives: int

    @classmethod
    def of(cls, classes: int, rows: Located) -> Self:
        by_class = np.array([rows.weight @ rows.target])
        if classes:
            by_class = np.bincount(rows.target.astype(np.intp), rows.weight, classes).astype(float)
        size = float(rows.weight @ np.exp(rows.offset))
        return cls(by_class, size, float(rows.count.sum()), int((rows.target < 0).sum()))


def _weighed(weighing: RowWeighing, by_class: Floats | None, rows: Located) -> Located:
    rows = weighing(rows)
    if by_class is None:
        return rows
    return replace(rows, weight=rows.weight * by_class[rows.target.astype(np.intp)])
