"""Learns an additive model from one part of the rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from operator import add
from typing import cast

import numpy as np

from models_core.additive import monotone, search
from models_core.additive.fitter import Fitter
from models_core.additive.likelihood import Likelihood
from models_core.additive.results import tables_of, weights_of
from models_core.additive.run_on import Continuation, TrendForm, continued, straight_on
from models_core.additive.search import Plan
from models_core.additive.variables import Located, Side, locate_rows, variables_of
from models_core.data.blocks import Blocks, LocalBlocks
from models_core.families import Glm, family_of
from models_core.features.encoding import Encoder
from models_core.features.rows import Rows
from models_core.inputs.base import Input
from models_core.inputs.smooth import SmoothInput
from models_core.pipeline.learning.problem import class_weights
from models_core.pipeline.opening.dataset import Dataset, FittedInputs
from models_core.schema.option_checks import not_applicable
from models_core.schema.predictor import Predictor

SEARCH_ROWS = 60_000
"""The terms are chosen on a sample of this size, and then fitted on all the rows."""
SEARCH_CELLS = 1 << 24
ROWS_A_BLOCK = 30_000
LOG_LINK_MARGIN = 0.99
"""The log link is chosen if its error is below this share of the identity's."""
SKEWED_LOG_LINK_MARGIN = 1.005
"""For a target whose spread exceeds its mean it also wins a tie, as it keeps intervals above 0."""
OWN_SHARE = 0.7
"""Of the limit on terms, what the columns' own effects may fill before pairs."""
FINAL_UPDATES = 1


class Training:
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
        self.prior = fitted_inputs.prior
        weights = class_weights(data, fitted_inputs)
        if weights is not None:
            self.prior = self.prior * weights / (self.prior @ weights)
        locate = partial(locate_rows, Encoder(self.inputs), weights)
        part, names = fitted_inputs.part, fitted_inputs.names
        self.count = data.split.count(part)
        self.rows: Blocks[Located] = data.pieces(part, names, len(self.variables)).derive(locate)
        share = min(SEARCH_ROWS, SEARCH_CELLS // len(self.variables)) / self.count
        self.is_sampled = share < 1
        located = data.rows(part, names, min(share, 1.0)).derive(locate)
        self._drawn = Located.joined(located.aggregate(_listed, add))
        self.sample = _in_blocks(self._drawn)

    def plan(self, time: str | None = None, form: TrendForm = "curve") -> Plan:
        """`form` is that of the trend in the column `time`."""
        spec = self.data.spec
        is_between = [bool(fractions.any()) for fractions in self._drawn.fraction]
        sides = [
            # A sample cannot show that no row of a number lies between its knots.
            Side(at, v.axis, v.axis, bool(is_between[at] or (self.is_sampled and v.axis.knots)))
            for at, v in enumerate(self.variables)
            if v.axis.size > 1
        ]
        trend = next((side for side in sides if side.index == self._first_variable(time)), None)
        if form == "none":
            sides = [side for side in sides if side is not trend]
        by_name: dict[str, list[Side]] = {}
        for side in sides:
            by_name.setdefault(self.variables[side.index].column.name, []).append(side)
        named = dict.fromkeys(tuple(sorted(names)) for names in spec.transform.interactions)
        required = [p for a, b in named for p in product(by_name.get(a, []), by_name.get(b, []))]
        strength = spec.options.l2
        if strength is None:
            strength = "auto" if spec.transform.auto else 0.0
        return Plan(
            variables=self.variables,
            sides=sides,
            plain_strength=None if strength == "auto" else strength,
            required_pairs=required,
            chooses_pairs=self.may_choose,
            most_slots=self.data.limits.terms,
            rows=self.count,
            straight=trend if form == "line" and trend and len(trend.axis.knots) > 1 else None,
        )

    def _first_variable(self, name: str | None) -> int | None:
        return next((at for at, v in enumerate(self.variables) if v.column.name == name), None)

    def predictor(
        self, fitter: Fitter, time: str | None = None, continuation: Continuation = "hold"
    ) -> Predictor:
        """`continuation` is how the trend in the column `time` runs on past the data."""
        tables, link = tables_of(fitter, self.variables), fitter.likelihood.link
        inputs = {column.name: column for column in self.inputs}
        for at, (column, axis) in enumerate((v.column, v.axis) for v in self.variables):
            if at == self._first_variable(time):
                axis, tables.own[at] = continued(axis, tables.own[at], continuation)
            # Under the log link a straight line is exponential growth, which seldom lasts.
            elif column.is_smooth and not (axis.part or column.direction or link == "log"):
                axis, tables.own[at] = straight_on(axis, tables.own[at])
            else:
                continue
            inputs[column.name] = cast(SmoothInput, column).with_axes(
                [axis, *column.own_axes()[1:]]
            )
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

    def own_effects(self, plan: Plan) -> Fitter:
        """Fitted under whichever link the request leaves open and the data favours."""
        spec, classes = self.data.spec, len(self.data.classes or [])
        likelihood = Likelihood(cast(Glm, spec.family), spec.options, classes if classes > 2 else 1)
        if likelihood.scores > 1 and any(column.direction for column in self.inputs):
            raise not_applicable(
                "`monotone` needs a number or two classes to predict: with more classes there is "
                "no one direction. Leave it out."
            )
        fit = partial(
            search.fit_own_effects, prior=self.prior, rows=self.sample, on_step=self.on_step
        )
        fitter = fit(plan, likelihood)
        if self.may_choose and likelihood.link == "identity" and self._is_positive():
            logged = fit(plan, replace(likelihood, family=cast(Glm, family_of("poisson"))))
            is_skewed = fitter.unit > self.prior[0] ** 2
            margin = SKEWED_LOG_LINK_MARGIN if is_skewed else LOG_LINK_MARGIN
            if logged.gcv < margin * fitter.gcv:
                return logged
        return fitter

    def _is_positive(self) -> bool:
        least = self.data.rows(self.fitted_inputs.part, []).aggregate(_least_target, min)
        return bool(least >= 0 and self.prior[0] > 0)

    def complete(self, plan: Plan, fitter: Fitter) -> None:
        """Adds the pairs, and fits on all the rows."""
        search.add_pairs(plan, fitter, self.sample, search.ROUNDS)
        if not self.is_sampled:
            self._finish(fitter, self.sample, FINAL_UPDATES)
            return
        with self.rows.kept() as rows:
            search.add_pairs(plan, fitter, rows, rounds=1)
            self._finish(fitter, rows, FINAL_UPDATES)

    def _finish(self, fitter: Fitter, rows: Blocks[Located], updates: int) -> None:
        with fitter.on(rows):
            fitter.improve(updates, is_last=True)
            directions = enumerate(variable.column.direction for variable in self.variables)
            rises = [monotone.rises_of(fitter.terms, at, way) for at, way in directions if way]
            if fitter.posterior and any(rises):
                monotone.constrain(fitter.posterior, [parts for parts in rises if parts])


def within_limit(inputs: Sequence[Input], most_terms: int) -> list[Input]:
    """The inputs, with fewer knots on every curve until their terms are few enough."""
    fitting = list(inputs)
    for knots in (60, 24, 16, 12, 8, 6, 4, 3, 2):
        if sum(column.width for column in fitting) <= most_terms:
            break
        fitting = [column.coarsened(knots) for column in inputs]
    return fitting


def _least_target(rows: Rows) -> float:
    return float(rows.target.min(initial=np.inf))


def _listed(block: Located) -> list[Located]:
    return [block]


def _in_blocks(rows: Located) -> Blocks[Located]:
    count = max(round(len(rows.target) / ROWS_A_BLOCK), 1)
    ends = np.linspace(0, len(rows.target), count + 1).astype(int).tolist()
    return LocalBlocks([partial(rows.take, run) for run in map(slice, ends, ends[1:])])
