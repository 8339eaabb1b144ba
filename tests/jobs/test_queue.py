"""The queue and its retry policy, straight on each database."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import delete, insert, select, update

from app.db import jobs, schema
from app.db.jobs import Queue
from app.db.schema import datasets, documents, models, new_id
from app.jobs.claims import record
from app.jobs.messages import Crashed, Failed, Finished, HandedBack, Interrupted
from tests.support.processes import environment

LONG = 600
QUEUE = Queue(["training"])


def queue(database, count=1, *, kind="training", is_small=False, needs=None, **columns):
    ids = [new_id() for _ in range(count)]
    dataset_id = new_id()
    row = {"algorithm": "linear", "target": "y", "spec": "{}"} | columns
    with database.begin() as connection:
        connection.execute(insert(datasets).values(id=dataset_id, rows=1, profile="{}"))
        connection.execute(insert(models), [{"id": model_id, **row} for model_id in ids])
        for job_id in ids:
            needed = {"training": dataset_id} | (needs or {})
            jobs.add(connection, job_id, kind, "{}", needed, is_small=is_small)
    return ids


def do(database, action, *arguments):
    with database.begin() as connection:
        return action(connection, *arguments)


def claim(database, lease=LONG, trainer="one"):
    job = do(database, QUEUE.claim, trainer, lease)
    return job and job.attempt


def row(database, model_id):
    with database.connect() as connection:
        return connection.execute(select(schema.jobs).where(schema.jobs.c.id == model_id)).one()


def claim_without_delay(database):
    with database.begin() as connection:
        connection.execute(update(schema.jobs).values(due_at=0))
    return claim(database)


def test_jobs_are_claimed_in_order_of_arrival(database):
    ids = queue(database, 3)
    assert [claim(database).job_id for _ in ids] == ids
    assert claim(database) is None


def test_racing_trainers_claim_each_job_once(database):
    ids = queue(database, 60)

    def claim_all(name):
        return list(iter(lambda: claim(database, trainer=name), None))

    with ThreadPoolExecutor(6) as pool:
        claimed = [attempt for got in pool.map(claim_all, "abcdef") for attempt in got]
    assert sorted(attempt.job_id for attempt in claimed) == sorted(ids)


@pytest.mark.slow
def test_processes_that_read_then_write_lose_no_update(database, settings, database_url):
    queue(database)
    script = """
from sqlalchemy import select, update
from app.settings import Settings
from app.db.database import Database
from app.db.schema import jobs
database = Database(Settings())
for _ in range(40):
    with database.begin() as connection:
        seen = connection.scalar(select(jobs.c.attempt).with_for_update())
        connection.execute(update(jobs).values(attempt=seen + 1))
"""
    env = environment(database_url=database_url, data_dir=settings.data_dir)
    writers = [subprocess.Popen([sys.executable, "-c", script], env=env) for _ in range(3)]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    with database.connect() as connection:
        assert connection.scalar(select(schema.jobs.c.attempt)) == 120


def test_a_lease_lapses_with_time_or_with_its_trainer(database):
    queue(database, 3)
    expired, orphaned, _ = claim(database, -1), claim(database, trainer="dead"), claim(database)
    assert set(do(database, QUEUE.lapsed, ["dead"])) == {expired, orphaned}
    assert do(database, jobs.heartbeat, expired, LONG, None)
    assert do(database, QUEUE.lapsed) == []


@pytest.mark.parametrize("fate", ["requeued", "reclaimed", "cancelled"])
def test_an_attempt_that_lost_its_job_changes_nothing(database, settings, fate):
    [model_id] = queue(database)
    stale = claim(database)
    if fate == "cancelled":
        assert do(database, jobs.cancel, model_id)
    else:
        assert do(database, record, settings, stale, Interrupted()) == "job_requeued"
    if fate == "reclaimed":
        assert claim(database).number == 2
    before = row(database, model_id)

    assert not do(database, jobs.is_current, stale)
    assert not do(database, jobs.heartbeat, stale, LONG, "{}")
    assert not do(database, jobs.hand_back, stale)
    for outcome in (
        Finished("{}"),
        Failed("a", "b"),
        Crashed("a", "b"),
        Interrupted(),
        HandedBack(proved_large=True),
    ):
        assert do(database, record, settings, stale, outcome) == "job_lost"
    assert row(database, model_id) == before
    with database.connect() as connection:
        assert connection.execute(select(documents)).all() == []


def test_a_finished_job_cannot_be_cancelled_or_finished_again(database):
    [model_id] = queue(database)
    attempt = claim(database)
    assert do(database, jobs.finish, attempt)
    assert not do(database, jobs.finish, attempt)
    assert not do(database, jobs.cancel, model_id)
    assert do(database, jobs.read_totals)["ready"].count == 1


@pytest.mark.parametrize(
    ("outcome", "allowed"),
    [(Failed("job_crashed", "Bad."), 1), (Crashed("job_crashed", "Boom."), 3), (Interrupted(), 8)],
)
def test_each_kind_of_setback_has_its_allowance(database, settings, outcome, allowed):
    [model_id] = queue(database)
    seen = [
        do(database, record, settings, claim_without_delay(database), outcome)
        for _ in range(allowed)
    ]
    assert seen == ["job_requeued"] * (allowed - 1) + ["job_failed"]
    assert row(database, model_id).error_code == "job_crashed"


def test_a_handed_back_job_keeps_its_place_and_is_charged_nothing(database):
    first, _ = queue(database, 2)
    for _ in range(10):
        attempt = claim(database)
        assert attempt.job_id == first
        assert do(database, jobs.hand_back, attempt)
    assert (row(database, first).crashes, row(database, first).interruptions) == (0, 0)


def test_a_crashed_job_lets_the_others_go_first(database, settings):
    _, second = queue(database, 2)
    do(database, record, settings, claim(database), Crashed("job_crashed", "Boom."))
    assert claim(database).job_id == second


def test_a_job_without_its_dataset_fails(database):
    [model_id] = queue(database, needs={"test": "gone"})
    assert claim(database) is None
    assert row(database, model_id).error_code == "dataset_missing"


def test_totals_outlive_the_rows(database):
    *_, cancelled, _ = queue(database, 5)
    do(database, jobs.finish, claim(database))
    do(database, jobs.fail, claim(database), "code", "detail")
    claim(database)
    do(database, jobs.cancel, cancelled)
    assert do(database, jobs.depth) == {"queued": 1, "running": 1}
    with database.begin() as connection:
        connection.execute(delete(schema.jobs))

    totals = do(database, jobs.read_totals)
    assert {status: total.count for status, total in totals.items()} == dict.fromkeys(
        ["ready", "failed", "cancelled"], 1
    )
    assert totals["cancelled"].buckets == [(bound, 1) for bound in jobs.DURATION_BUCKETS]


def test_any_text_is_stored_and_found(database):
    text = 'nul\0 lone\ud800 "quoted" \\u0000 é 🙂\n'
    [model_id] = queue(database, name=text, target=text)
    do(database, jobs.fail, claim(database), "code", text)
    with database.connect() as connection:
        found = connection.execute(select(models).where(models.c.name == text)).one()
    assert (found.id, found.target, row(database, model_id).error_detail) == (model_id, text, text)


def test_a_job_of_a_kind_that_the_trainer_lacks_is_left_for_another(database):
    [unknown], [known] = queue(database, kind="newer"), queue(database)
    assert claim(database).job_id == known
    assert claim(database) is None
    assert row(database, unknown).status == "queued"


def test_the_express_queue_has_only_jobs_that_may_be_small(database, settings):
    express = Queue(["training"], only_small=True)
    queue(database)
    assert do(database, express.due_statuses) == set()
    [small] = queue(database, is_small=True)
    attempt = do(database, express.claim, "one", LONG).attempt
    assert attempt.job_id == small
    do(database, record, settings, attempt, HandedBack(proved_large=True))
    assert do(database, express.claim, "one", LONG) is None
    assert row(database, small).status == "queued"


def test_a_job_needs_each_of_its_datasets_until_it_ends(database):
    [job_id] = queue(database, needs={"test": "second"})
    assert do(database, jobs.that_needs, "second") == ("training", job_id)
    do(database, jobs.cancel, job_id)
    assert do(database, jobs.that_needs, "second") is None
