"""Effects as plain data, as `/effects` and the report give them."""

from pydantic import Field

from models_core.columns.axis import DatePart
from models_core.links import LinkName
from models_core.records import JointFindings, Record
from models_core.scoring.explain import Rival
from models_core.table import Label


class Points(Record):
    """The values of a column at which an effect is given."""

    part: DatePart | None
    """For a date: the part that the points run along."""
    labels: list[Label | None]
    """Each point's number, date or level. A blank number or date is null, and comes last."""
    positions: list[float] | None
    """Where the points but a blank lie on a line, along which the effect is interpolated. A trend
    counts days since 1970. It is null for levels and weekdays."""
    shares: list[float] | None
    """The share of the training data at or near each point; null where the model does not say."""
    level_count: int | None = None
    """Where a category has too many levels to list: how many. The points are then those that matter
    most, and last the mean of all the others."""


class Curve(Points):
    """The effect of a number, of a category's levels, or of one part of a date."""

    values: list[list[float]]
    """Scores × points."""
    lower: list[list[float | None]] | None
    """The lower end of each value's 95% interval, where there is one."""
    upper: list[list[float | None]] | None
    """The upper end of each value's 95% interval, where there is one."""
    freedom: float | None
    """The effective degrees of freedom of a penalised term."""


class PairTable(Record):
    """What two columns add together, beyond their own effects."""

    axes: list[Points]
    """The points along each of the two columns."""
    values: list[list[list[float]]]
    """Scores × points of the first column × points of the second."""
    lower: list[list[list[float | None]]] | None
    """The lower end of each value's 95% interval, where there is one."""
    upper: list[list[list[float | None]]] | None
    """The upper end of each value's 95% interval, where there is one."""
    freedom: float | None
    """The effective degrees of freedom of a penalised term."""


class Word(Record):
    word: str
    """A word, or a pair of words."""
    weight: float
    """Its weight in the score. A negative one lowers it."""


class StatedRule(Record):
    when: list[str]
    """Its conditions in words, such as `age < 30.5`. All must hold."""
    share: float
    """Of the training rows, how many it holds for."""
    values: list[float]
    """What it then adds to each score."""


class JointEffect(JointFindings):
    """What the columns add only together."""

    landmarks: int
    """How many landmarks the term has."""
    rules: int
    """How many rules it has."""
    strongest_rules: list[StatedRule]
    """Those that move the score most. Rules overlap, so a row's total is that of many."""


class Effect(Record):
    columns: list[str]
    """The column; the two of a pair, which for two parts of a date names it twice; or those that
    the joint term reads, from the one that it leans on most."""
    kind: str
    """The column's kind, `pair` or `joint`."""
    importance: float
    """The standard deviation of the effect over the training data."""
    least_importance: float | None = None
    """`importance` less what chance could give, or 0; null without standard errors. Columns that
    nearly repeat each other can have a large `importance` and none of this."""
    curves: list[Curve] = []
    """One for a number or a category, and one for each part of a date."""
    table: PairTable | None = None
    """The effect of a pair."""
    words: list[list[Word]] | None = None
    """For text: each score's strongest words. A lone score also has those that lower it most."""
    joint: JointEffect | None = None
    """For the joint term."""


class Effects(Record):
    link: LinkName
    """The effects' scale: the target's units for `identity`, their logarithm for `log`, log odds
    for `logistic` and `softmax`, and the perceptron's score for `sign`."""
    score_labels: list[Label | None] = Field(alias="classes")
    """The class that each score speaks for; one null for regression."""
    measured_against: Rival | None = None
    """With three or more classes: whether each class's effect is less the mean over the classes,
    or is that of its own model against the others."""
    additive: bool
    """Whether the curves and tables add up to the score, less a constant and any exposure. If not,
    there is a joint term, or a curve is the column's profile with the others at their averages."""
    choices: list[str]
    """What the fit chose, in sentences."""
    effects: list[Effect]
    """The most important first."""
