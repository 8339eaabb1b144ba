"""Everything that is learnt from one part of the rows: tuning, selection, fit and calibration."""

from dataclasses import dataclass

import numpy as np

from models_core.arrays import Ints
from models_core.features.builder import DesignBuilder
from models_core.fitting.result import Fit
from models_core.pipeline.calibration import calibrated, with_margin_scale
from models_core.pipeline.dataset import Dataset, FittedInputs
from models_core.pipeline.problem import prepare
from models_core.pipeline.progress import ProgressRange
from models_core.pipeline.selection import select
from models_core.pipeline.tuning import tune
from models_core.records.results import PcaReport, SelectionReport
from models_core.records.smoothing import Smoothing
from models_core.schema.predictor import Predictor


@dataclass(frozen=True)
class PartitionFit:
    predictor: Predictor
    fit: Fit
    builder: DesignBuilder | None
    """None for an additive model, whose `fit` has its terms in the predictor's own order."""
    fitted_inputs: FittedInputs
    pca: PcaReport | None
    selection: SelectionReport | None
    smoothing: Smoothing | None = None

    @property
    def order(self) -> Ints:
        """The place in the predictor of each of the fit's terms."""
        return self.builder.order if self.builder else np.arange(len(self.predictor.terms))


def learn(
    data: Dataset, fitted_inputs: FittedInputs, progress: ProgressRange, infer: bool = False
) -> PartitionFit:
    spec, folds = data.spec, data.split.folds
    tuning_effort = 5 * folds if "auto" in (spec.options.l1, spec.options.l2) else 0
    tuning, selecting, retuning, fitting, calibrating = progress.divide(
        [
            tuning_effort,
            folds * len(fitted_inputs.inputs) ** 2 / 2 if spec.selection else 0,
            tuning_effort if spec.selection else 0,
            1,
            folds if spec.options.calibrate else 0,
        ]
    )

    options = tune(data, fitted_inputs, tuning)
    selection = select(data, fitted_inputs, options, selecting) if spec.selection else None
    if selection and selection.dropped:
        fitted_inputs = fitted_inputs.keeping(selection.kept)
        options = tune(data, fitted_inputs, retuning)
    fitting.reach(0.0)
    with prepare(data, fitted_inputs) as problem:
        fit = problem.solve(options, infer=infer, on_iteration=fitting.on_iteration)
    predictor = problem.predictor(fit)
    if fit.link == "sign":
        predictor = with_margin_scale(data, fitted_inputs, predictor)
    if options.calibrate:
        predictor = calibrated(data, fitted_inputs, predictor, calibrating)
    return PartitionFit(predictor, fit, problem.builder, fitted_inputs, problem.pca, selection)
