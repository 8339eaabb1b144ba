"""A cache of the test's own, as a second API process would have, on the shared server's data."""

import asyncio
import tracemalloc

import pytest
from sqlalchemy import Engine, event

from app.context import Context
from app.db.database import Database
from app.db.files import DatasetFiles
from app.errors import Refusal
from app.processes.pool import ProcessPool
from app.services.models import ready_model
from app.serving.cache import ModelCache
from app.serving.model import ServedModel
from app.settings import Settings
from models_core import Model
from tests.scoring.models import REQUESTS, trained


@pytest.fixture
def open_cache(server):
    contexts = []

    def opened(**given):
        settings = Settings(data_dir=server.data_dir, **given)
        contexts.append(
            Context(settings, Database(settings), DatasetFiles(settings), ProcessPool(settings))
        )
        return ModelCache(contexts[-1], ready_model)

    yield opened
    for context in contexts:
        context.close()


@pytest.fixture
def statements():
    """All the SQL that this process runs."""
    seen = []

    def note(connection, cursor, statement, *_):
        seen.append(statement)

    event.listen(Engine, "before_cursor_execute", note)
    yield seen
    event.remove(Engine, "before_cursor_execute", note)


def export(server, model):
    return server.client.get(f"/models/{model['id']}/export", params={"format": "json"}).content


def predictor_of(exported):
    return Model.from_json(exported).predictor


def name_model(server, alias, kind):
    model_id = trained(server, kind)["id"]
    server.client.put(f"/aliases/{alias}", json={"model_id": model_id}).raise_for_status()
    return model_id


def test_misses_together_share_one_load_and_a_hit_never_suspends(server, open_cache, statements):
    model_id = trained(server, "binary")["id"]
    asyncio.run(open_cache().get(model_id))
    one_load = list(statements)
    statements.clear()
    cache = open_cache()

    async def crowd():
        callers = [asyncio.create_task(cache.get(model_id)) for _ in range(20)]
        await asyncio.sleep(0)
        callers[0].cancel()
        return await asyncio.gather(*callers[1:])

    (model,) = set(asyncio.run(crowd()))
    with pytest.raises(StopIteration) as finished:
        cache.get(model_id).send(None)
    assert finished.value.value is model
    assert statements == one_load != []


def test_another_process_follows_a_switch_and_a_delete(server, open_cache):
    cache, doomed = open_cache(), server.train(**REQUESTS["numeric"])["id"]
    first = name_model(server, "followed", "binary")

    async def follow():
        recheck = asyncio.create_task(cache.keep_fresh())
        assert (await cache.get("followed")).id == first
        untouched = await cache.get(first)
        await cache.get(doomed)
        second = name_model(server, "followed", "regression")
        server.client.delete(f"/models/{doomed}").raise_for_status()
        while cache.cached(doomed) or (await cache.get("followed")).id != second:
            await asyncio.sleep(0.02)
        assert cache.cached(first)[0] is untouched
        with pytest.raises(Refusal, match="No model"):
            await cache.get(doomed)
        recheck.cancel()

    asyncio.run(follow())


def test_a_recheck_reads_no_name_while_nothing_changes(server, open_cache, statements):
    cache = open_cache()
    name_model(server, "steady", "binary")
    asyncio.run(cache.get("steady"))
    cache.recheck()
    server.train(**REQUESTS["numeric"])
    statements.clear()
    cache.recheck()
    [statement] = statements
    assert "names_version" in statement
    assert cache.cached("steady")


def test_a_load_that_ends_after_its_change_was_seen_is_rechecked(server, open_cache, monkeypatch):
    cache = open_cache()
    name_model(server, "late", "binary")

    def switch_in_mid_load(*arguments):
        name_model(server, "late", "regression")
        cache.recheck()
        return ServedModel(*arguments)

    monkeypatch.setattr("app.serving.cache.ServedModel", switch_in_mid_load)
    asyncio.run(cache.get("late"))
    assert cache.cached("late")
    cache.recheck()
    assert cache.cached("late") is None


def test_a_load_that_a_switch_overtook_is_not_kept(server, open_cache):
    cache = open_cache()
    name_model(server, "overtaken", "binary")

    async def race():
        slow = asyncio.create_task(cache.get("overtaken"))
        await asyncio.sleep(0)
        cache.forget("overtaken")
        await slow

    asyncio.run(race())
    assert cache.cached("overtaken") is None


def test_a_model_loaded_by_alias_is_cached_under_its_id_too(server, open_cache):
    cache, model_id = open_cache(), name_model(server, "shared", "binary")
    assert asyncio.run(cache.get("shared")) is cache.cached(model_id)[0]


def test_the_least_recently_used_model_makes_room(server, open_cache):
    a, b, c = models = [server.train(**REQUESTS["numeric"]) for _ in range(3)]
    one = asyncio.run(open_cache().get(a["id"]))
    cache = open_cache(cache_bytes=5 * one.nbytes // 2)
    for model in (a, b, a, c):
        asyncio.run(cache.get(model["id"]))
    assert [bool(cache.cached(model["id"])) for model in models] == [True, False, True]


def test_a_model_larger_than_the_cache_is_still_served(server, open_cache):
    model_id = trained(server, "binary")["id"]
    assert asyncio.run(open_cache(cache_bytes=1).get(model_id)).id == model_id


@pytest.mark.parametrize("kind", ["binary", "cubic", "kernel", "many_levels"])
def test_the_size_counted_is_at_least_the_memory_used(server, kind):
    exported = export(server, trained(server, kind))
    # Once before measuring, which fills the libraries' own caches.
    ServedModel("first", predictor_of(exported))
    tracemalloc.start()
    try:
        served = ServedModel("second", predictor_of(exported))
        used, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert used <= served.nbytes <= 10 * used
