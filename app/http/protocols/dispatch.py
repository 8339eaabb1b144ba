"""The one place that all scoring passes: every route and protocol, and the fast path too.

It resolves the call's model, has the call answered on the event loop or in a helper process, and
records what was scored. An alias's settings may make it strict, log it, or choose a challenger.
"""

import pickle
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from app.context import Context
from app.db.aliases import AliasSettings, Log
from app.http.bodies import read_body
from app.http.policy import Route
from app.http.protocols.calls import UNCOUNTED_BYTES, Answer, Call
from app.http.protocols.media import is_csv
from app.serving.cache import ModelCache
from app.serving.log import (
    ENTRY_ROWS,
    LogKeeper,
    SentRows,
    id_of,
    is_in_share,
    journal_lines,
    write_lines,
)
from app.serving.model import ServedModel
from app.serving.monitor import Monitor, sums_of, table_of
from app.serving.pipeline import TooHeavyForTheLoop, Usage, strictly
from app.settings import MIB
from models_core.drift.counting import compacted
from models_core.scoring.scorer import load_kernel

SMALL_MODEL_BYTES = 256 << 10
HELPER_MODEL_BYTES = 100 * MIB
MOST_QUERIES = 500
LONGEST_QUERY = 1_000

Headers = list[tuple[bytes, bytes]]


class _Terms(NamedTuple):
    """What an alias asks of a helper."""

    is_strict: bool = False
    log: Log | None = None
    log_file: Path | None = None


_NO_TERMS = _Terms()


class Dispatcher:
    def __init__(self, context: Context, cache: ModelCache, monitor: Monitor) -> None:
        self._context = context
        self._settings = context.settings
        self._pool = context.pool
        self._cache = cache
        self._monitor = monitor
        self.log_keeper = LogKeeper(context)
        self.queries: dict[tuple[type[Call], bytes], object] = {}
        """What FastAPI has lately made of query strings, for the fast path to use again."""
        # No request may wait for the compiler. Helpers then find its work in the cache.
        load_kernel()

    async def respond(self, call: Call, scope: Scope, receive: Receive) -> tuple[Headers, bytes]:
        """The headers and the body of a 200 reply."""
        call.body = await read_body(receive)
        call.headers = scope["header_values"]
        call.is_file = is_csv(call.headers)
        call.settings = self._settings
        is_small = call.is_quick_to_read()
        if call.path_name or is_small:
            name = call.model_name()
        else:
            name = await self._pool.run(call.model_name)
        # From here on only these objects are used, so a switch of the alias cannot mix two models.
        model, alias = self._cache.cached(name) or await self._cache.resolve(name)
        # The server's log names the model even if the request is refused.
        scope["model_id"] = model.id
        if alias and (log := alias.log):
            model, answer = await self._answer_logged(call, model, alias, log, is_small, scope)
        else:
            terms = _Terms(alias.strict) if alias else _NO_TERMS
            try:
                quick = call.answer(model, on_loop=True) if is_small else None
            except TooHeavyForTheLoop:
                quick = None
            if quick and terms.is_strict:
                _refuse_warnings(quick)
            answer = quick or await self._ask_a_helper(call, model, terms)
        self._record(model, answer.usage, scope)
        headers = [
            (b"content-length", b"%d" % len(answer.content)),
            (b"content-type", answer.media_type.encode()),
            (b"x-model-id", model.id.encode()),
        ]
        if answer.headers:
            headers += [(k.lower().encode(), v.encode()) for k, v in answer.headers.items()]
        return headers, answer.content

    def _record(self, model: ServedModel, usage: Usage, scope: Scope) -> None:
        """Runs on the event loop once for each answer, even one from a helper. It must not wait."""
        scope["scored_rows"] = usage.rows
        self._monitor.record(model, usage)

    async def _answer_logged(
        self,
        call: Call,
        model: ServedModel,
        alias: AliasSettings,
        log: Log,
        is_small: bool,
        scope: Scope,
    ) -> tuple[ServedModel, Answer]:
        """Gives the model that answered and its answer, once that is in the journal."""
        keeper, names = self.log_keeper, model.predictor.array_columns
        if not keeper.is_announced:
            await keeper.announce()
        sent = _few_rows(call, names) if is_small else None
        challenger = alias.challenger
        if challenger and challenger.share and not call.names_a_version:
            if sent:
                first_id = _first_id(sent, log)
            else:
                first_id = await self._pool.run(_first_id_in_helper, call, names, log)
            if first_id and is_in_share(challenger, first_id):
                model = await self._cache.get(challenger.model_id)
                scope["model_id"] = model.id
        try:
            answer = call.answer(model, on_loop=True) if sent else None
        except TooHeavyForTheLoop:
            answer = None
        if sent and answer and answer.scored:
            if alias.strict:
                _refuse_warnings(answer)
            keeper.append(b"".join(journal_lines(log, sent, answer.scored)))
            if self._settings.journal_sync:
                await keeper.flushed()
            return model, answer
        async with self._context.scratch() as folder:
            file = folder / "lines"
            answer = await self._ask_a_helper(call, model, _Terms(alias.strict, log, file))
            await keeper.adopt(file)
        return model, answer

    async def _ask_a_helper(self, call: Call, model: ServedModel, terms: _Terms) -> Answer:
        """A helper keeps the models that it has built, so a large one is sent only if lacking."""
        asked = call, terms, model.id, self._monitor.earlier_rows(model)
        if len(model.pickled) > max(len(call.body), SMALL_MODEL_BYTES) and (
            answer := await self._pool.run(_answer_if_kept, *asked)
        ):
            return answer
        return await self._pool.run(_answer_in_helper, *asked, model.pickled, model.nbytes)


class FastPath:
    """Takes scoring requests past FastAPI's routing and injection, which cost more than scoring.

    A request becomes the same `Call` that its documented route would make. A query string is left
    to that route until FastAPI has read it once.
    """

    def __init__(self, app: ASGIApp, dispatcher: Dispatcher) -> None:
        self._app = app
        self._dispatcher = dispatcher

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        route: Route | None = scope.get("found_route")
        kind = route and route.policy.fast_path
        if not (route and kind):
            return await self._app(scope, receive, send)
        call = kind(**route.parameters)
        if text := scope["query_string"]:
            call.query = self._dispatcher.queries.get((kind, text))
            if call.query is None:
                return await self._app(scope, receive, send)
        headers, content = await self._dispatcher.respond(call, scope, receive)
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        return await send({"type": "http.response.body", "body": content})


async def respond_to(request: Request, call: Call) -> Response:
    """The dispatcher's reply, for a FastAPI route."""
    dispatcher: Dispatcher = request.app.state.dispatcher
    if call.query is not None and len(text := request.scope["query_string"]) <= LONGEST_QUERY:
        if len(dispatcher.queries) >= MOST_QUERIES:
            dispatcher.queries.clear()
        dispatcher.queries[type(call), text] = call.query
    headers, content = await dispatcher.respond(call, request.scope, request.receive)
    response = Response(content)
    response.raw_headers = headers
    return response


def _refuse_warnings(answer: Answer) -> None:
    if answer.scored and answer.scored.warnings:
        raise strictly(answer.scored.warnings)


def _few_rows(call: Call, array_columns: Sequence[str]) -> SentRows | None:
    """The call's rows, if the event loop has time to log them."""
    if len(call.body) > UNCOUNTED_BYTES:
        return None
    try:
        sent = call.rows_as_sent(array_columns, on_loop=True)
    except TooHeavyForTheLoop:
        return None
    rows = list(islice(sent.rows, ENTRY_ROWS + 1))
    # The log repeats a header's names in every row.
    has_names = len(rows) > 1 and type(rows[0]) is dict
    if len(rows) > ENTRY_ROWS or (has_names and len(rows) * sum(map(len, rows[0])) > MIB):
        return None
    return SentRows(rows, sent.read)


def _first_id(sent: SentRows, log: Log) -> str | None:
    return next((id_of(row, log.id_column, 1) for row in sent.rows), None)


def _first_id_in_helper(call: Call, array_columns: Sequence[str], log: Log) -> str | None:
    return _first_id(call.rows_as_sent(array_columns, on_loop=False), log)


# This is filled only in helpers, each of which runs one task at a time. The newest is last.
_kept: dict[str, tuple[ServedModel, int]] = {}


def _answer_if_kept(
    call: Call, terms: _Terms, model_id: str, earlier_rows: int | None
) -> Answer | None:
    if model_id not in _kept:
        return None
    return _answer_in_helper(call, terms, model_id, earlier_rows, b"", 0)


def _answer_in_helper(
    call: Call, terms: _Terms, model_id: str, earlier_rows: int | None, pickled: bytes, size: int
) -> Answer:
    """It sends back no more rows than the monitor wants. `earlier_rows` is the monitor's."""
    model, size = _kept.pop(model_id) if model_id in _kept else (pickle.loads(pickled), size)
    _kept[model_id] = model, size
    while len(_kept) > 2 and sum(own for _, own in _kept.values()) > HELPER_MODEL_BYTES:
        del _kept[next(iter(_kept))]
    answer = call.answer(model, on_loop=False)
    if terms.is_strict:
        _refuse_warnings(answer)
    if terms.log and terms.log_file:
        assert answer.scored
        sent = call.rows_as_sent(model.predictor.array_columns, on_loop=False)
        lines = journal_lines(terms.log, sent, answer.scored)
        write_lines(terms.log_file, lines, call.settings.max_journal_bytes)
    usage, answer.scored = answer.usage, None
    if earlier_rows is None:
        usage.sample = None
        return answer
    usage.thin(earlier_rows, model.rows_in_full)
    if usage.sample is not None:
        sample = usage.sample = compacted(table_of(model, [usage.sample]))
        # Texts may be of any length, so they stay out of the API's process.
        if model.texts:
            weights = np.full(len(sample), float(usage.weight))
            usage.sample, usage.sums = None, sums_of(model, sample, weights)
    return answer
