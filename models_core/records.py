"""What a fit reports about itself. An undefined figure is None, never NaN."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, GetCoreSchemaHandler, model_validator

from models_core.table import Label


def _failing_fast(schema: Any) -> Any:
    """Stops each list and dictionary at its first fault, as an import may hold millions."""
    if isinstance(schema, dict):
        if schema.get("type") in ("list", "dict"):
            schema["fail_fast"] = True
        for key, part in schema.items():
            if key not in ("metadata", "default"):
                _failing_fast(part)
    elif isinstance(schema, list | tuple):
        for part in schema:
            _failing_fast(part)
    return schema


class Record(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        validate_by_name=True,
        serialize_by_alias=True,
    )

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> Any:
        return _failing_fast(handler(source))


OnIteration = Callable[[int, float], None]
"""A function that is told each iteration's number and cost."""
Uncertainty = dict[str, Annotated[list[float], Field(min_length=2, max_length=2)]]
"""A 95% confidence interval, as [low, high], by the name of each figure that has one."""


class Progress(Record):
    stage: str
    """What the job is doing now."""
    fraction: float
    """The share of the whole job that is done, from 0 to 1. It is an estimate that never falls."""
    iteration: int | None = None
    """The solver's latest step."""
    cost: float | None = None
    """The objective's value at that step."""


class Parameters(Record):
    label: Label | None = Field(alias="class")
    """The class concerned; null for regression."""
    intercept: float
    """The score where every term is 0."""
    coefficients: dict[str, float]
    """The coefficient of each term, in the columns' own units."""


class Convergence(Record):
    converged: bool
    """Whether the solver met its stopping rule."""
    reason: str
    """Why it stopped."""
    solver: str
    """The solver that was used."""
    iterations: int
    """How many steps or passes it took."""
    cost: float | None
    """The objective's final value."""
    history: list[float]
    """The objective's values along the way."""


class RegressionScores(Record):
    rows: int
    """How many rows there are."""
    rmse: float | None
    """The root mean squared error."""
    mae: float | None
    """The mean absolute error."""
    r2: float | None
    """The share of the target's variance that is explained."""
    deviance: float | None = None
    """The mean unit deviance, for a model with the log link."""
    baseline: "RegressionScores | None" = None
    """The scores of always answering the training mean, or the mean rate times the exposure."""


class ClassificationScores(Record):
    rows: int
    """How many rows there are."""
    accuracy: float | None
    """The share of rows predicted rightly."""
    precision: float | None
    """The share of a class's predictions that are right: the later class's, or the average."""
    recall: float | None
    """The share of a class's rows that are found: the later class's, or the average."""
    f1: float | None
    """The harmonic mean of precision and recall."""
    log_loss: float | None
    """The mean of −log(the actual class's probability)."""
    auc: float | None
    """The area under the ROC curve; with more than two classes, their average."""
    average_precision: float | None = None
    """For two classes: the mean precision at each row of the later one. Chance gives its share."""
    brier: float | None = None
    """For two classes with probabilities: the mean squared error of the later class's."""
    expected_cost: float | None = None
    """The mean cost of a row, for a model with `options.costs`."""
    confusion_matrix: list[list[int | float]]
    """A row for each actual class and a column for each predicted one, in `classes` order."""
    baseline: "ClassificationScores | None" = None
    """The scores of always answering the commonest or cheapest class, with the training shares."""


MetricSet = RegressionScores | ClassificationScores


class TestedBy(Record):
    """How the rows of `metrics.test` were set apart."""

    method: Literal["random", "time", "group", "dataset"]
    """`time` tests on the latest rows, `group` on new groups, and `dataset` on another table."""
    column: str | None = None
    """The column of times or of groups."""
    group: str | None = None
    """The column of groups, where the latest rows also had to be of new groups."""


class Metrics(Record):
    train: MetricSet | None
    """The scores on the rows that the model was fitted to. For one imported as coefficients: on
    its dataset, unless that is known to be held out."""
    test: MetricSet | None
    """The scores on held-out rows; null where there were too few."""


class Imported(Record):
    """What is known of a model that was fitted elsewhere, and so has no training record."""

    source: str | None = None
    """What made it, in the words of whoever imported it."""
    rows: int = Field(0, ge=0)
    """How many rows of a dataset gave its averages, its drift reference and any metrics."""
    held_out: bool = False
    """Whether those rows were stated to be new to the model."""


class TermEstimate(Record):
    label: Label | None = Field(alias="class")
    """The class concerned; null for regression."""
    term: str
    """The term's name."""
    estimate: float
    """Its coefficient."""
    std_error: float | None = None
    """The coefficient's standard error."""
    p_value: float | None = None
    """The two-sided p-value for a true coefficient of 0."""
    lower: float | None = None
    """The lower end of the 95% interval."""
    upper: float | None = None
    """The upper end of the 95% interval."""
    odds_ratio: float | None = None
    """exp(estimate), for logistic regression."""
    rate_ratio: float | None = None
    """Under the log link: the factor by which one unit of the term multiplies the mean."""


class ColumnTest(Record):
    """Wald's test that a column changes no class's probability, whichever class is first."""

    chi_squared: float
    """The statistic, over all the column's terms and all the classes."""
    freedom: int
    """Its degrees of freedom."""
    std_errors: list[list[float]]
    """Classes × the column's terms: the error of each coefficient, centred over the classes."""


class Summary(Record):
    """The coefficient table, with 95% confidence intervals."""

    terms: list[TermEstimate]
    """A row for each coefficient."""
    baselines: dict[str, str] = {}
    """By column: the level that its terms are compared with. "" is the blank."""
    column_tests: dict[str, ColumnTest] = {}
    """By column, for a multinomial model that has standard errors."""
    covariance: Literal["classical", "robust", "clustered"] | None = None
    """How the standard errors were estimated, where there are any."""
    dispersion: float | None = None
    """Pearson's chi-squared over the residual degrees of freedom, for counts and amounts."""
    residual_sd: float | None = None
    """The residuals' standard deviation, for linear regression."""
    deviance: float | None = None
    """The fit's deviance."""
    null_deviance: float | None = None
    """The deviance of a model with no terms."""
    aic: float | None = None
    """Akaike's information criterion."""
    reason: str | None = None
    """Why there are no standard errors, where there are none."""


class Penalty(Record):
    """The strengths in force, whether given, tuned or fallen back to."""

    l1: float
    """The lasso penalty."""
    l2: float
    """The ridge penalty."""


class SelectionStep(Record):
    dropped: str
    """The column dropped at this step."""
    score: float
    """The validation loss without this column and those dropped before it."""


class SelectionReport(Record):
    metric: Literal["log_loss", "error_rate", "mse", "deviance"]
    """The validation loss that was compared."""
    score: float
    """The validation loss with every column."""
    effects: dict[str, float]
    """How much that loss rises when one column is left out."""
    steps: list[SelectionStep]
    """The columns in the order of their dropping."""
    dropped: list[str]
    """The columns left out of the model."""
    kept: list[str]
    """The columns that remain."""


class PcaReport(Record):
    components: int
    """How many components were kept."""
    variance_shares: list[float]
    """The share of the variance that each of them holds."""


class ThresholdRow(Record):
    threshold: float
    """The probability from which the later class is predicted."""
    precision: float | None
    """The share of the later class's predictions that are right."""
    recall: float | None
    """The share of the later class's rows that are found."""
    f1: float | None
    """The harmonic mean of precision and recall."""


class RocCurve(Record):
    label: Label = Field(alias="class")
    """The class that is set against the rest."""
    false_positive_rates: list[float]
    """The curve's x coordinates."""
    true_positive_rates: list[float]
    """The curve's y coordinates."""


class CalibrationBin(Record):
    predicted: float
    """The mean predicted probability in the bin."""
    observed: float
    """The share of its rows for which that came true."""
    rows: int
    """How many rows there are."""


class UnusualRows(Record):
    """Rows that the random sample missed: the largest errors, or more of each rare class."""

    cells: dict[str, list[float | None] | list[str]]
    """By feature, as in the sample."""
    target: list[float]
    """For classifiers, indices into `classes`."""
    scores: list[list[float]]
    """Rows × scores."""


class Diagnostics(Record):
    """What the report draws. It is never exported, and its rows go when their dataset does."""

    held_out: bool
    """Whether the curves are from the test rows; otherwise from the training rows."""
    roc: list[RocCurve] = []
    """The ROC curves."""
    calibration: list[CalibrationBin] = []
    """Bins of the later class's probability, or with more classes of the likeliest one's."""
    sample: dict[str, list[float | None] | list[str]] = {}
    """A random sample of the rows by feature: numbers, or level names with "" for a blank."""
    sample_scores: list[list[float]] = []
    """The sample's rows × scores, for a model with text. The sample itself holds no text."""
    sample_target: list[float] = []
    """For classifiers, indices into `classes`."""
    unusual: UnusualRows | None = None
    """What the plots add to the sample. Figures that need random rows leave these out."""

    @model_validator(mode="after")
    def _check_unusual_rows(self) -> Self:
        if rows := self.unusual:
            sizes = {len(rows.scores), len(rows.target), *map(len, rows.cells.values())}
            if len(sizes) > 1 or rows.cells.keys() != self.sample.keys():
                raise ValueError("`unusual` does not fit the sample")
        return self


class SmoothTerm(Record):
    """One penalised term: a curve, a part of a date, a category's levels, or a pair."""

    columns: list[str]
    """The column, or the two of a pair."""
    parts: list[str | None]
    """For each of those that is a date: `trend`, `season`, `weekday` or `hour`."""
    freedom: float
    """Its effective degrees of freedom: near 0 where it shrank away, and near 1 for a line."""
    std_errors: list[list[float]]
    """For each score, of the centred effect at each knot, level or cell."""


class JointFindings(Record):
    """What the joint term does. The losses are of held-out rows, on which it was also chosen."""

    importance: float = Field(ge=0)
    """Its standard deviation over the training rows."""
    share: float = Field(ge=0, le=1)
    """Its variance, over that plus the variance of the rest of the score."""
    leans_on: dict[str, Annotated[float, Field(ge=0, le=1)]]
    """Each column's share of how far shuffling one column moves the term, the largest first."""
    metric: Literal["rmse", "log_loss", "deviance"]
    """What the two losses measure."""
    loss: float
    """With the term."""
    loss_without: float
    """Of the additive model alone."""
    held_rows: int
    """How many rows were held out."""


class Smoothing(Record):
    terms: list[SmoothTerm]
    """One for each penalised term."""
    freedom: float
    """The effective degrees of freedom of the whole model."""
    choices: list[str]
    """What was chosen, in sentences."""
    joint: JointFindings | None = None
    """Null unless the model has a joint term."""
