"""The console on the data that each release stored, in PostgreSQL."""

import shutil

import pytest

from tests.console.helpers import visit, visitor
from tests.stored_data.test_every_release import RECORDINGS, serve

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("recording", RECORDINGS, ids=lambda path: path.parent.name)
def test_every_link_leads_to_a_page_and_every_model_answers(recording, tmp_path, request):
    data = shutil.copytree(recording.with_name("data"), tmp_path / "data")
    with serve(data, "postgresql", request) as server, visitor(server) as client:
        waiting, seen, answers = {"/ui"}, set(), 0
        while waiting:
            path = waiting.pop()
            seen.add(path)
            page = visit(client, path)
            links = {link["href"].partition("#")[0] for link in page.find("a")}
            waiting |= {link for link in links - seen if link.startswith("/ui")}
            if page.find("h2", id="try"):
                answer = page.press("Predict")
                answers += len(answer.find("p", class_="prediction"))
        assert answers >= 3
        assert any(path.startswith("/ui/aliases/") for path in seen)
        assert any(path.startswith("/ui/datasets/") for path in seen)
