"""The ready models that this process serves, by the ID or alias that callers use."""

import asyncio
import threading
from collections import OrderedDict
from contextlib import suppress

from app.logs import log
from app.services.context import Context
from app.services.models import ready_model
from app.services.scoring import ServedModel
from app.storage.database import DatabaseUnavailable
from app.storage.serving import current_ids
from models_core.schema.predictor import Predictor

RECHECK_SECONDS = 0.5


def bytes_held(predictor: Predictor) -> int:
    """An upper estimate of a served model's lists, arrays and indexes."""
    return 16_000 + 12 * len(predictor.model_dump_json())


class ModelCache:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._models: OrderedDict[str, tuple[ServedModel, int]] = OrderedDict()
        self._aliases: dict[str, str] = {}
        self._loads: dict[str, asyncio.Task[ServedModel]] = {}
        self._bytes = 0
        # `forget` is called from the threads of routes.
        self._lock = threading.Lock()

    def held(self, name: str) -> ServedModel | None:
        with self._lock:
            model_id = self._aliases.get(name, name)
            if entry := self._models.get(model_id):
                self._models.move_to_end(model_id)
                return entry[0]
        return None

    async def get(self, name: str) -> ServedModel:
        """Never suspends for a model that is held. Callers that miss together share one load."""
        if model := self.held(name):
            return model
        with self._lock:
            load = self._loads.get(name)
            if load is None:
                load = self._loads[name] = asyncio.create_task(self._load(name))
        # One caller's giving up must not cancel the load for the others.
        return await asyncio.shield(load)

    def forget(self, name: str) -> None:
        """Also disowns a load under way, which may have read the name before it changed."""
        with self._lock:
            self._loads.pop(name, None)
            self._aliases.pop(name, None)
            self._drop(name)

    async def keep_fresh(self) -> None:
        """Follows what other processes delete and switch, until cancelled."""
        while True:
            await asyncio.sleep(RECHECK_SECONDS)
            try:
                # In an outage, the last known models go on serving.
                with suppress(DatabaseUnavailable):
                    if self._models or self._aliases:
                        await asyncio.to_thread(self._recheck)
            except Exception as error:
                log.error("cache_recheck_failed", error)

    def _recheck(self) -> None:
        with self._lock:
            held = {model_id: model_id for model_id in self._models} | self._aliases
        with self._context.database.connect() as connection:
            current = current_ids(connection, list(held))
        for name, model_id in held.items():
            if current.get(name) != model_id:
                self.forget(name)

    async def _load(self, name: str) -> ServedModel:
        loaded = None
        try:
            loaded = await asyncio.to_thread(self._read, name)
            return loaded[0]
        finally:
            with self._lock:
                if self._loads.get(name) is asyncio.current_task():
                    del self._loads[name]
                    if loaded:
                        self._hold(name, *loaded)

    def _read(self, name: str) -> tuple[ServedModel, int]:
        model_id, model = ready_model(self._context, name)
        return ServedModel(model_id, model.predictor), bytes_held(model.predictor)

    def _hold(self, name: str, model: ServedModel, size: int) -> None:
        """The newest stays even if it alone is too large: each request would load it anyway."""
        self._drop(model.id)
        while self._models and self._bytes + size > self._context.settings.cache_bytes:
            self._drop(next(iter(self._models)))
        self._models[model.id] = model, size
        self._bytes += size
        if name != model.id:
            self._aliases[name] = model.id

    def _drop(self, model_id: str) -> None:
        if held := self._models.pop(model_id, None):
            self._bytes -= held[1]
