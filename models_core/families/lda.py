"""Linear discriminant analysis: normal classes that share one covariance."""

from collections.abc import Iterator

from models_core.families.base import CLASSIFIER_OPTIONS, Family
from models_core.families.registry import register
from models_core.fitting.request import Request
from models_core.fitting.result import Fit
from models_core.matrix.design import Design
from models_core.records.options import Options


@register
class Lda(Family):
    name = "lda"
    title = "Linear discriminant analysis"
    task = "classification"
    link = "logistic"
    options = CLASSIFIER_OPTIONS
    validation_loss = "log_loss"

    def option_clashes(self, options: Options) -> Iterator[str]:
        if not options.intercept:
            yield (
                "`options.intercept` cannot be false for lda, whose class means and shares set it."
            )

    def fit(self, design: Design, request: Request) -> Fit:
        from models_core.fitting.lda import fit_lda

        return fit_lda(design, request)
