"""Renders a ready model's page. It runs in a helper, as a model may be large."""

from dataclasses import dataclass

from app.api.console import trial
from app.api.console.pages import Site
from app.api.console.snippets import snippets
from app.api.problems import as_refusal
from app.errors import Refusal
from app.report import ranking, words
from app.services.models import not_ready
from app.services.scoring import ServedModel
from app.settings import Settings
from app.storage.models import StoredModel
from models_core.errors import DataError

MOST_RANKED = 6


@dataclass(frozen=True)
class ModelView:
    site: Site
    settings: Settings
    stored: StoredModel
    aliases: list[str]
    """Those that name this model."""
    form: dict[str, str] | None
    """The row to try, if one was sent."""


def render(view: ModelView) -> tuple[bytes, int]:
    """The page and its status."""
    stored = view.stored
    if (model := stored.model) is None:
        raise not_ready(stored)
    predictor = model.predictor
    cells = trial.cells(model, view.form)
    outcome = refusal = None
    if view.form is not None:
        try:
            outcome = trial.answer(ServedModel(stored.id, predictor), cells, view.settings)
        except (Refusal, DataError) as error:
            refusal = as_refusal(error)
    effects = ranking.finite_effects(model)
    content = view.site.render(
        "model.html",
        subject=stored,
        model=model,
        aliases=view.aliases,
        verdict=words.verdict(model.metrics, model.uncertainty, model.spec.exposure is not None),
        measures=words.measures(model.metrics, predictor.classes, model.uncertainty),
        ranks=ranking.ranks(effects, predictor.classes)[:MOST_RANKED] if effects else [],
        cells=cells,
        outcome=outcome,
        refusal=refusal,
        coverage=trial.COVERAGE,
        snippets=snippets(view.site, next(iter(view.aliases), stored.id), predictor),
    )
    return content, refusal.status if refusal else 200
