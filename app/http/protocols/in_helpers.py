"""Answers a heavy call in a helper, which sends back no more rows than the monitor wants."""

import numpy as np

from app.http.protocols.calls import Answer, Call
from app.processes.pool import ProcessPool
from app.serving.monitor import sums_of
from app.serving.pipeline import ServedModel
from models_core.drift.counting import compacted
from models_core.table import Table

MOST_KEPT = 2

# This is filled only in helpers, each of which runs one task at a time. The newest is last.
_kept: dict[str, ServedModel] = {}


async def answer_in_helper(
    pool: ProcessPool, call: Call, model: ServedModel, earlier_rows: int | None
) -> Answer:
    """`earlier_rows` is the monitor's.

    A model of text is wide, so a helper keeps it. Only its ID is sent, and the model itself if that
    helper turns out to lack it.
    """
    if not model.text_columns:
        return await pool.run(_answer, call, model, earlier_rows)
    answer = await pool.run(_answer_if_kept, call, model.id, earlier_rows)
    return answer or await pool.run(_keep_and_answer, call, model, earlier_rows)


def _answer_if_kept(call: Call, model_id: str, earlier_rows: int | None) -> Answer | None:
    return _keep_and_answer(call, _kept[model_id], earlier_rows) if model_id in _kept else None


def _keep_and_answer(call: Call, model: ServedModel, earlier_rows: int | None) -> Answer:
    _kept.pop(model.id, None)
    _kept[model.id] = model
    if len(_kept) > MOST_KEPT:
        del _kept[next(iter(_kept))]
    return _answer(call, model, earlier_rows)


def _answer(call: Call, model: ServedModel, earlier_rows: int | None) -> Answer:
    answer = call.answer(model, on_loop=False)
    usage = answer.usage
    if earlier_rows is None:
        usage.sample = None
        return answer
    usage.thin(earlier_rows, model.rows_in_full)
    if isinstance(usage.sample, Table):
        sample = usage.sample = compacted(usage.sample)
        # Texts may be of any length, so they stay out of the API's process.
        if model.text_columns:
            weights = np.full(len(sample), float(usage.weight))
            usage.sample, usage.sums = None, sums_of(model, sample, weights)
    return answer
