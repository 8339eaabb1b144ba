"""Signing in, what the cookie opens, and who gets errors as pages."""

from contextlib import closing
from urllib.parse import parse_qs, urlsplit

import pytest

from app.db.database import Database
from app.db.migration import migrate
from app.http.access import COOKIE, LIFETIME_SECONDS, Sessions
from app.http.application import Api
from app.settings import Settings
from tests.console.helpers import AS_BROWSER, FULL, PREDICT, SPARE, Page, visitor
from tests.http.helpers import imported
from tests.support.server import body, problem

POLICIES = Api().policies
FROM_ELSEWHERE = [
    {"Sec-Fetch-Site": "cross-site"},
    {"Sec-Fetch-Site": "same-site"},
    {"Origin": "http://127.0.0.1:1"},
    {"Origin": "null"},
]


@pytest.fixture
def stranger(guarded):
    with visitor(guarded, follow_redirects=False) as client:
        yield client


@pytest.fixture
def member(stranger):
    assert stranger.post("/ui/sign-in", data={"key": FULL}).status_code == 303
    return stranger


def test_signing_in_returns_to_the_page_that_was_asked_for(guarded, stranger):
    wanted = f"/models/{imported(guarded)}/export?format=sql"
    location = stranger.get(wanted).headers["location"]
    assert parse_qs(urlsplit(location).query) == {"next": [wanted]}
    (field,) = Page(stranger.get(location)).find("input", name="next")
    form = {"key": f" {SPARE}\n", "next": field["value"]}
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


def test_a_session_holds_on_each_replica_with_its_key_until_it_ends(
    database_url, tmp_path, monkeypatch
):
    settings = Settings(database_url=database_url, data_dir=tmp_path)
    migrate(settings)
    with closing(Database(settings)) as database:
        here, there, without_the_key = (
            Sessions(Settings(api_keys=keys), database) for keys in (FULL, f"{SPARE},{FULL}", SPARE)
        )
        cookie, other = (f"{COOKIE}={here.begin(FULL)}".encode() for _ in range(2))
        assert there.is_signed_in(f"a=1; {COOKIE}={'0' * 64}; ".encode() + cookie + b"; b=2")
        assert not without_the_key.is_signed_in(cookie)
        there.end(cookie)
        assert (here.is_signed_in(cookie), here.is_signed_in(other)) == (False, True)
        monkeypatch.setattr("app.http.access.LIFETIME_SECONDS", -1)
        assert not here.is_signed_in(f"{COOKIE}={here.begin(FULL)}".encode())


def test_a_form_sent_after_its_session_ended_is_returned_to(guarded, stranger):
    form = "/ui/datasets/d?target=t&name=Mine"
    reply = stranger.post("/ui/datasets/d", headers={"Referer": guarded.url + form})
    assert parse_qs(urlsplit(reply.headers["location"]).query) == {"next": [form]}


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
    copy = {"Cookie": f"{COOKIE}={member.cookies[COOKIE]}"}
    assert member.post("/ui/sign-out").headers["location"] == "/ui/sign-in"
    assert not member.cookies
    assert member.get("/ui", headers=copy).headers["location"] == "/ui/sign-in"


@pytest.mark.parametrize("headers", FROM_ELSEWHERE, ids=str)
def test_another_site_or_port_cannot_post_a_form(guarded, member, server, headers):
    with visitor(server) as without_keys:
        for api, client in ((guarded, member), (server, without_keys)):
            path = f"/models/{imported(api)}"
            for action in (f"/ui{path}/labels", "/ui/sign-in", "/ui/sign-out"):
                reply = client.post(action, data={"key": FULL, "name": "Theirs"}, headers=headers)
                assert "another site" in Page(reply, 403).alert
            assert body(api.client.get(path))["name"] != "Theirs"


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
    refusal = problem(server.client.get(path), status)
    assert page.find("div", **{"data-code": refusal["code"]})
    assert ("<b>" in page.alert) == ("<b>" in path)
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
