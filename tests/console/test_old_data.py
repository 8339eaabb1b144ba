"""The console on the data that release 1.0.0 stored, in PostgreSQL."""

import shutil

import pytest

from tests.console.helpers import Page, visitor
from tests.jobs.test_old_data import RECORDINGS, serve

pytestmark = pytest.mark.slow


def test_every_link_leads_to_a_page_and_every_model_answers(tmp_path, request):
    data = shutil.copytree(RECORDINGS[0].with_name("data"), tmp_path / "data")
    with serve(data, "postgresql", request) as server, visitor(server) as client:
        waiting, seen, answers = {"/ui"}, set(), 0
        while waiting:
            path = waiting.pop()
            seen.add(path)
            page = Page(client.get(path))
            links = {link.attributes["href"].partition("#")[0] for link in page.find("a")}
            waiting |= {link for link in links - seen if link.startswith("/ui")}
            if page.find("h2", id="try"):
                answers += len(Page(client.post(path)).find("p", class_="prediction"))
        assert answers >= 3
        assert any(path.startswith("/ui/aliases/") for path in seen)
        assert any(path.startswith("/ui/datasets/") for path in seen)
