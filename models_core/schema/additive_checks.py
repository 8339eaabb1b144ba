"""Which options work with curves, dates and `transform.auto`."""

from models_core.errors import quote
from models_core.families import Glm
from models_core.inputs.kinds import KINDS
from models_core.schema.option_checks import not_applicable
from models_core.schema.spec import Spec

SOLVER_CONTROLS = ("learning_rate", "max_iterations", "tolerance", "initial")
OTHER_METHODS = ("l1", "firth", "covariance", "cluster")


def is_additive(spec: Spec) -> bool:
    """Whether the request is for the additive fit, which chooses its own penalties."""
    has_smooth = any(KINDS[kind].is_smooth for kind in spec.declared_kinds.values())
    return isinstance(spec.family, Glm) and (spec.transform.auto or has_smooth)


def check_additive(spec: Spec) -> None:
    smooth = {name: kind for name, kind in spec.declared_kinds.items() if KINDS[kind].is_smooth}
    if smooth and not isinstance(spec.family, Glm):
        name, kind = next(iter(smooth.items()))
        raise not_applicable(
            f"{quote(name)} is a {kind}, which {spec.algorithm} cannot smooth. Use the algorithm "
            "logistic, or give the column another kind."
        )
    if not is_additive(spec):
        return
    subject = "`transform.auto`" if spec.transform.auto else "a curve or a date"
    if field := next(iter(_clashing_fields(spec)), None):
        raise not_applicable(
            f"{field} does not work with {subject}, under which the fit chooses its own terms, "
            "penalties and solver. Leave one of them out."
        )
    if any(len(names) > 2 for names in spec.transform.interactions):
        raise not_applicable(
            f"With {subject}, each of `transform.interactions` must be a pair of columns."
        )


def _clashing_fields(spec: Spec) -> list[str]:
    options, transform = spec.options, spec.transform
    is_set = {f"`options.{n}`": getattr(options, n) is not None for n in SOLVER_CONTROLS}
    is_set |= {f"`options.{n}`": bool(getattr(options, n)) for n in OTHER_METHODS}
    is_set |= {
        "`options.solver`": options.chosen_solver != "auto",
        "`options.intercept` false": not options.intercept,
        "`options.multiclass` ovr": options.multiclass == "ovr",
        "`selection`": spec.selection is not None,
        "`transform.degree`": transform.degree > 1,
        "`transform.pca`": transform.pca is not None,
        "`transform.kernel`": transform.kernel is not None,
    }
    return [field for field, is_given in is_set.items() if is_given]
