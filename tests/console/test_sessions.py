"""Signing in, what the cookie opens, and who gets errors as pages."""

import time
from urllib.parse import parse_qs, urlsplit

import pytest

from app.errors import Refusal
from app.http.access import COOKIE, LIFETIME_SECONDS, Access
from app.http.application import Api
from app.settings import Settings
from tests.console.helpers import AS_BROWSER, Page, visitor
from tests.http.helpers import imported
from tests.support.server import Server, body, problem

FULL, SPARE, PREDICT = "full-key-4f1c", "spare-key-90ab", "predict-key-77de"
POLICIES = Api().policies
FROM_ELSEWHERE = [
    {"Sec-Fetch-Site": "cross-site"},
    {"Sec-Fetch-Site": "same-site"},
    {"Origin": "http://127.0.0.1:1"},
    {"Origin": "null"},
]


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    keys = {"api_keys": f"{FULL},{SPARE}", "predict_keys": PREDICT}
    with Server(tmp_path_factory.mktemp("console"), flags=["--trainers", 0], **keys) as server:
        yield server


@pytest.fixture
def stranger(guarded):
    with visitor(guarded, follow_redirects=False) as client:
        yield client


@pytest.fixture
def member(stranger):
    assert stranger.post("/ui/sign-in", data={"key": FULL}).status_code == 303
    return stranger


def opens_console(keys, cookies):
    """Whether another process, with these keys, accepts the cookies."""
    access = Access(Settings(api_keys=keys, predict_keys=PREDICT))
    try:
        access.check("GET", POLICIES.find("GET", "/ui").policy, {b"cookie": cookies.encode()})
    except Refusal:
        return False
    return True


def test_signing_in_returns_to_the_page_that_was_asked_for(guarded, stranger):
    wanted = f"/models/{imported(guarded)}/export?format=sql"
    location = stranger.get(wanted).headers["location"]
    assert parse_qs(urlsplit(location).query) == {"next": [wanted]}
    (field,) = Page(stranger.get(location)).find("input", name="next")
    form = {"key": f" {SPARE}\n", "next": field.attributes["value"]}
    assert stranger.post("/ui/sign-in", data=form).headers["location"] == wanted
    assert "SELECT" in stranger.get(wanted).text


@pytest.mark.parametrize(
    "wanted",
    [
        *("https://other.example/ui", "//other.example/ui", "/\\other.example", "javascript:x"),
        *("/ui/models/..\\..\\other.example", "/ui/models/..", "/ui/sign-out", "/models"),
    ],
)
def test_signing_in_leads_only_to_our_own_pages(stranger, wanted):
    reply = stranger.post("/ui/sign-in", data={"key": FULL, "next": wanted})
    assert reply.headers["location"] == "/ui"


@pytest.mark.parametrize(("key", "status"), [(FULL[:-1], 401), ("", 401), (PREDICT, 403)])
def test_only_a_full_key_signs_in(stranger, key, status):
    reply = stranger.post("/ui/sign-in", data={"key": key})
    assert Page(reply, status).find("div", role="alert")
    assert not reply.cookies
    assert FULL[:-1] not in reply.text


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_the_cookie_is_guarded_and_holds_no_key(guarded, stranger, scheme):
    origin = {"Origin": guarded.url.replace("http", scheme)}
    cookie = stranger.post("/ui/sign-in", data={"key": FULL}, headers=origin).headers["set-cookie"]
    attributes = set(cookie.split("; "))
    assert {"HttpOnly", "SameSite=lax", "Path=/", f"Max-Age={LIFETIME_SECONDS}"} <= attributes
    assert ("Secure" in attributes) == (scheme == "https")
    assert FULL not in cookie


def test_a_session_holds_wherever_its_key_does_until_it_expires(member, monkeypatch):
    value = member.cookies[COOKIE]
    cookie = f"{COOKIE}={value}"
    assert opens_console(FULL, cookie)
    assert opens_console(f"{SPARE},{FULL}", f"a=1; {COOKIE}=1.{'0' * 64}; {cookie}; b=2")
    assert not opens_console(SPARE, cookie)
    assert not opens_console(FULL, f"{COOKIE}=9{value}")
    later = time.time() + LIFETIME_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: later)
    assert not opens_console(FULL, cookie)


def test_the_cookie_opens_pages_and_downloads_and_no_other_route(guarded, member):
    path = f"/models/{imported(guarded)}"
    assert Page(member.get(f"{path}/report")).find("a", href=f"/ui{path}")
    assert "<a " not in guarded.client.get(f"{path}/report").text
    assert member.get(f"{path}/export").headers["vary"] == "Cookie"
    opened = {p.path for p in POLICIES if p.takes_session and not p.is_console}
    assert opened == {"/models/{model}/report", "/models/{model}/export", "/scorings/{id}/result"}
    for method in ("GET", "DELETE"):
        problem(member.request(method, path, headers={"Accept": "*/*"}), 401)


def test_signing_out_ends_the_session(member):
    Page(member.get("/ui"))
    Page(member.get("/ui/mistyped"), 404)
    assert member.post("/ui/sign-out").headers["location"] == "/ui/sign-in"
    assert member.get("/ui").headers["location"] == "/ui/sign-in"


@pytest.mark.parametrize("headers", FROM_ELSEWHERE, ids=str)
def test_another_site_or_port_cannot_post_a_form(guarded, member, server, headers):
    with visitor(server) as without_keys:
        for api, client in ((guarded, member), (server, without_keys)):
            path = f"/models/{imported(api)}"
            for action in (f"/ui{path}/delete", "/ui/sign-in", "/ui/sign-out"):
                reply = client.post(action, data={"key": FULL}, headers=headers)
                assert "cross_site_request" in Page(reply, 403).text
            body(api.client.get(path))


def test_without_keys_there_is_no_signing_in(server):
    with visitor(server) as client:
        page = Page(client.get("/ui/sign-in"))
    assert page.path == "/ui"
    assert not page.find("form", action="/ui/sign-out")


@pytest.mark.parametrize(
    ("path", "status"),
    [("/ui/models/<b>", 404), ("/models/<b>/report", 404), ("/<b>", 404), ("/predict", 405)],
)
def test_a_browser_gets_an_error_as_a_page(server, path, status):
    reply = server.client.get(path, headers=AS_BROWSER)
    page = Page(reply, status)
    assert problem(server.client.get(path), status)["detail"] in page.text
    assert not page.find("b")
    assert "default-src 'none'" in reply.headers["content-security-policy"]


@pytest.mark.parametrize(
    "headers",
    [
        {"Accept": "text/html, image/gif, image/jpeg, *; q=.2, */*; q=.2"},
        {"Accept": "text/html, application/json"},
        {"Accept": "text/html", "Sec-Fetch-Mode": "cors"},
    ],
    ids=["Java", "either", "Swagger UI"],
)
def test_a_program_that_accepts_pages_still_gets_json(stranger, headers):
    problem(stranger.get("/models/a/report", headers=headers), 401)
