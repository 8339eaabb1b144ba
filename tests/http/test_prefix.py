"""The API under a path prefix, behind a real proxy."""

import re

import pytest
from pydantic import ValidationError

from app.http.application import Api
from app.http.examples import SCORING_ROWS, TRAINING
from app.http.policy import UNMATCHED, Key
from app.settings import Settings
from tests.http.helpers import post_file
from tests.http.proxy import PREFIX, behind_nginx
from tests.support.server import Server, body


@pytest.fixture(scope="module")
def prefixed(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("prefixed"), root_path=PREFIX) as server:
        yield server


@pytest.mark.slow
@pytest.mark.parametrize("strips_prefix", [True, False])
def test_every_link_leads_back_through_the_proxy(prefixed, tmp_path, strips_prefix):
    with behind_nginx(prefixed, tmp_path, strips_prefix=strips_prefix) as proxy:

        def follow(reply, link):
            return proxy.client.get(reply.url.join(link)).raise_for_status()

        for made in (proxy.client.post("/models", json=TRAINING), post_file(proxy, "/datasets")):
            assert made.headers["location"].startswith(PREFIX)
            assert follow(made, made.headers["location"]).json()["id"] == made.json()["id"]
        assert proxy.predict(proxy.train(**TRAINING), SCORING_ROWS)["predictions"] == ["yes", "no"]

        page = proxy.client.get("/", follow_redirects=True)
        assert page.url.path == f"{PREFIX}/docs"
        links = re.findall(r'(?:src|href)="([^"]+)"', page.text)
        document = proxy.client.get("/openapi.json")
        assert body(document)["servers"] == [{"url": PREFIX}]
        described = set(re.findall(r"\]\((/[^)]+)\)", document.text))
        assert links
        assert described
        for link in (*links, *described):
            follow(page, link)


@pytest.mark.parametrize(("given", "read"), [("ml/a/", "/ml/a"), ("/ml", "/ml"), ("/", "")])
def test_a_prefix_may_have_a_slash_at_either_end(given, read):
    assert Settings(root_path=given).root_path == read


@pytest.mark.parametrize("given", ["https://example.com/ml", "/a b", '/a"', "/../a", "/é"])
def test_a_prefix_is_a_plain_path(given):
    with pytest.raises(ValidationError, match="give a path such as"):
        Settings(root_path=given)


def test_a_route_has_one_policy_with_or_without_the_prefix():
    find, plain = Api("/ml").policies.find, Api().policies.find
    for path in ("/", "/models/a/predict/", "/datasets", "/health/live"):
        assert find("GET", f"/ml{path}") == find("GET", path) == plain("GET", path)
    for path in ("/mlhealth/live", "/ml/ml/health/live"):
        policy = find("GET", path).policy
        assert (policy.path, policy.key) == (UNMATCHED, Key.FULL)
