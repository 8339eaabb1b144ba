"""Everything that is learnt from one part of the rows: tuning, selection, fit and calibration."""

from dataclasses import dataclass

from models_core.data.splits import Part
from models_core.features.builder import Basis
from models_core.fitting.result import Fit
from models_core.metrics.evaluator import Judge
from models_core.pipeline.calibration import calibrated, with_margin_scale
from models_core.pipeline.dataset import Dataset, Sketch
from models_core.pipeline.problem import prepare
from models_core.pipeline.progress import Span
from models_core.pipeline.selection import select
from models_core.pipeline.tuning import tune
from models_core.records.results import PcaReport, SelectionReport
from models_core.schema.predictor import Predictor
from models_core.scoring.scorer import Scorer


@dataclass(frozen=True)
class Learnt:
    predictor: Predictor
    fit: Fit
    basis: Basis
    sketch: Sketch
    pca: PcaReport | None
    selection: SelectionReport | None

    def judge(self, data: Dataset, part: Part) -> Judge:
        scorer, rows = Scorer(self.predictor), data.split.count(part)
        return Judge(scorer, self.sketch.prior, data.is_complete, rows, part.rows == "test")


def learn(data: Dataset, sketch: Sketch, span: Span, infer: bool = False) -> Learnt:
    spec, folds = data.spec, data.split.folds
    tuning = 5 * folds * ("auto" in (spec.options.l1, spec.options.l2))
    selecting = folds * len(sketch.inputs) ** 2 / 2 if spec.selection else 0
    retuning = tuning if spec.selection else 0
    calibrating = folds if spec.options.calibrate else 0
    spans = span.divide([tuning, selecting, retuning, 1, calibrating])

    options = tune(data, sketch, spans[0])
    selection = select(data, sketch, options, spans[1]) if spec.selection else None
    if selection and selection.dropped:
        sketch = sketch.keeping(selection.kept)
        options = tune(data, sketch, spans[2])
    spans[3].reach(0.0)
    with prepare(data, sketch) as problem:
        fit = problem.solve(options, infer=infer, on_iteration=spans[3].on_iteration)
    predictor = problem.predictor(fit)
    if fit.link == "sign":
        predictor = with_margin_scale(data, sketch, predictor)
    if options.calibrate:
        predictor = calibrated(data, sketch, predictor, spans[4])
    return Learnt(predictor, fit, problem.basis, sketch, problem.pca, selection)
