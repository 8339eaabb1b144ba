"""A model and its baseline, in the form in which block functions score labelled rows."""

import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from models_core.arrays import Floats, Ints
from models_core.columns.text import taking_turns
from models_core.families import Family, family_of
from models_core.features.rows import Rows
from models_core.options import Options
from models_core.predictor import Predictor
from models_core.records import CalibrationBin, MetricSet, RocCurve, ThresholdRow, Uncertainty
from models_core.scoring.scorer import Scorer
from models_core.spec import Spec


@dataclass(frozen=True)
class Measured:
    """The figures of one set of rows, with the curves and tables that go with them."""

    scores: MetricSet
    roc: list[RocCurve] = field(default_factory=list)
    calibration: list[CalibrationBin] = field(default_factory=list)
    thresholds: list[ThresholdRow] | None = None
    uncertainty: Uncertainty | None = None


@dataclass(frozen=True)
class Evaluator:
    scorer: Scorer
    prior: Floats
    """What the baseline knows: the training mean or mean rate, or each class's share."""
    complete: bool = False
    """Whether it is known that no number is missing."""
    rows: int = 0
    """How many rows there are in all, where that is known."""
    with_thresholds: bool = False
    options: Options = field(default_factory=Options)
    deviance_family: Family | None = None
    """The family whose deviance is reported, for a model with the log link."""

    @classmethod
    def of(
        cls,
        spec: Spec,
        predictor: Predictor,
        prior: Floats,
        *,
        complete: bool = False,
        rows: int = 0,
        with_thresholds: bool = False,
    ) -> Self:
        """An evaluator for every figure that a model of this spec reports."""
        if not len(prior):
            prior = np.full(len(predictor.classes or [None]), math.nan)
        family = None
        if predictor.link == "log":
            # Where `transform.auto` gives linear regression the log link, it fits by Poisson's.
            family = spec.family if spec.family.link == "log" else family_of("poisson")
        return cls(Scorer(predictor), prior, complete, rows, with_thresholds, spec.options, family)

    @property
    def has_baseline(self) -> bool:
        """False for a model that was imported with no labelled rows, whose `prior` is NaN."""
        return not np.isnan(self.prior[0])

    def scores(self, rows: Rows) -> Floats:
        """Rows × scores."""
        encoded = self.scorer.encoder.encode(rows.table, self.complete)
        with taking_turns(self.scorer.predictor.inputs):
            return self.scorer.scores_of(encoded, rows.table.start)

    def classify(self, rows: Rows) -> tuple[Floats, Floats | None, Ints]:
        """Each row's scores, its probabilities if the model has any, and its predicted class."""
        scores = self.scores(rows)
        chances, predicted = self.scorer.outcomes(scores)
        return scores, chances if self.scorer.predictor.has_probabilities else None, predicted

    def means(self, rows: Rows) -> Floats:
        """A regression's prediction for each row."""
        return self.scorer.means(self.scores(rows))

    def baseline_means(self, rows: Rows) -> Floats:
        """The training mean for each row, or the mean rate times the row's exposure."""
        mean = float(self.prior[0])
        return np.full(len(rows.target), mean) if rows.exposure is None else mean * rows.exposure


def ratio(part: float, whole: float) -> float | None:
    """The quotient, or None where it is not a finite number."""
    if not whole or not math.isfinite(whole):
        return None
    value = float(part) / float(whole)
    return value if math.isfinite(value) else None
