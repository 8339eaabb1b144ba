"""What was learnt from one part of the rows."""

from dataclasses import dataclass

import numpy as np

from models_core.arrays import Ints
from models_core.features.builder import DesignBuilder
from models_core.fitting.result import Fit
from models_core.pipeline.opening.dataset import FittedInputs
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
