"""Everything that is learnt from one part of the rows, where some column is text."""

from dataclasses import dataclass, replace

import numpy as np

from models_core.errors import DataError, Notice
from models_core.fitting.result import Fit
from models_core.inputs.text import TextInput, text_inputs
from models_core.links import LinkName
from models_core.pipeline.learning.calibration import MIN_ROWS_FOR_FOLDS
from models_core.pipeline.learning.text_fit.design import TextDesign
from models_core.pipeline.learning.text_fit.held_out import (
    Rescaling,
    Scored,
    choose_folds,
    on_sample,
    rescale,
)
from models_core.pipeline.learning.text_fit.shards import deal
from models_core.pipeline.learning.text_fit.solver import Solution, SparseProblem
from models_core.pipeline.learning.text_fit.tuning import tune
from models_core.pipeline.opening.dataset import Dataset, FittedInputs
from models_core.pipeline.progress import ProgressRange
from models_core.records.results import Convergence, Penalty
from models_core.schema.predictor import Calibration, Predictor
from models_core.schema.spec import Spec
from models_core.text.weights import MOST_WEIGHTS, TermWeights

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
class _Learnt:
    solution: Solution
    strength: float | None = None
    rescaling: Rescaling | None = None
    margin_scale: float = 1.0


def learn_with_text(
    data: Dataset, fitted_inputs: FittedInputs, progress: ProgressRange
) -> tuple[Predictor, Fit]:
    """The blocks turn their texts into sparse rows side by side, and one solver takes those."""
    spec, part = data.spec, fitted_inputs.part
    design = TextDesign.of(data, fitted_inputs, _within_room(data, fitted_inputs))
    encoding, solving = progress.divide([1, 2])
    cells = data.split.count(part) * design.cells_in_a_row
    rows = data.pieces(part, fitted_inputs.names, design.builder.dense_terms)
    with deal(rows, design.shard, cells, spec.seed, encoding.reach) as shards:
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
    inputs = [texts.get(column.name, column) for column in fitted_inputs.inputs]
    predictor = Predictor(
        inputs=inputs,
        array_columns=fitted_inputs.names,
        terms=design.builder.terms,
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


def _within_room(data: Dataset, fitted_inputs: FittedInputs) -> list[TextInput]:
    """With many classes, each column keeps only the terms that there is room for."""
    texts = text_inputs(fitted_inputs.inputs)
    room = MOST_WEIGHTS // (len(texts) * len(data.classes or [None]))
    return [text.with_commonest_terms(room) for text in texts]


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
    elif data.split.count(part) >= MIN_ROWS_FOR_FOLDS:
        try:
            folds = choose_folds(data, part, problem, "options.l2")
        except DataError:
            # There are too few groups or times for folds. Only a request for them is refused.
            if options.l2 == "auto":
                raise
        else:
            best = tune(folds, lambda trials: tuning.reach(trials / (trials + 2)))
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
    if data.split.count(part) >= MIN_ROWS_FOR_FOLDS:
        pieces = []
        for fold in choose_folds(data, part, problem, "options.calibrate"):
            trial = fold.training.run_perceptron(fold.relevance, passes)
            # Each fit's size is arbitrary, so its scores are scaled by those of the same rows.
            scale = _own_scores(data, problem, trial).root_mean_square
            scored = Scored.of(fold.held_out, trial)
            pieces.append(replace(scored, scores=scored.scores / scale))
    rescaling = rescale(Scored.joined(pieces), "logistic", solution.offsets)
    return _Learnt(solution, rescaling=rescaling, margin_scale=own.root_mean_square)


def _own_scores(data: Dataset, problem: SparseProblem, solution: Solution) -> Scored:
    """The scores of a sample of the part's rows. Any shard is a random one."""
    return Scored.of(on_sample(data, problem, problem.shards[0].serials), solution)


def _with_weights(problem: SparseProblem, solution: Solution) -> dict[str, TextInput]:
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
