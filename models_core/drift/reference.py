"""What a model keeps of its training rows, to compare later ones with: counts, and no row."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from models_core.drift.bins import Bins
from models_core.inputs.text import text_inputs
from models_core.inputs.watched import Scale
from models_core.records.record import Record
from models_core.schema.predictor import Predictor

LARGEST = 1e290
"""Larger values are counted as this, so that sums over any number of rows stay finite."""

Count = Annotated[int, Field(ge=0, le=10**9)]
Mean = Annotated[float, Field(ge=-2 * LARGEST, le=2 * LARGEST)]


def compares_classes(predictor: Predictor) -> bool:
    """Whether predictions are compared by their class, and not by their score.

    A model of text is held to another fit's predictions, whose scores may be on another scale.
    """
    has_text = bool(text_inputs(predictor.inputs))
    return len(predictor.intercepts) > 1 or (predictor.classes is not None and has_text)


class Distribution(Record):
    """How a sample of the training rows fell, in one column or in the predictions."""

    bins: Bins
    """The bins."""
    counts: list[Count]
    """The rows in each bin."""
    rows: Annotated[Count, Field(ge=1)]
    """The size of the sample."""
    blank: Count = 0
    """How many of them are blank."""
    unseen: Count | None = None
    """How many of as many new rows would be unlike any in training; null if that is not known."""
    mean: Mean | None = None
    """For numbers, their mean."""
    contributions: list[Mean] = []
    """The column's mean contribution to each score. It is empty under a kernel."""

    @model_validator(mode="after")
    def _check_that_counts_fit(self) -> Self:
        fits = len(self.counts) == self.bins.size and (self.unseen or 0) <= self.rows
        if not fits or sum(self.counts) + self.blank > self.rows:
            raise ValueError("the counts do not fit the bins or the rows")
        return self


class Reference(Record):
    columns: list[Distribution]
    """One for each of the predictor's inputs."""
    predictions: Distribution
    """Of the score or the predicted class, with dates held still."""
    answers: list[Mean]
    """The mean prediction, or the share of the rows predicted to be of each class."""
    leeway: float = Field(ge=0, le=1)
    """The distance that new rows' predictions may show only because the fit never saw them."""
    groups: Annotated[Count, Field(ge=1)] | None = None
    """Where rows came in groups, how many there were. No more rows than that are independent."""
    is_calibrated: bool
    """Whether the model has probabilities, and nothing shows that they are off."""

    @property
    def distributions(self) -> list[Distribution]:
        return [*self.columns, self.predictions]

    def fits(self, predictor: Predictor) -> bool:
        explained = 0 if predictor.kernel else len(predictor.intercepts)
        shapes: list[tuple[Scale, int]] = [(c.drift_scale, explained) for c in predictor.inputs]
        shapes.append(("levels" if compares_classes(predictor) else "numbers", 0))
        return (
            [(own.bins.scale, len(own.contributions)) for own in self.distributions] == shapes
            and len(self.answers) == len(predictor.classes or [None])
            and (predictor.has_probabilities or not self.is_calibrated)
        )
