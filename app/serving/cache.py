"""The ready models that this process serves, by the ID or alias that callers use."""

import asyncio
import threading
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from app.context import Context
from app.db import aliases, models
from app.db.aliases import AliasSettings
from app.db.database import DatabaseUnavailable
from app.logs import log
from app.serving.model import ServedModel
from models_core.model import Model

RECHECK_SECONDS = 0.5

Resolved = tuple[ServedModel, AliasSettings | None]
"""What a name means: its model, and the settings of an alias that has any."""
_Meaning = tuple[str, AliasSettings | None]
"""The same, with the model's ID."""


@dataclass(frozen=True, slots=True)
class _Entry:
    model: ServedModel
    size: int


class ModelCache:
    """Keeps the most recently used models, up to LINSERVE_CACHE_BYTES."""

    def __init__(self, context: Context, load: Callable[[Context, str], tuple[str, Model]]) -> None:
        """`load` gives the ID and the model for a name, or raises the refusal for it."""
        self._context = context
        self._load_model = load
        self._entries: OrderedDict[str, _Entry] = OrderedDict()
        self._aliases: dict[str, _Meaning] = {}
        self._loads: dict[str, asyncio.Task[Resolved]] = {}
        self._bytes = 0
        self._checked_version: str | None = None
        # A load may have read its name before a change that the last recheck has already seen.
        self._loaded_since_recheck: dict[str, _Meaning] = {}
        # `forget` is called from the threads of routes.
        self._lock = threading.Lock()

    def cached(self, name: str) -> Resolved | None:
        with self._lock:
            model_id, settings = self._aliases.get(name) or (name, None)
            if entry := self._entries.get(model_id):
                self._entries.move_to_end(model_id)
                return entry.model, settings
        return None

    async def get(self, name: str) -> ServedModel:
        return (await self.resolve(name))[0]

    async def resolve(self, name: str) -> Resolved:
        """Never suspends for a model that is cached. Callers that miss together share one load."""
        if resolved := self.cached(name):
            return resolved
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
                    if self._entries or self._aliases:
                        await asyncio.to_thread(self.recheck)
            except Exception as error:
                log.error("cache_recheck_failed", error)

    def recheck(self) -> None:
        """Forgets each name whose meaning has changed. If none has, that costs one small query."""
        with self._context.database.connect() as connection:
            version = models.change_count(connection)
            with self._lock:
                doubtful, self._loaded_since_recheck = self._loaded_since_recheck, {}
                if version != self._checked_version:
                    doubtful = {own: (own, None) for own in self._entries}
                    doubtful |= self._aliases
            self._checked_version = None  # If the next query fails, all are checked next time.
            current = models.current_ids(connection, list(doubtful))
            settings = aliases.settings_by_name(connection) if doubtful else {}
        for name, meaning in doubtful.items():
            if (current.get(name), settings.get(name)) != meaning:
                self.forget(name)
        self._checked_version = version

    async def _load(self, name: str) -> Resolved:
        entry, settings = None, None
        try:
            entry, settings = await asyncio.to_thread(self._read, name)
            return entry.model, settings
        finally:
            with self._lock:
                if self._loads.get(name) is asyncio.current_task():
                    del self._loads[name]
                    if entry:
                        self._add(name, entry, settings)

    def _read(self, name: str) -> tuple[_Entry, AliasSettings | None]:
        model_id, model = self._load_model(self._context, name)
        settings = None
        if name != model_id:
            with self._context.database.connect() as connection:
                settings = aliases.settings_by_name(connection, name).get(name)
        served = ServedModel(model_id, model.predictor, model.drift_reference())
        return _Entry(served, served.nbytes), settings

    def _add(self, name: str, entry: _Entry, settings: AliasSettings | None) -> None:
        """The newest stays even if it alone is too large: each request would load it anyway."""
        model_id = entry.model.id
        self._drop(model_id)
        while self._entries and self._bytes + entry.size > self._context.settings.cache_bytes:
            self._drop(next(iter(self._entries)))
        self._entries[model_id] = entry
        self._bytes += entry.size
        if name != model_id:
            self._aliases[name] = model_id, settings
        self._loaded_since_recheck |= {model_id: (model_id, None), name: (model_id, settings)}

    def _drop(self, model_id: str) -> None:
        if entry := self._entries.pop(model_id, None):
            self._bytes -= entry.size
