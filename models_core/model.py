"""A trained model: its predictor and all that was measured. Its JSON is the stored format."""

import re
from operator import not_
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, ValidationError, model_validator

from models_core.columns.text import text_inputs
from models_core.drift.learning import learn_reference, stored_sample
from models_core.drift.reference import Reference
from models_core.errors import DataError, Notice
from models_core.fingerprints import Fingerprints, sample_fingerprints
from models_core.importing import RefusingScorer
from models_core.predictor import Predictor, require_fit
from models_core.records import (
    Convergence,
    Diagnostics,
    Imported,
    Metrics,
    PcaReport,
    Penalty,
    Record,
    SelectionReport,
    Smoothing,
    Summary,
    TestedBy,
    ThresholdRow,
    Uncertainty,
)
from models_core.scoring.scorer import Scorer
from models_core.spec import Spec
from models_core.table import Table


def _tested_by(fields: dict[str, Any]) -> TestedBy | None:
    """What the spec says, for a model that does not say itself, as none of release 1.1.0 does."""
    if "spec" not in fields or "metrics" not in fields or fields["metrics"].test is None:
        return None
    validation = fields["spec"].validation
    if validation.dataset_id is not None or fields.get("imported"):
        return TestedBy(method="dataset")
    if validation.time is not None:
        return TestedBy(method="time", column=validation.time, group=validation.group)
    return TestedBy(
        method="random" if validation.group is None else "group", column=validation.group
    )


class Model(Record):
    format: Literal["linserve-model"] = "linserve-model"
    """Marks the document as a linserve export."""
    version: Literal[1, 2, 3] = 3
    """The version of this format."""
    name: str | None = None
    """The label that it had when it was exported."""
    tags: dict[str, str] = {}
    """The tags that it had when it was exported."""
    linserve_version: str | None = None
    """The release that trained it. Only an export has this."""
    data_sha256: str | None = None
    """The SHA-256 of the data that it was trained on. Only an export has this."""
    spec: Spec
    """What was asked for."""
    predictor: Predictor
    """All that scoring needs."""
    imported: Imported | None = Field(None, exclude_if=not_)
    """For a model that was fitted elsewhere. Only such a one may lack `metrics.train`, `prior` or
    `convergence`."""
    metrics: Metrics
    """How well it predicts, on training and test rows."""
    tested_by: TestedBy | None = Field(default_factory=_tested_by)
    """How the test rows were set apart. Null if there were none."""
    uncertainty: Uncertainty | None = None
    """A 95% confidence interval for each figure of `metrics.test`, by the same name."""
    prior: list[float]
    """What the baseline answers: the target's training mean or mean rate, or each class's share."""
    convergence: Convergence | None
    """How the solver ended."""
    summary: Summary
    """The coefficient table."""
    warnings: list[Notice] = []
    """What deserves a look, each with its remedy."""
    penalty: Penalty | None = None
    """The `l1` and `l2` in force."""
    selection: SelectionReport | None = None
    """The columns kept and dropped, if selection was asked for."""
    pca: PcaReport | None = None
    """The components kept, if PCA was asked for."""
    thresholds: list[ThresholdRow] | None = None
    """For two classes with probabilities: how each threshold does on the test rows."""
    smoothing: Smoothing | None = None
    """What was chosen for a model with curves, dates or automatic terms."""
    reference: Reference | None = None
    """How the training rows fell, to compare later ones with."""
    fingerprints: Fingerprints | None = None
    """Short hashes by which it recognises its training rows. No row can be read from them."""
    diagnostics: Diagnostics | None = None
    """What the report draws. Exports leave it out."""

    @model_validator(mode="after")
    def _check_that_parts_fit(self) -> Self:
        classes, drawn = self.predictor.classes, self.diagnostics
        exposures = {column.name for column in self.predictor.inputs if not column.is_feature}
        is_measured = self.metrics.train or self.metrics.test
        require_fit(
            spec=self.spec.is_classifier == (self.predictor.task == "classification")
            and not {self.spec.target, self.spec.weight} & set(self.predictor.features)
            and exposures <= {self.spec.exposure},
            imported=bool(self.imported or (self.metrics.train and self.convergence)),
            prior=len(self.prior) == (len(classes or [None]) if is_measured else 0)
            and (classes is None or all(0 <= share <= 1 for share in self.prior)),
            joint=bool(self.predictor.joint) == bool(self.smoothing and self.smoothing.joint),
            reference=self.reference is None
            or (self.predictor.has_averages and self.reference.fits(self.predictor)),
            diagnostics=drawn is None
            or not (drawn.sample or drawn.sample_target)
            or {name: len(values) for name, values in drawn.sample.items()}
            == dict.fromkeys(self.predictor.features, len(drawn.sample_target)),
        )
        return self

    @property
    def rows(self) -> int:
        """How many rows it was trained on, or else measured on as it was imported."""
        if self.imported:
            return self.imported.rows
        return self.metrics.train.rows if self.metrics.train else 0

    def scorer(self) -> Scorer:
        return (RefusingScorer if self.imported else Scorer)(self.predictor)

    def drift_reference(self) -> Reference | None:
        """A model of release 1.0.0 has no reference, but its report's sample of rows gives one."""
        predictor, drawn = self.predictor, self.diagnostics
        if self.reference or not drawn or not drawn.sample or text_inputs(predictor.inputs):
            return self.reference
        try:
            return learn_reference(
                self.spec,
                predictor,
                stored_sample(predictor, drawn),
                training_rows=self.rows,
                freedom=self.smoothing.freedom if self.smoothing else None,
                calibration=drawn.calibration,
            )
        except DataError:
            return None

    def row_fingerprints(self) -> Fingerprints | None:
        """A model of release 1.0.0 or 1.1.0 has none, but its sample of rows gives some."""
        drawn = self.diagnostics
        if self.fingerprints or not drawn or not drawn.sample or not self.metrics.train:
            return self.fingerprints
        sample, target = Table.from_columns(drawn.sample), np.array(drawn.sample_target)
        return sample_fingerprints(self.predictor.inputs, sample, target)

    def without_rows(self) -> Self:
        """The model as it is kept once its dataset is deleted. It is itself if it has no rows."""
        drawn = self.diagnostics
        if not drawn or not drawn.sample_target:
            return self
        curves = drawn.model_dump(include={"held_out", "roc", "calibration"})
        kept = {
            "reference": self.drift_reference(),
            "fingerprints": self.row_fingerprints(),
            "diagnostics": Diagnostics.model_validate(curves),
            "warnings": [_without_values(notice) for notice in self.warnings],
        }
        return self.model_copy(update=kept)

    def to_json(self) -> str:
        """The portable form, without the sample of training rows."""
        return self.model_copy(update={"version": 3}).model_dump_json(exclude={"diagnostics"})

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        try:
            return cls.model_validate_json(text)
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            place = ".".join(str(part) for part in first["loc"])[:100] or "the top"
            detail = f"This is not a model that linserve exported. At {place}: {first['msg']}."
            raise DataError("invalid_model", detail) from None


def _without_values(notice: Notice) -> Notice:
    """`target_outliers` quotes a row's target."""
    message = re.sub(r" \(the worst holds [^)]*\)", "", notice.message)
    return notice.model_copy(update={"message": message})
