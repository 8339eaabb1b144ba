"""Adds a joint term to an additive model, if held-out rows clearly gain by it.

The held-out rows follow the model's own split: they are later, or of other groups, or drawn at
random. The additive fit that they judge has the served one's terms, but is fitted without them.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import starmap
from typing import Literal, cast

import numpy as np

from models_core.arrays import Floats
from models_core.blocks import Blocks
from models_core.columns.base import Input
from models_core.columns.date import DateCells
from models_core.errors import DataError
from models_core.features.encoding import Encoder
from models_core.features.rows import Rows
from models_core.fit.additive.fitter import AdditiveFitter
from models_core.fit.additive.terms import Located, locate_rows
from models_core.fit.joint.sample import Sample, Variable
from models_core.fit.joint.search import Choice, Fold, choose, fit_joint_term
from models_core.joint import JointTerm
from models_core.losses import Loss
from models_core.predictor import Predictor
from models_core.records import JointFindings
from models_core.scoring.joint import JointScorer
from models_core.scoring.lowering import InputValues
from models_core.scoring.scorer import Scorer
from models_core.splits import Part
from models_core.training.additive import AdditiveProblem, Adjustment
from models_core.training.dataset import Dataset
from models_core.training.problem import PartFit

LEAST_GAIN, LEAST_GAIN_IN_TIME = 0.02, 0.05
"""The share of the held-out loss that the term must save. One later period says less of others."""
LEAST_SEASON_DAYS = 730
"""In a shorter stretch, a day of the year names a few rows, and is no pattern."""
FEWEST_ROWS = 150
MOST_ROWS, MOST_HELD_ROWS, MOST_CELLS = 100_000, 16_000, 1 << 22
"""The term is learnt from a sample, so that its memory and time do not grow with the table."""
SLIGHT_FREEDOM = 0.002
"""With fewer degrees of freedom for each row, a fit does no better on its own rows than on new."""
PERIODS = 10
"""Later rows err together, so they count as only so many observations of the gain."""
MEASURED_ROWS, SHUFFLED_ROWS, SHUFFLED_CELLS = 4_000, 400, 16_000

LEFT_OUT = "No joint term was kept, as held-out rows did not clearly gain by one."


def with_joint_term(
    additive: PartFit,
    training: AdditiveProblem,
    fitter: AdditiveFitter,
    predictor_on: Callable[[Blocks[Located]], Predictor],
) -> PartFit:
    """`additive` came from `fitter`, which is spent afterwards.

    `predictor_on` gives the fitter's predictor, once it has been fitted again on some rows.
    """
    data, part, smoothing = training.data, training.fitted_inputs.part, additive.smoothing
    if not (smoothing and data.spec.transform.joint):
        return additive
    scorer = Scorer(additive.predictor)
    variables = list(_variables(additive.predictor.inputs, data.spec.validation.time))
    splits = list(_splits(data, part)) if len(variables) > 1 else []
    if not splits:
        return additive

    loss, seed, draw = fitter.loss, data.spec.seed, _Drawing(data, variables, training.weigh)
    by_time = data.spec.validation.time is not None
    is_random = not (by_time or data.spec.validation.group)
    needs_refit = not is_random or fitter.freedom > SLIGHT_FREEDOM * training.observations

    def fold(own: Part, held: Part) -> Fold:
        trial = Scorer(predictor_on(_refitted(training, fitter, own))) if needs_refit else scorer
        judges = draw(trial, held, MOST_HELD_ROWS)
        # A term must not gain by guessing the level of one later period.
        return Fold(draw(trial, own, MOST_ROWS), judges.levelled(loss) if by_time else judges)

    folds = starmap(fold, splits)
    with np.errstate(all="ignore"):
        least_gain = LEAST_GAIN_IN_TIME if by_time else LEAST_GAIN
        choice, term = choose(variables, folds, loss, training.loss, least_gain, seed), None
        if choice:
            rows = draw(scorer, part, MOST_ROWS)
            term = fit_joint_term(variables, rows, loss, choice, seed)
    if not (choice and term and term.columns):
        choices = [*smoothing.choices, LEFT_OUT]
        return replace(additive, smoothing=smoothing.model_copy(update={"choices": choices}))

    measured = _Measured(term, scorer, variables, rows.take(slice(MEASURED_ROWS)))
    findings = measured.findings(choice, training.loss)
    intercepts = scorer.intercepts + measured.mean
    centred = term.model_copy(update={"intercepts": (-measured.mean).tolist()})
    choices = [*smoothing.choices, _in_words(term, findings)]
    return replace(
        additive,
        predictor=additive.predictor.model_copy(
            update={"joint": centred, "intercepts": intercepts.tolist()}
        ),
        fit=replace(additive.fit, intercepts=intercepts),
        smoothing=smoothing.model_copy(update={"choices": choices, "joint": findings}),
    )


def _variables(inputs: Sequence[Input], time: str | None) -> Iterator[Variable]:
    """A monotone column would not stay so, and a trend would not last."""
    for column in inputs:
        for axis in column.own_axes():
            is_trend = axis.part == "trend" or (column.name == time and not axis.part)
            if time and axis.part == "season":
                dates = cast(DateCells, column)
                is_trend = dates.maximum - dates.minimum < LEAST_SEASON_DAYS
            if axis.size > 1 and not (column.direction or is_trend):
                yield Variable(column.name, axis)


def _splits(data: Dataset, part: Part) -> Iterator[tuple[Part, Part]]:
    """Rows to fit on and rows to hold out. There are none where the rows or groups are too few."""
    if data.count(part) < FEWEST_ROWS:
        return
    if data.spec.validation.time:
        parts = data.split.earlier_and_later(part)
        if parts and data.count(parts[0]) >= FEWEST_ROWS // 2:
            yield parts
        return
    try:
        folds = data.split.without_each_fold(part, "transform.joint")
    except DataError:
        return
    for fold in folds:
        if data.count(fold) >= FEWEST_ROWS // 2:
            yield fold, fold.complement()


def _refitted(training: AdditiveProblem, fitter: AdditiveFitter, part: Part) -> Blocks[Located]:
    """Fits the same terms on the part, which is far quicker than choosing them. Gives its rows."""
    rows = training.data.pieces(part, training.fitted_inputs.names, len(training.variables))
    located = rows.derive(partial(locate_rows, Encoder(training.inputs))).derive(training.weigh)
    training.finish(fitter, located, 0)
    return located


@dataclass(frozen=True)
class _Drawing:
    """Draws samples of a dataset's parts, with the weights that the additive fit gave the rows."""

    data: Dataset
    variables: Sequence[Variable]
    weigh: Adjustment

    def __call__(self, scorer: Scorer, part: Part, most_rows: int) -> Sample:
        width = len(self.variables)
        describe = partial(_describe, scorer, _places(scorer, self.variables), self.weigh)
        size = min(most_rows, MOST_CELLS // (width + len(scorer.intercepts)))
        columns = self.data.sample(part, scorer.predictor.features, size, describe).T
        columns = np.ascontiguousarray(columns[:, columns[-3] > 0])
        target, weight, count, clusters = columns[-4:]
        if self.data.spec.validation.time:
            edges = np.nanquantile(clusters, np.arange(1, PERIODS) / PERIODS)
            clusters = np.searchsorted(edges, clusters).astype(np.float64)
        return Sample(columns[:width], columns[width:-4], target, weight, count, clusters)


def _places(scorer: Scorer, variables: Sequence[Variable]) -> list[int]:
    """Where each is among the model's own variables."""
    inputs = {name: place for place, name in enumerate(scorer.predictor.features)}
    return [scorer.variables.index[inputs[own.column], own.axis.part] for own in variables]


def _describe(scorer: Scorer, places: Sequence[int], weigh: Adjustment, rows: Rows) -> Floats:
    """Rows × the fields of a `Sample`. A row that the additive fit left out has no weight."""
    values = scorer.variables.stack(scorer.encoder.encode(rows.table), check_words=False)
    bare = locate_rows(Encoder([]), rows)
    weighed, sizes = weigh(bare), np.zeros((len(rows.target), 2))
    sizes[np.isin(bare.positions, weighed.positions)] = np.c_[weighed.weight, weighed.count]
    clusters = next(own for own in (rows.times, rows.groups, rows.serials) if own is not None)
    variables = np.hstack([values.leading, values.rest])[:, places]
    return np.column_stack(
        [variables, scorer.scores_of_values(values), rows.target, sizes, clusters]
    )


class _Measured:
    """A fitted term, scored on some training rows as it will be served."""

    def __init__(
        self, term: JointTerm, scorer: Scorer, variables: Sequence[Variable], rows: Sample
    ) -> None:
        self._joint, self._rows = JointScorer(term, scorer.variables), rows
        self._columns, self._owners = term.columns, scorer.variables.places
        self._values = np.zeros((len(rows), len(self._owners)))
        self._values[:, _places(scorer, variables)] = rows.values.T
        self._scores = self._scores_of(self._values)
        self.mean: Floats = np.average(self._scores, axis=0, weights=rows.weight)

    def findings(self, choice: Choice, judge: Loss) -> JointFindings:
        own, rest = self._variance(self._scores), self._variance(self._rows.offset.T)
        metric: Literal["rmse", "log_loss", "deviance"] = "log_loss"
        losses = np.array([choice.loss, choice.loss_without])
        if judge.link == "identity":
            metric, losses = "rmse", np.sqrt(2 * losses)
        elif not judge.is_of_classes:
            metric, losses = "deviance", 2 * losses
        return JointFindings(
            importance=math.sqrt(own),
            share=own / (own + rest or 1.0),
            leans_on=self._leanings(),
            metric=metric,
            loss=losses[0],
            loss_without=losses[1],
            held_rows=choice.held_rows,
        )

    def _leanings(self) -> dict[str, float]:
        """The rows are in random order, so giving each its neighbour's value shuffles a column."""
        count = min(SHUFFLED_ROWS, SHUFFLED_CELLS // len(self._columns))
        values, moves = self._values[:count], {}
        for name in self._columns:
            is_own = self._owners == self._joint.places[name]
            shuffled = np.where(is_own, np.roll(values, 1, axis=0), values)
            moves[name] = self._variance(self._scores_of(shuffled) - self._scores[:count])
        total = sum(moves.values()) or 1.0
        ranked = sorted(moves, key=lambda name: -moves[name])
        return {name: round(moves[name] / total, 4) for name in ranked}

    def _scores_of(self, values: Floats) -> Floats:
        return self._joint.scores(InputValues(values, values[:, :0], {}))

    def _variance(self, scores: Floats) -> float:
        """The mean over the scores, less what all classes share, which changes no answer."""
        if scores.shape[1] > 1:
            scores = scores - scores.mean(axis=1, keepdims=True)
        shares = self._rows.weight[: len(scores)] / self._rows.weight[: len(scores)].sum()
        return float((shares @ (scores - shares @ scores) ** 2).mean())


def _in_words(term: JointTerm, findings: JointFindings) -> str:
    counts = {"landmark": len(term.landmarks), "rule": len(term.rules)}
    parts = [f"{count:,} {noun}{'s' * (count > 1)}" for noun, count in counts.items() if count]
    metric = {"rmse": "RMSE", "log_loss": "log loss", "deviance": "deviance"}[findings.metric]
    return (
        f"A joint term of {' and '.join(parts)} was kept, as it took the {metric} of held-out rows "
        f"from {findings.loss_without:.4g} to {findings.loss:.4g}."
    )
