"""Leave-one-feature-out selection, by cross-validation."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial, reduce

from models_core.arrays import Floats
from models_core.fitting.request import FALLBACK
from models_core.pipeline.learning.cross_validation import (
    Loss,
    add_each,
    fold_inputs,
    for_each,
    for_trials,
    held_out_losses,
)
from models_core.pipeline.learning.downdating import DowndatedFold, downdated_fold
from models_core.pipeline.learning.problem import prepare
from models_core.pipeline.opening.dataset import Dataset, FittedInputs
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
    starting, *rounds = progress.begin("selecting").divide([1, *range(len(kept), 0, -1)])
    options = _alike_for_all(data, folds, for_trials(data.spec.family, options))
    full = sum(for_each(data, partial(_refit_loss, data, options), folds, starting), Loss())
    best, floor = full, 0.0
    effects: dict[str, float] = {}
    steps: list[SelectionStep] = []
    with ExitStack() as stack:
        searches = [
            _FoldSearch(
                data, options, fold, stack.enter_context(downdated_fold(data, fold, options))
            )
            for fold in folds
        ]
        while len(kept) > 1:
            by_fold = for_each(data, _FoldSearch.losses, searches, rounds[len(steps)])
            losses = dict(zip(kept, reduce(add_each, by_fold), strict=True))
            effects = effects or {name: loss.mean - full.mean for name, loss in losses.items()}
            floor = max(floor, *(ROUNDING * loss.mean for loss in losses.values()))
            least_missed = min(kept, key=lambda name: losses[name].mean)
            loss = losses[least_missed]
            if loss.mean > best.mean + best.standard_error + floor:
                break
            steps.append(SelectionStep(dropped=least_missed, score=loss.mean))
            kept = [name for name in kept if name != least_missed]
            best = loss if loss.mean < best.mean else best
            for search in searches:
                search.drop(least_missed)
    return SelectionReport(
        metric=data.spec.family.validation_loss,
        score=full.mean,
        effects=effects,
        steps=steps,
        dropped=[step.dropped for step in steps],
        kept=kept,
    )


def _alike_for_all(data: Dataset, folds: list[FittedInputs], options: Options) -> Options:
    """Gives every choice of columns the fallback penalty, if all of them separate some fold.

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


@dataclass
class _FoldSearch:
    """One fold's side of the search. It refits whatever cannot be downdated."""

    data: Dataset
    options: Options
    fold: FittedInputs
    downdated: DowndatedFold | None
    _candidates: dict[str, tuple[Floats, Loss]] = field(default_factory=dict)

    def losses(self) -> list[Loss]:
        """The held-out loss without each of the columns that are still kept."""
        names = self.fold.feature_names
        self._candidates = self.downdated.candidates(names) if self.downdated else {}
        losses = {name: loss for name, (_, loss) in self._candidates.items()}
        for name in names:
            if name not in losses:
                losses[name] = _refit_loss(self.data, self.options, self._without(name))
        return [losses[name] for name in names]

    def drop(self, name: str) -> None:
        self.fold = self._without(name)
        if self.downdated and name in self._candidates:
            fit, _ = self._candidates[name]
            self.downdated.drop(name, fit)
        else:
            self.downdated = None

    def _without(self, name: str) -> FittedInputs:
        return self.fold.keeping([other for other in self.fold.names if other != name])


def _refit_loss(data: Dataset, options: Options, fold: FittedInputs) -> Loss:
    with prepare(data, fold) as problem:
        predictor = problem.predictor(problem.solve(options))
    return held_out_losses(data, fold, [predictor])[0]
