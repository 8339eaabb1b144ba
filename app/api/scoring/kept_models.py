"""Lets a helper process keep a wide model, so that it is not copied there for each request."""

from app.api.scoring.calls import Answer, Call
from app.processes.pool import ProcessPool
from app.services.scoring import ServedModel

MOST_KEPT = 2

# This is filled only in helpers, each of which runs one task at a time. The newest is last.
_kept: dict[str, ServedModel] = {}


async def answer_with_kept_model(pool: ProcessPool, call: Call, model: ServedModel) -> Answer:
    """Sends only the model's ID, and the model itself if that helper turns out to lack it."""
    answer = await pool.run(_answer_if_kept, call, model.id)
    return answer or await pool.run(_keep_and_answer, call, model)


def _answer_if_kept(call: Call, model_id: str) -> Answer | None:
    return _keep_and_answer(call, _kept[model_id]) if model_id in _kept else None


def _keep_and_answer(call: Call, model: ServedModel) -> Answer:
    _kept.pop(model.id, None)
    _kept[model.id] = model
    if len(_kept) > MOST_KEPT:
        del _kept[next(iter(_kept))]
    return call.answer(model, on_loop=False)
