"""What a comparison with the training rows finds."""

from models_core.data.table import Label
from models_core.errors import Notice
from models_core.records.record import Record


class Shift(Record):
    training: float
    """In the training rows."""
    now: float
    """In these rows."""


class ShareShift(Shift):
    label: Label
    """The range of values, the level or the class whose share of the rows this is."""


class ColumnDrift(Record):
    name: str
    """The column's name."""
    kind: str
    """The kind of column."""
    drifted: bool
    """Whether it differs from training both beyond chance and by enough to matter."""
    distance: float
    """From 0 to 1: the largest change in the share of any range or set of values, or of blanks."""
    impact: float | None
    """How far it moved the mean score, up or down. With several scores, how far apart it moved
    any two. Null under a kernel, whose score cannot be split among the columns."""
    score_change: float | None
    """`impact` with its sign, where there is one score."""
    message: str
    """What moved, in words."""
    mean: Shift | None
    """The mean of a number, or a text's mean length."""
    blank: Shift
    """The share of blanks."""
    unseen: Shift | None
    """The share of new levels, far values, earlier dates, or texts of mostly unknown words. For
    `training` it is the share to expect of new rows that are like the training rows."""
    bins: list[ShareShift]
    """Where the rows that are not blank fall."""


class PredictionDrift(Record):
    drifted: bool
    """Whether they differ from training both beyond chance and by enough to matter."""
    distance: float
    """As for a column. It leaves out what dates do to the predictions."""
    message: str
    """What moved, in words."""
    mean: Shift | None
    """For regression, the mean prediction."""
    classes: list[ShareShift]
    """For a classifier, the share of the rows predicted to be of each class."""


class Drift(Record):
    rows: int
    """How many rows there are."""
    drifted: bool
    """Whether any column drifted, or the predictions did."""
    summary: str
    """What moved, in words, with the largest impact first."""
    columns: list[ColumnDrift] = []
    """Every column that the model reads, with the largest impact first."""
    predictions: PredictionDrift | None = None
    """The model's answers, at its own threshold. Null if there is nothing to compare."""
    expected_accuracy: float | None = None
    """For a calibrated classifier: the accuracy that its probabilities imply on these rows."""
    assumption: str | None = None
    """For a classifier: what `expected_accuracy` rests on, or why there is none."""
    warnings: list[Notice] = []
    """What deserves a look, each with its remedy."""
