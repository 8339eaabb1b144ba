from prometheus_client.parser import text_string_to_metric_families

from app.http.examples import TRAINING
from tests.http.helpers import imported, queue
from tests.support.processes import wait_until

ANY_WORKER = {"Connection": "close"}


def scrape(server):
    reply = server.client.get("/metrics", headers=ANY_WORKER)
    assert reply.headers["content-type"].startswith("text/plain; version=0.0.4")
    samples = [s for family in text_string_to_metric_families(reply.text) for s in family.samples]
    return lambda name, **labels: sum(
        s.value for s in samples if s.name == name and s.labels.items() >= labels.items()
    )


def test_requests_add_up_over_workers_even_dead_ones(start_server):
    server = start_server(flags=["--workers", 2, "--trainers", 0])
    path, route = f"/models/{imported(server)}/predict", "/models/{model}/predict"
    workers, sent = set(), 0
    while len(workers) < 2:
        reply = server.client.post(path, json={"rows": [[1]]}, headers=ANY_WORKER)
        # The IDs that one worker makes begin alike.
        workers.add(reply.headers["x-request-id"][:16])
        sent += 1

    def is_counted():
        value = scrape(server)
        return sent == value("linserve_requests_total", route=route, method="POST", status="200")

    wait_until(is_counted)
    value = scrape(server)
    assert value("linserve_request_duration_seconds_bucket", route=route, le="+Inf") == sent
    assert value("linserve_request_duration_seconds_sum", route=route) > 0

    victim = next(child for child in server.process.descendants() if "api" in child.cmdline())
    victim.kill()
    victim.wait(60)
    assert is_counted()


def test_labels_do_not_grow_with_what_clients_send(server):
    server.client.get("/models/a-private-name")
    server.client.get("/a-private-name")
    server.client.request("PURGE", "/models")
    text = server.client.get("/metrics").text
    assert "a-private-name" not in text
    assert "PURGE" not in text
    assert 'route="/models/{model}",status="404"' in text


def test_the_queue_depth_follows_the_database(idle_server):
    first, _ = queue(idle_server), queue(idle_server)
    before = scrape(idle_server)
    idle_server.client.delete(f"/models/{first['id']}")
    after = scrape(idle_server)
    assert (before("linserve_queue_depth"), after("linserve_queue_depth")) == (2, 1)
    cancelled = [value("linserve_jobs_total", status="cancelled") for value in (before, after)]
    assert cancelled[1] == cancelled[0] + 1


def test_job_outcomes_and_durations_outlive_their_models(each_server):
    before = scrape(each_server)
    each_server.client.delete(f"/models/{each_server.train(**TRAINING)['id']}")
    after = scrape(each_server)
    for name in ("jobs_total", "job_duration_seconds_count", "job_duration_seconds_sum"):
        assert after(f"linserve_{name}", status="ready") > before(
            f"linserve_{name}", status="ready"
        )
