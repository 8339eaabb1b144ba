"""What each column and pair of a fitted model adds to its score, the most important first.

An effect is measured from the column's average. In a multinomial model it is also measured
against its mean over the classes, since what all their scores share changes no answer. So nothing
here depends on which class comes first.
"""

from models_core.effects.finding import effects_of
from models_core.effects.profiles import affordable_rows, between_classes
from models_core.effects.records import Curve, Effect, Effects, PairTable, Points

__all__ = [
    "Curve",
    "Effect",
    "Effects",
    "PairTable",
    "Points",
    "affordable_rows",
    "between_classes",
    "effects_of",
]
