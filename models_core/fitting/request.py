"""What every algorithm is given beside the rows, and what they all report in the same way."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from models_core.arrays import Floats
from models_core.errors import DataError, Notice
from models_core.fitting.result import Fit
from models_core.matrix.design import Design
from models_core.records.options import Options
from models_core.records.results import Convergence, OnIteration, Penalty

if TYPE_CHECKING:
    from models_core.matrix.standardizer import Standardizer

NO_PENALTY = Penalty(l1=0, l2=0)
FALLBACK = Penalty(l1=0, l2=1)
"""What a separated fit uses, unless the request gives `l2`."""


@dataclass(frozen=True)
class Request:
    options: Options
    """They have passed `check_options`, and hold no "auto" strength."""
    seed: int = 0
    infer: bool = False
    """Whether to compute the deviance and standard errors."""
    start: Fit | None = None
    """An earlier fit of the same design to start from, which only saves time."""
    on_iteration: OnIteration | None = None
    nearby: Fit | None = None
    """A fit of the same terms on nearly the same rows, such as these and the test rows.

    It is used only where a sample has shown that there is one minimum, so it leaves no trace.
    """

    @property
    def penalty(self) -> Penalty:
        return Penalty(l1=float(self.options.l1 or 0), l2=float(self.options.l2 or 0))

    @property
    def solver(self) -> str:
        return self.options.chosen_solver

    @property
    def leaves_all_to_auto(self) -> bool:
        controls = (self.options.initial, self.options.max_iterations, self.options.tolerance)
        return self.solver == "auto" and controls == (None, None, None)

    def starting_point(self, standardizer: "Standardizer", scores: int) -> Floats | None:
        """Scores × parameters, from the warm start or else `initial`, if there is either."""
        width = len(standardizer.scale)
        if self.start:
            return standardizer.from_units(
                np.column_stack([self.start.intercepts, self.start.coefficients])
            )
        initial = self.options.initial
        if initial is None:
            return None
        rows = initial if initial and isinstance(initial[0], list) else [initial]
        if len(rows) not in (1, scores) or any(np.shape(row) != (width,) for row in rows):
            raise DataError(
                "invalid_option",
                f"`initial` needs {width} numbers, the intercept and then one for each term"
                + (f", or {scores} such lists, one for each class." if scores > 1 else "."),
            )
        theta = standardizer.from_units(
            np.broadcast_to(np.array(rows, dtype=float), (scores, width))
        )
        if not (np.abs(theta) < 1e150).all():
            raise DataError("invalid_option", "`initial` is too large. Start nearer to zero.")
        return theta


def score_count(design: Design) -> int:
    """Two classes share one score, and more have one each."""
    return design.classes if design.classes > 2 else 1


def convergence_notices(report: Convergence, options: Options) -> Sequence[Notice]:
    if report.converged or report.reason == "separation":
        return []
    if report.reason == "stalled":
        advice = "No step lowered the cost. Add a small `l2`, or use `solver: auto`."
    elif options.learning_rate:
        advice = "Raise `max_iterations`, change `learning_rate`, or leave both out."
    else:
        advice = "Raise `max_iterations` or `tolerance`, or use `solver: auto`."
    message = (
        f"The solver `{report.solver}` stopped short of the minimum, at iteration "
        f"{report.iterations:,}. {advice}"
    )
    return [Notice(code="not_converged", message=message)]
