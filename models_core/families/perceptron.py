"""The perceptron, which corrects its weights after each mistake."""

from collections.abc import Iterator

from models_core.families.base import CLASSIFIER_OPTIONS, Family
from models_core.families.registry import register
from models_core.fitting.request import Request
from models_core.fitting.result import Fit
from models_core.matrix.design import Design
from models_core.records.options import Options


@register
class Perceptron(Family):
    name = "perceptron"
    title = "Perceptron"
    task = "classification"
    link = "sign"
    options = CLASSIFIER_OPTIONS | {
        "learning_rate",
        "max_iterations",
        "initial",
        "multiclass",
        "calibrate",
        "shuffle",
    }
    validation_loss = "error_rate"
    is_sequential = True

    def option_clashes(self, options: Options) -> Iterator[str]:
        if options.multiclass == "multinomial":
            yield "`options.multiclass` can only be ovr for a perceptron."
        for option in ("threshold", "costs"):
            if getattr(options, option) is not None and not options.calibrate:
                yield (
                    f"`options.{option}` needs probabilities: for a perceptron, set "
                    "`options.calibrate`."
                )

    def fit(self, design: Design, request: Request) -> Fit:
        from models_core.fitting.perceptron import fit_perceptron

        return fit_perceptron(design, request)
