"""Leave-one-feature-out selection, by cross-validation."""

from functools import partial

from models_core.fitting.logistic import FALLBACK
from models_core.pipeline.cross_validation import (
    Loss,
    fold_inputs,
    for_each,
    for_trials,
    held_out_losses,
)
from models_core.pipeline.dataset import Dataset, FittedInputs
from models_core.pipeline.problem import prepare
from models_core.pipeline.progress import ProgressRange
from models_core.records.options import Options
from models_core.records.results import SelectionReport, SelectionStep

ROUNDING = 1e-12
"""In an exact fit the losses are rounding noise, which is this small beside a real loss."""


def select(
    data: Dataset, fitted_inputs: FittedInputs, options: Options, progress: ProgressRange
) -> SelectionReport:
    """Drops the least useful column while the loss stays within one standard error of the best.

    Comparing with the best so far, not the latest, keeps small losses from adding up.
    """
    folds = fold_inputs(data, fitted_inputs, "selection")
    kept = fitted_inputs.feature_names
    rounds = progress.begin("selecting").divide([1, *range(len(kept), 0, -1)])
    options = _alike_for_all(data, folds, for_trials(data.spec.family, options))
    cross_validate = partial(_cross_validate, data, folds, options)
    [full] = cross_validate([kept], rounds[0])
    best, floor = full, 0.0
    effects: dict[str, float] = {}
    steps: list[SelectionStep] = []
    while len(kept) > 1:
        rests = [[other for other in kept if other != name] for name in kept]
        losses = cross_validate(rests, rounds[len(steps) + 1])
        if not effects:
            effects = {name: loss.mean - full.mean for name, loss in zip(kept, losses, strict=True)}
        floor = max(floor, *(ROUNDING * loss.mean for loss in losses))
        at = min(range(len(kept)), key=lambda at: losses[at].mean)
        if losses[at].mean > best.mean + best.standard_error + floor:
            break
        steps.append(SelectionStep(dropped=kept[at], score=losses[at].mean))
        kept, best = rests[at], min(best, losses[at], key=lambda loss: loss.mean)
    return SelectionReport(
        metric=data.spec.family.validation_loss,
        score=full.mean,
        effects=effects,
        steps=steps,
        dropped=[step.dropped for step in steps],
        kept=kept,
    )


def _alike_for_all(data: Dataset, folds: list[FittedInputs], options: Options) -> Options:
    """If all the columns separate some fold, every choice of them gets the fallback penalty.

    Otherwise a choice would be judged by whether it happens to be penalised. If all the columns
    separate no fold, neither do fewer.
    """
    family = data.spec.family
    can_fall_back = "l2" in family.options and family.link != "identity"
    if not can_fall_back or options.l2 is not None or options.l1 or options.firth:
        return options
    if any(_falls_back(data, options, fold) for fold in folds):
        return options.model_copy(update={"l2": FALLBACK.l2})
    return options


def _falls_back(data: Dataset, options: Options, fold: FittedInputs) -> bool:
    with prepare(data, fold) as problem:
        return problem.solve(options).penalty is not None


def _cross_validate(
    data: Dataset,
    folds: list[FittedInputs],
    options: Options,
    choices: list[list[str]],
    progress: ProgressRange,
) -> list[Loss]:
    """The loss over all the folds for each choice of columns."""
    candidates = [fold.keeping(names) for names in choices for fold in folds]
    losses = for_each(data, partial(_loss, data, options), candidates, progress)
    return [sum(losses[at : at + len(folds)], Loss()) for at in range(0, len(losses), len(folds))]


def _loss(data: Dataset, options: Options, fold: FittedInputs) -> Loss:
    with prepare(data, fold) as problem:
        predictor = problem.predictor(problem.solve(options))
    return held_out_losses(data, fold, [predictor])[0]
