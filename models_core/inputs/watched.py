"""What is compared of a column, between its training rows and later ones."""

from dataclasses import dataclass
from typing import Literal

from models_core.arrays import Floats, Mask
from models_core.data.table import Coded

Scale = Literal["numbers", "levels"] | None


@dataclass(frozen=True)
class Watched:
    cells: Floats | Coded | None
    """What is counted in bins, on the kind's `drift_scale`. Blank rows may hold anything."""
    is_blank: Mask
    is_unseen: Mask
    """The rows that are unlike any in training, blanks aside."""
