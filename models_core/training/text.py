"""Learns a model that has a text column, and tunes and calibrates it on held-out rows."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from models_core.arrays import Floats, Ints, Mask
from models_core.columns.base import Input
from models_core.columns.category import packed_inputs
from models_core.columns.text import TextInput, text_inputs
from models_core.columns.word_weights import MOST_WEIGHTS, TermWeights
from models_core.errors import DataError, Notice
from models_core.features.terms import DesignBuilder
from models_core.fit.base import Fit
from models_core.fit.text import loops
from models_core.fit.text.design import TextDesign, sharded
from models_core.fit.text.solver import SparseFit, SparseProblem
from models_core.links import LinkName
from models_core.losses import Squared
from models_core.predictor import Calibration, Predictor
from models_core.records import Convergence, Penalty
from models_core.spec import Spec
from models_core.spec_checks import not_applicable
from models_core.splits import EVERY_ROW, Part, no_folds
from models_core.training.calibration import (
    MIN_ROWS_FOR_FOLDS,
    LabelledScores,
    Rescaling,
    discounted,
    rescale,
)
from models_core.training.dataset import Dataset, FittedInputs
from models_core.training.problem import class_weights
from models_core.training.progress import ProgressRange

ENOUGH_ROWS = 1_500
"""Folds are added until they hold out this many rows, so a large table needs only one."""
MOST_ROWS = 20_000
MOST_CELLS = 1_000_000

MOST_TUNING_ROWS = 25_000
MANY_SCORES = 10
STEP = 4.0
MOST_STRONGER_STEPS = 7
MOST_WEAKER_STEPS = 3
TRIAL_TOLERANCE = 0.01
TRIAL_TOLERANCE_WITH_MANY_SCORES = 0.2
TRIAL_PASSES = 30
LEAST_GAIN_FROM_STRONGER = 0.001
LEAST_GAIN_FROM_WEAKER = 0.05
NEGLIGIBLE_LOSS = 0.005

UNTUNED_STRENGTH = 1 / 8
STRENGTH_RANGE = (1e-9, 1e20)
"""What single precision can work with."""
TOLERANCE_FOR_EACH_SCORE = 5e-4
LOOSEST_TOLERANCE = 0.04
MOST_PASSES = 300
PERCEPTRON_PASSES = 30
IMPORTANCE_ROWS = 2_000
NO_INFERENCE = "A model with text is penalised, which biases its estimates."


@dataclass(frozen=True)
class TextFold:
    """One fold's training and held-out rows."""

    training: SparseProblem
    held_out: SparseProblem
    relevance: Floats
    """From the fold's training rows alone, since it depends on the target."""

    def with_at_most(self, rows: int) -> Self:
        """The fold itself if it has no more training rows than this, or else with a sample."""
        training = self.training.sampled(rows)
        if training is self.training:
            return self
        return replace(self, training=training, relevance=training.relevance())


def choose_folds(data: Dataset, part: Part, problem: SparseProblem, option: str) -> list[TextFold]:
    """As few of the part's folds as will do. `option` is blamed if the rows are too few."""
    folds, rows, own = [], 0, _serials(data, part)
    # Where the folds follow time, the last has the most rows to learn from.
    for without in reversed(data.split.without_each_fold(part, option)):
        # In a trial the part is itself without a fold, and so lacks some folds' rows.
        held_out = np.intersect1d(_serials(data, without.complement()), own, assume_unique=True)
        if not len(held_out):
            continue
        training = replace(problem, is_used=_mask(data, _serials(data, without)))
        folds.append(TextFold(training, on_sample(data, problem, held_out), training.relevance()))
        rows += len(held_out)
        if rows >= ENOUGH_ROWS:
            break
    if not folds:
        raise no_folds(option, "these rows are too few")
    return folds


def on_sample(data: Dataset, problem: SparseProblem, serials: Ints) -> SparseProblem:
    """The problem on so few of these rows that their scores are small."""
    size = min(MOST_ROWS, MOST_CELLS // problem.design.scores)
    return replace(problem, is_used=_mask(data, serials)).sampled(size)


def _serials(data: Dataset, part: Part) -> Ints:
    return np.concatenate(data.rows(part, []).collect(operator.attrgetter("serials")))


def _mask(data: Dataset, serials: Ints) -> Mask:
    mask = np.zeros(data.count(EVERY_ROW), dtype=np.bool_)
    mask[serials] = True
    return mask


@dataclass(frozen=True)
class PenaltyTrial:
    """What one strength of penalty gave on the held-out rows."""

    strength: float
    """The penalty, for rows whose mean weight is 1."""
    loss: float
    """The mean log loss, or the mean squared error of the standardised target."""
    rescaling: Rescaling | None


def _tune(folds: Sequence[TextFold], on_trial: Callable[[int], None]) -> PenaltyTrial:
    """A penalty is a prior on the weights, so a sample of many rows is enough to choose it.

    How sure a model should be does depend on its rows, so the calibration is from all of them.
    """
    samples = [fold.with_at_most(MOST_TUNING_ROWS) for fold in folds]
    best = _walk(samples, on_trial)
    if best.rescaling is None or all(map(operator.is_, samples, folds)):
        return best
    return _try(folds, best.strength)


def _walk(folds: Sequence[TextFold], on_trial: Callable[[int], None]) -> PenaltyTrial:
    """Walks along a grid of strengths for as long as the held-out loss falls.

    A classifier's loss is taken after calibration, so the penalty need not also set how sure the
    model is. Many classes usually want a weak penalty, so there the walk starts that way.
    """
    if folds[0].training.design.scores > MANY_SCORES:
        start, factors = 1 / 8, (1 / STEP, STEP)
    else:
        start, factors = 1 / 2, (STEP, 1 / STEP)
    best, trials = _try(folds, start), 1
    for factor in factors:
        for _ in range(MOST_STRONGER_STEPS if factor > 1 else MOST_WEAKER_STEPS):
            on_trial(trials)
            last, trial, trials = best, _try(folds, best.strength * factor), trials + 1
            if trial.loss < last.loss:
                best = trial
            if not _is_worth_another_step(last, trial):
                break
        if best.strength != start:
            break
    return best


def _is_worth_another_step(last: PenaltyTrial, trial: PenaltyTrial) -> bool:
    if trial.strength > last.strength:
        return trial.loss < (1 - LEAST_GAIN_FROM_STRONGER) * last.loss
    # A weaker penalty makes each fit slower, so more is asked of it.
    return NEGLIGIBLE_LOSS < trial.loss < (1 - LEAST_GAIN_FROM_WEAKER) * last.loss


def _try(folds: Sequence[TextFold], strength: float) -> PenaltyTrial:
    problem = folds[0].training
    has_many = problem.design.scores > MANY_SCORES
    tolerance = TRIAL_TOLERANCE_WITH_MANY_SCORES if has_many else TRIAL_TOLERANCE
    pieces = []
    for fold in folds:
        solution = fold.training.minimise(fold.relevance / strength, tolerance, TRIAL_PASSES)
        pieces.append(_scores(fold.held_out, solution))
        # The weights may be large, and must be gone before the next fold's are made.
        del solution
    scored = LabelledScores.joined(pieces)
    weight = float(scored.weight.sum())
    if problem.link == "identity":
        errors = Squared().deviance(scored.target, scored.scores[:, 0])
        return PenaltyTrial(strength, float(scored.weight @ errors) / weight, None)
    rescaling = rescale(scored, problem.link, problem.offsets())
    rescaling = discounted(rescaling, scored, problem.link, problem.offsets())
    return PenaltyTrial(strength, rescaling.loss / weight, rescaling)


@dataclass(frozen=True)
class _Learnt:
    solution: SparseFit
    strength: float | None = None
    rescaling: Rescaling | None = None
    margin_scale: float = 1.0


def learn_with_text(
    data: Dataset, fitted_inputs: FittedInputs, progress: ProgressRange
) -> tuple[Predictor, Fit]:
    """The blocks turn their texts into sparse rows side by side, and one solver takes those."""
    spec, part = data.spec, fitted_inputs.part
    design = _design(data, fitted_inputs)
    encoding, solving = progress.divide([1, 2])
    cells = data.count(part) * design.cells_in_a_row
    rows = data.pieces(part, fitted_inputs.names, design.builder.dense_terms)
    with sharded(rows, design.shard, cells, spec.seed, encoding.reach) as shards:
        problem = SparseProblem(design, shards, _link(spec, design.scores), spec.seed)
        learn = _learn_perceptron if problem.link == "sign" else _learn_penalised
        learnt = learn(data, fitted_inputs, problem, solving)
        texts = _with_weights(problem, learnt.solution)

    solution = learnt.solution
    intercepts, coefficients = design.intercepts_and_coefficients(
        solution.weights, solution.offsets
    )
    link: LinkName = "logistic" if problem.link == "sign" and learnt.rescaling else problem.link
    is_binary = link == "logistic" and design.scores == 1
    packed: dict[str, Input] = {}
    terms = design.builder.terms
    if design.level_variances:
        packed, intercepts, coefficients = _repacked(
            fitted_inputs, design, intercepts, coefficients
        )
        terms = terms[: coefficients.shape[1]]
    inputs = [(texts | packed).get(column.name, column) for column in fitted_inputs.inputs]
    predictor = Predictor(
        inputs=inputs,
        array_columns=fitted_inputs.names,
        terms=terms,
        intercepts=intercepts.tolist(),
        coefficients=coefficients.tolist(),
        classes=data.classes,
        link=link,
        calibration=_calibration(learnt),
        threshold=spec.options.chosen_threshold if is_binary else None,
        margin_scale=learnt.margin_scale,
    )
    fit = Fit(
        intercepts,
        coefficients,
        problem.link,
        solution.convergence,
        penalty=Penalty(l1=0, l2=learnt.strength * design.mean_weight) if learnt.strength else None,
        notices=_notices(solution.convergence),
        no_inference_reason=NO_INFERENCE,
    )
    return predictor, fit


def _design(data: Dataset, fitted_inputs: FittedInputs) -> TextDesign:
    spec, classes = data.spec, len(data.classes or [])
    texts = text_inputs(fitted_inputs.inputs)
    names = {text.name for text in texts}
    others = [column for column in fitted_inputs.inputs if column.name not in names]
    if classes > 2 and any(column.direction for column in others):
        raise not_applicable("`monotone` needs a number or two classes to predict. Leave it out.")
    # With many classes, each column keeps only the terms that there is room for.
    room = MOST_WEIGHTS // (len(texts) * max(classes, 1))
    unpacked = {column.name: column.unpacked() for column in packed_inputs(others)}
    variances = _level_variances(data, fitted_inputs.keeping([c.name for c in others]))
    others = [unpacked.get(column.name, column) for column in others]
    builder = DesignBuilder(others, spec.transform, data.is_complete)
    return TextDesign.of(
        builder,
        [text.with_commonest_terms(room) for text in texts],
        data.pieces(fitted_inputs.part, [column.name for column in others], builder.dense_terms),
        class_weights(data, fitted_inputs),
        classes,
        spec.options,
        variances,
    )


def _level_variances(data: Dataset, others: FittedInputs) -> dict[str, float]:
    """For each packed category, the variance that a fit without the text finds, in its units."""
    if not packed_inputs(others.inputs):
        return {}
    # Imported on use, so that other models of text never wait for its loops.
    from models_core.fit.additive.search import settle
    from models_core.training.additive import AdditiveProblem

    problem = AdditiveProblem(data, others, lambda _: None, is_simple=True)
    fitter = problem.own_effects(problem.plan())
    if problem.is_sampled:
        with fitter.on(problem.rows):
            settle(fitter)
    # The text fit has no dispersion, and its weights have a mean of 1.
    unit = fitter.totals.weight / fitter.totals.observations / fitter.dispersion
    return {
        problem.variables[t.marginal.index].column.name: t.variance * unit for t in fitter.levels
    }


def _repacked(
    fitted_inputs: FittedInputs, design: TextDesign, intercepts: Floats, coefficients: Floats
) -> tuple[dict[str, Input], Floats, Floats]:
    """The packed categories with their weights, the intercepts, and the other coefficients."""
    encoder, is_listed = design.builder.encoder, np.full(coefficients.shape[1], True)
    slots = {column.name: own for column, own in zip(encoder.inputs, encoder.slots, strict=True)}
    packed: dict[str, Input] = {}
    for column in packed_inputs(fitted_inputs.inputs):
        table, is_listed[slots[column.name]] = coefficients[:, slots[column.name]].T, False
        packed[column.name] = column.with_weights(table[1:] - table[0])
        intercepts = intercepts + table[0]
    return packed, intercepts, coefficients[:, is_listed]


def _link(spec: Spec, scores: int) -> LinkName:
    if spec.family.link == "logistic":
        return "softmax" if scores > 1 and spec.options.multiclass != "ovr" else "logistic"
    return "sign" if spec.is_classifier else "identity"


def _learn_penalised(
    data: Dataset, fitted_inputs: FittedInputs, problem: SparseProblem, progress: ProgressRange
) -> _Learnt:
    options, part, design = data.spec.options, fitted_inputs.part, problem.design
    tuning, fitting = progress.divide([2, 1])
    strength, rescaling = UNTUNED_STRENGTH, None
    if isinstance(options.l2, int | float):
        strength = float(np.clip(options.l2 / design.mean_weight, *STRENGTH_RANGE))
    elif data.count(part) >= MIN_ROWS_FOR_FOLDS:
        try:
            folds = choose_folds(data, part, problem, "options.l2")
        except DataError:
            # There are too few groups or times for folds. Only a request for them is refused.
            if options.l2 == "auto":
                raise
        else:
            best = _tune(folds, lambda trials: tuning.reach(trials / (trials + 2)))
            strength, rescaling = best.strength, best.rescaling
    tolerance = options.tolerance
    if tolerance is None:
        # Each pass costs as much as there are scores, and with many the last digits matter least.
        tolerance = min(TOLERANCE_FOR_EACH_SCORE * design.scores, LOOSEST_TOLERANCE)
    passes = options.max_iterations or MOST_PASSES
    variances = problem.relevance() / strength
    solution = problem.minimise(variances, tolerance, passes, fitting.on_iteration)
    return _Learnt(solution, strength, rescaling)


def _learn_perceptron(
    data: Dataset, fitted_inputs: FittedInputs, problem: SparseProblem, progress: ProgressRange
) -> _Learnt:
    options, part = data.spec.options, fitted_inputs.part
    passes = options.max_iterations or PERCEPTRON_PASSES
    solution = problem.run_perceptron(problem.relevance(), passes, progress.on_iteration)
    own = _own_scores(data, problem, solution)
    if not options.calibrate:
        return _Learnt(solution, margin_scale=own.root_mean_square)
    pieces = [replace(own, scores=own.scores / own.root_mean_square)]
    if data.count(part) >= MIN_ROWS_FOR_FOLDS:
        pieces = []
        for fold in choose_folds(data, part, problem, "options.calibrate"):
            trial = fold.training.run_perceptron(fold.relevance, passes)
            # Each fit's size is arbitrary, so its scores are scaled by those of the same rows.
            scale = _own_scores(data, problem, trial).root_mean_square
            scored = _scores(fold.held_out, trial)
            pieces.append(replace(scored, scores=scored.scores / scale))
    rescaling = rescale(LabelledScores.joined(pieces), "logistic", solution.offsets)
    return _Learnt(solution, rescaling=rescaling, margin_scale=own.root_mean_square)


def _scores(problem: SparseProblem, solution: SparseFit) -> LabelledScores:
    pieces = []
    for shard in problem.shards:
        rows = problem.rows_of(shard)
        scores = loops.score_rows(shard.starts, shard.terms, shard.values, rows, solution.weights)
        pieces.append(
            LabelledScores(scores + solution.offsets, shard.target[rows], shard.weight[rows])
        )
    return LabelledScores.joined(pieces)


def _own_scores(data: Dataset, problem: SparseProblem, solution: SparseFit) -> LabelledScores:
    """The scores of a sample of the part's rows. Any shard is a random one."""
    return _scores(on_sample(data, problem, problem.shards[0].serials), solution)


def _with_weights(problem: SparseProblem, solution: SparseFit) -> dict[str, TextInput]:
    design, shard = problem.design, problem.shards[0]
    rows = np.random.default_rng(problem.seed).permutation(len(shard))[:IMPORTANCE_ROWS]
    sample = shard.matrix(design.terms)[rows]
    texts = {}
    for text, slots in zip(design.texts, design.text_slots, strict=True):
        effects = sample[:, slots] @ solution.weights[slots]
        if design.scores > 1:
            # A change that all the classes share changes no answer.
            effects -= effects.mean(axis=1, keepdims=True)
        importance = design.target_scale * float(np.sqrt(effects.var(axis=0).mean()))
        weights = TermWeights.rounded(solution.weights[slots], design.target_scale)
        texts[text.name] = text.with_weights(weights, importance)
    return texts


def _calibration(learnt: _Learnt) -> Calibration | None:
    if learnt.rescaling is None:
        return None
    slope, offsets = learnt.rescaling.slope / learnt.margin_scale, learnt.rescaling.offsets
    return Calibration(slopes=[slope] * len(offsets), offsets=offsets.tolist())


def _notices(convergence: Convergence) -> list[Notice]:
    if convergence.converged:
        return []
    if convergence.solver == "perceptron":
        message = (
            f"The perceptron still made mistakes in pass {convergence.iterations:,}. The model "
            "holds its averaged weights, and is usable. Logistic regression is usually more "
            "accurate on text."
        )
    else:
        message = (
            f"The solver stopped short of the minimum, after {convergence.iterations:,} passes. "
            "Raise `options.max_iterations` or `options.l2`."
        )
    return [Notice(code="not_converged", message=message)]
