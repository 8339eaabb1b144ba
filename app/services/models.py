"""Reading, relabelling, cancelling and deleting models."""

from collections.abc import Mapping, Sequence

from sqlalchemy import Connection

from app.context import Context
from app.db import aliases, datasets, decisions, jobs, models, scorings
from app.db.models import StoredModel
from app.errors import Refusal
from app.services.jobs import cancel, no_result
from app.services.requests import split_tag
from app.serving.log import catch_up_in_thread
from models_core.errors import quote
from models_core.model import Model


def read_model(context: Context, id_or_alias: str) -> StoredModel:
    with context.database.connect() as connection:
        return whole_model(connection, id_or_alias)


def ready_model(context: Context, id_or_alias: str) -> tuple[str, Model]:
    stored = read_model(context, id_or_alias)
    if stored.model is None:
        # A failure's cause may quote training data, which a key that only scores must not see.
        raise not_ready(stored, with_cause=not context.settings.predict_keys)
    return stored.id, stored.model


def existing(connection: Connection, id_or_alias: str, *, whole: bool = False) -> StoredModel:
    if stored := models.find(connection, id_or_alias, whole=whole):
        return stored
    detail = f"No model has the ID or alias {quote(id_or_alias)}. GET /models lists them."
    raise Refusal(404, "model_not_found", detail)


def whole_model(connection: Connection, id_or_alias: str) -> StoredModel:
    return existing(connection, id_or_alias, whole=True)


def not_ready(stored: StoredModel, *, with_cause: bool = True) -> Refusal:
    return no_result(stored, "model", with_cause=with_cause)


def list_models(
    context: Context, filters: Mapping[str, str], limit: int, offset: int, tags: Sequence[str] = ()
) -> tuple[list[StoredModel], int]:
    """A model must have all the `tags`, each given as `team:risk`, or as `team` for any value."""
    with context.database.connect() as connection:
        return models.page(connection, filters, limit, offset, [split_tag(tag) for tag in tags])


def relabel_model(
    context: Context, id_or_alias: str, name: str | None, tags: Mapping[str, str] | None
) -> StoredModel:
    """None leaves a label as it is. No process caches labels, so all see the change at once."""
    with context.database.exclusive() as connection:
        model_id = existing(connection, id_or_alias).id
        if name is not None:
            models.rename(connection, model_id, name or None)
        if tags is not None:
            models.set_tags(connection, model_id, tags)
    return read_model(context, model_id)


def cancel_model(context: Context, id_or_alias: str) -> StoredModel:
    return cancel(context, id_or_alias, whole_model)


def delete_model(context: Context, id_or_alias: str, force: bool = False) -> str:
    """Deletes the model and stops its training. Returns its ID.

    One whose answers are in a log needs `force`. The log keeps them.
    """
    try:
        catch_up_in_thread(context)
    except Refusal:
        # Deleting may be the remedy for a full disk.
        if not force:
            raise
    with context.database.exclusive() as connection:
        stored = existing(connection, id_or_alias)
        if name := aliases.name_of(connection, stored.id):
            detail = f"The alias {quote(name)} names this model. Move or delete the alias first."
            raise Refusal(409, "model_in_use", detail)
        if name := aliases.challenged_by(connection, stored.id):
            detail = f"This model is the challenger of {quote(name)}. Set that to null first."
            raise Refusal(409, "model_in_use", detail)
        if not force and (name := decisions.alias_with_decisions_of(connection, stored.id)):
            detail = (
                f"The log of {quote(name)} holds decisions of this model, which could no longer "
                "be explained. Wait until they expire, or add `?force=true`."
            )
            raise Refusal(409, "has_decisions", detail)
        if scoring_id := scorings.that_needs(connection, stored.id):
            detail = (
                f"The scoring {scoring_id} still needs this model. Let it finish, or cancel it."
            )
            raise Refusal(409, "model_in_use", detail)
        jobs.remove(connection, stored.id)
        models.remove(connection, stored.id)
        own_dataset = stored.dataset_id if stored.owns_dataset else None
        if own_dataset:
            datasets.remove(connection, own_dataset)
    if own_dataset:
        context.files.delete(own_dataset)
    return stored.id
