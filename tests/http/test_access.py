import json
import re

import httpx
import pytest
from fastapi import APIRouter
from fastapi.routing import iter_route_contexts

from app.http.application import Api
from app.http.examples import TRAINING
from app.http.policy import Body, Key, Policies, Policy, policy
from tests.http.helpers import FORM, FULL, METRICS, PREDICT, SPARE, imported, post_file
from tests.support.processes import wait_until
from tests.support.server import body, problem

ROUTES = sorted(
    (method, route.path) for route in iter_route_contexts(Api().routes) for method in route.methods
)
OPEN = {
    *("/", "/docs", "/docs/{name}", "/docs/churn.csv", "/openapi.json"),
    *("/ui/sign-in", "/ui/sign-out", "/ui/static/{name}"),
    *("/health/live", "/health/ready", "/v2/health/live", "/v2/health/ready"),
}
SCORING = {
    *("/predict", "/probability", "/v2"),
    *(f"/models/{{model}}/{end}" for end in ("predict", "probability", "invocations", "schema")),
    *("/models/{model}/ping", "/models/{model}/version", "/endpoints/{model}/invocations"),
    *(f"/v2/models/{{model}}/versions/{{version}}{end}" for end in ("", "/ready", "/infer")),
    *(f"/v2/models/{{model}}{end}" for end in ("", "/ready", "/infer")),
}


@pytest.fixture(scope="module")
def call(guarded):
    with httpx.Client(base_url=guarded.url, trust_env=False, timeout=60) as client:

        def call(method, template, key=None, **options):
            headers = {"Authorization": f"Bearer {key}"} if key else {}
            path = re.sub(r"{\w+}", "a", template)
            return client.request(method, path, headers=headers, **options)

        yield call


def test_every_route_is_found_with_its_own_policy():
    assert {path for _, path in ROUTES} > OPEN | SCORING
    policies = Api().policies
    for method, path in ROUTES:
        assert (
            policies.find(
                method, re.sub(r"{\w+}", "a", path.replace("{id:any_path}", "a/b"))
            ).policy.path
            == path
        )


def test_a_route_is_as_strict_as_can_be_until_it_or_its_router_says_otherwise():
    router = APIRouter(dependencies=policy(log_level="debug", body=Body.TABLE))
    router.get("/a/open", dependencies=policy(key=Key.NONE, body=Body.UPLOAD))(lambda: None)
    router.delete("/a/{name}")(lambda name: None)
    outer = APIRouter()
    outer.include_router(router)
    outer.put("/a/open")(lambda: None)
    find = Policies(outer.routes).find
    assert find("GET", "/a/open").policy == Policy("/a/open", Key.NONE, Body.UPLOAD, "debug")
    # Other methods on the same path are other routes.
    assert find("DELETE", "/a/open").policy == Policy("/a/{name}", Key.FULL, Body.TABLE, "debug")
    assert find("PUT", "/a/open").policy == Policy("/a/open", Key.FULL, Body.OPTIONS, "info")


@pytest.mark.parametrize(("method", "path"), [*ROUTES, ("GET", "/a/route/added/later")])
def test_every_route_takes_only_the_keys_that_it_should(call, method, path):
    keys = (None, FULL[:-1], PREDICT, FULL, SPARE)
    statuses = [call(method, path, key).status_code for key in keys]
    refusals = [status if status in (401, 403) else None for status in statuses]
    if (method, path) == ("POST", "/ui/sign-in"):
        assert statuses == [401] * 5  # It takes its key from a form.
    elif path in OPEN:
        assert refusals == [None] * 5
    elif path.startswith("/ui"):
        assert statuses[:2] == [303, 303]
        assert call(method, path).headers["location"].startswith("/ui/sign-in")
        assert refusals[2:] == [403, None, None]
    else:
        assert refusals == [401, 401, None if path in SCORING else 403, None, None]


@pytest.mark.parametrize(
    "path",
    ["/docs/%2E%2E/models", "/health/live%2F..%2F..%2Fmodels", "/health/live%0A", "/models/"],
)
def test_a_path_that_resembles_an_open_one_is_guarded(call, path):
    reply = call("GET", path)
    assert problem(reply, 401)["code"] == "missing_key"
    assert reply.headers["www-authenticate"] == "Bearer"


def test_a_predict_key_scores_and_does_nothing_else(guarded, call):
    model_id = imported(guarded)
    request = {"model_id": model_id, "rows": [[1]]}
    assert body(call("POST", "/predict", PREDICT, json=request))["predictions"] == [15]
    assert problem(call("POST", "/predict", "wrong", json=request), 401)["code"] == "invalid_key"
    refusal = problem(call("DELETE", f"/models/{model_id}", PREDICT), 403)
    assert refusal["code"] == "predict_only_key"


def test_a_metrics_key_reads_the_metrics_and_does_nothing_else(call):
    assert "linserve_database_up 1" in call("GET", "/metrics", METRICS).text
    for method, path in ROUTES:
        if path not in {*OPEN, "/metrics"}:
            assert call(method, path, METRICS).status_code == 403, path
    assert problem(call("GET", "/models", METRICS), 403)["code"] == "metrics_only_key"
    assert "set-cookie" not in call("POST", "/ui/sign-in", data={"key": METRICS}).headers


def test_every_way_of_scoring_logs_its_model_and_rows(guarded, call):
    model_id = imported(guarded)
    path, rows = f"/models/{model_id}", [[1], [2]]
    tensor = {"name": "x", "datatype": "FP64", "shape": [2, 1], "data": rows}
    replies = [
        guarded.client.post(f"{path}/predict", json={"rows": rows}),
        # The model is now in the cache, so the single-row scorer answers this one.
        guarded.client.post("/predict", json={"model_id": model_id, "rows": rows}),
        guarded.client.post(f"{path}/predict?explain=true", json={"rows": rows}),
        guarded.client.post(f"{path}/invocations", json={"instances": rows}),
        guarded.client.post(f"/v2{path}/infer", json={"inputs": [tensor]}),
        # A helper process answers CSV.
        guarded.client.post(
            f"{path}/predict", content="rooms\n1\n2\n", headers={"content-type": "text/csv"}
        ),
    ]
    wait_until(lambda: replies[-1].headers["x-request-id"] in guarded.process.output)
    lines = {
        entry.get("request_id"): entry
        for entry in map(json.loads, guarded.process.output.splitlines())
    }
    for reply in replies:
        line = lines[reply.headers["x-request-id"]]
        assert (line["level"], line["model_id"], line["rows"]) == ("debug", model_id, 2)


def test_keys_are_never_logged_or_echoed(guarded, call):
    call("GET", f"/models/{METRICS}", FULL)
    replies = [call("GET", f"/models?key={key}", key) for key in (FULL, PREDICT, "mistyped-key")]
    wait_until(lambda: replies[-1].headers["x-request-id"] in guarded.process.output)
    told = guarded.process.output + "".join(reply.text for reply in replies)
    assert not re.search(f"{FULL}|{PREDICT}|{METRICS}|mistyped-key", told)


def test_with_keys_any_host_and_origin_may_call(guarded):
    headers = {"Host": "models.example.com", "Origin": "https://app.example.com"}
    body(guarded.client.post("/models", json=TRAINING, headers=headers), 202)


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
    ids=str,
)
def test_without_keys_another_site_cannot_train_or_delete(server, model, headers):
    for reply in (
        server.client.post("/models", json=TRAINING, headers=headers),
        post_file(server, "/models/upload", data=FORM, headers=headers),
        server.client.delete(f"/models/{model['id']}", headers=headers),
    ):
        assert problem(reply, 403)["code"] == "cross_site_request"
    body(server.client.get(f"/models/{model['id']}", headers=headers))


def test_without_keys_the_servers_own_page_can_write(server):
    for headers in ({"Origin": server.url}, {"Sec-Fetch-Site": "same-origin"}):
        problem(server.client.delete("/models/a", headers=headers), 404)


@pytest.mark.parametrize(
    "host", ["localhost:80", "api:8000", "10.1.2.3", "[::1]:8000", "api.prod.svc.cluster.local"]
)
def test_without_keys_private_names_and_addresses_are_served(server, host):
    body(server.client.get("/models", headers={"Host": host}))


@pytest.mark.parametrize("host", ["other.example", "localhost.example:80", "127.0.0.1.example."])
def test_without_keys_a_public_name_is_refused(server, host):
    headers = {"Host": host, "Origin": f"http://{host}", "Sec-Fetch-Site": "same-origin"}
    body(server.client.get("/health/ready", headers=headers))
    for method in ("GET", "POST"):
        reply = server.client.request(method, "/models", headers=headers)
        assert problem(reply, 403)["code"] == "host_not_allowed"


@pytest.mark.parametrize("idle_server", ["sqlite"], indirect=True)
def test_a_public_name_can_be_allowed(idle_server):
    body(idle_server.client.get("/models", headers={"Host": "models.example.com:443"}))
    problem(idle_server.client.get("/models", headers={"Host": "other.example.com"}), 403)


@pytest.mark.parametrize(
    ("method", "path"), [(m, p) for m, p in ROUTES if "health" in p or p not in OPEN]
)
def test_a_slash_at_the_end_changes_no_refusal_and_no_route(call, method, path):
    for key in (None, PREDICT, FULL):
        plain, slashed = call(method, path, key), call(method, f"{path}/", key)
        assert slashed.status_code == plain.status_code
        assert slashed.headers.get("content-type") == plain.headers.get("content-type")
