"""What a fit reports about itself. An undefined figure is None, never NaN."""

from collections.abc import Callable
from typing import Literal

from pydantic import Field

from models_core.data.table import Label
from models_core.records.record import Record

OnIteration = Callable[[int, float], None]
"""Told the iteration and the cost."""


class Progress(Record):
    stage: str
    fraction: float
    """Of the whole job, from 0 to 1: an estimate that never falls."""
    iteration: int | None = None
    cost: float | None = None


class Parameters(Record):
    label: Label | None = Field(alias="class")
    intercept: float
    coefficients: dict[str, float]


class Convergence(Record):
    converged: bool
    reason: str
    solver: str
    iterations: int
    cost: float | None
    history: list[float]


class RegressionScores(Record):
    rows: int
    rmse: float | None
    mae: float | None
    r2: float | None
    baseline: "RegressionScores | None" = None
    """The scores of always answering the training mean."""


class ClassificationScores(Record):
    rows: int
    accuracy: float | None
    precision: float | None
    recall: float | None
    f1: float | None
    log_loss: float | None
    auc: float | None
    confusion_matrix: list[list[int | float]]
    """A row for each actual class and a column for each predicted one, in `classes` order."""
    baseline: "ClassificationScores | None" = None
    """The scores of always answering the commonest class, with the training shares."""


Scores = RegressionScores | ClassificationScores


class Metrics(Record):
    train: Scores
    test: Scores | None


class TermEstimate(Record):
    label: Label | None = Field(alias="class")
    term: str
    estimate: float
    std_error: float | None = None
    p_value: float | None = None
    lower: float | None = None
    upper: float | None = None
    odds_ratio: float | None = None
    rate_ratio: float | None = None
    """Under the log link: the factor by which one unit of the term multiplies the mean."""


class Summary(Record):
    """The coefficient table, with 95% confidence intervals."""

    terms: list[TermEstimate]
    residual_sd: float | None = None
    deviance: float | None = None
    null_deviance: float | None = None
    aic: float | None = None
    reason: str | None = None
    """Why there are no standard errors, where there are none."""


class Penalty(Record):
    """The strengths in force, whether given, tuned or fallen back to."""

    l1: float
    l2: float


class SelectionStep(Record):
    dropped: str
    score: float
    """The validation loss without this column and those dropped before it."""


class SelectionReport(Record):
    metric: Literal["log_loss", "error_rate", "mse", "deviance"]
    score: float
    """The validation loss with every column."""
    effects: dict[str, float]
    """How much that loss rises when one column is left out."""
    steps: list[SelectionStep]
    dropped: list[str]
    kept: list[str]


class PcaReport(Record):
    components: int
    variance_shares: list[float]
    """Of each component kept."""


class ThresholdRow(Record):
    threshold: float
    precision: float | None
    recall: float | None
    f1: float | None


class RocCurve(Record):
    label: Label = Field(alias="class")
    false_positive_rates: list[float]
    true_positive_rates: list[float]


class CalibrationBin(Record):
    predicted: float
    observed: float
    rows: int


class Diagnostics(Record):
    """What the report draws. It holds training rows, so it is never exported."""

    held_out: bool
    """Whether the curves are from the test rows; otherwise from the training rows."""
    roc: list[RocCurve] = []
    calibration: list[CalibrationBin] = []
    """Of the later class's probability, or with more classes of the likeliest one's."""
    sample: dict[str, list[float | None] | list[str]]
    """A random sample of the rows by feature: numbers, or level names with "" for a blank."""
    sample_target: list[float]
    """For classifiers, indices into `classes`."""
