"""Shares a job's progress out among its steps."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

from models_core.records import Progress

HALFWAY_ITERATION = 8
"""No fit knows how long it will take, so its fraction only nears the end of its range."""


@dataclass(frozen=True)
class ProgressRange:
    """A stage, and the stretch of the whole job that it covers."""

    tell: Callable[[Progress], None]
    stage: str = ""
    low: float = 0.0
    high: float = 1.0

    def divide(self, efforts: Sequence[float]) -> list["ProgressRange"]:
        """Consecutive ranges, whose lengths are in proportion to the efforts."""
        scale = (self.high - self.low) / sum(efforts)
        edges = [self.low + scale * done for done in accumulate(efforts, initial=0.0)]
        return [replace(self, low=low, high=high) for low, high in pairwise(edges)]

    def begin(self, stage: str) -> "ProgressRange":
        begun = replace(self, stage=stage)
        begun.reach(0.0)
        return begun

    def reach(self, share: float, iteration: int | None = None, cost: float | None = None) -> None:
        """Reports that this share of the range is done."""
        fraction = min(self.low + share * (self.high - self.low), 1.0)
        self.tell(Progress(stage=self.stage, fraction=fraction, iteration=iteration, cost=cost))

    def on_iteration(self, iteration: int, cost: float) -> None:
        share = iteration / (iteration + HALFWAY_ITERATION)
        self.reach(share, iteration, cost if abs(cost) < float("inf") else None)


def whole_job(on_progress: Callable[[Progress], None] | None) -> ProgressRange:
    """The range of a whole job. Its fraction never falls, though folds report in any order."""
    lock = threading.Lock()
    reached = 0.0

    def tell(progress: Progress) -> None:
        nonlocal reached
        if on_progress:
            with lock:
                reached = max(reached, progress.fraction)
                on_progress(progress.model_copy(update={"fraction": reached}))

    return ProgressRange(tell)
