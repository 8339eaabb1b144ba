"""The progress bar of a training or a scoring."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from linserve.replies import ModelInfo, ScoringInfo

ShowProgress = Callable[[str, float], None]
"""Told the stage, and the fraction of the whole that is done."""

DELAY_SECONDS = 0.5


@contextmanager
def progress_bar(wanted: bool | None) -> Iterator[ShowProgress | None]:
    """Yields None where there is no bar. By default, slow work has one if a person is watching."""
    is_watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not (is_watched if wanted is None else wanted):
        yield None
        return
    from tqdm import tqdm

    layout = "{desc:<18} {percentage:3.0f}% |{bar}| {elapsed}"
    delay = 0 if wanted else DELAY_SECONDS
    with tqdm(total=1, bar_format=layout, leave=False, delay=delay, miniters=0) as bar:

        def show(stage: str, fraction: float) -> None:
            bar.set_description_str(stage, refresh=False)
            bar.update(fraction - bar.n)

        yield show


def reporter(show: ShowProgress) -> Callable[[ModelInfo | ScoringInfo], None]:
    def report(job: ModelInfo | ScoringInfo) -> None:
        if job.progress:
            show(job.progress.stage, job.progress.fraction)
        else:
            show(job.status, 0)

    return report
