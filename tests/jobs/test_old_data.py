"""The data folders that released versions wrote still open, and give the same answers."""

import json
import shutil

import pytest

from tests.support.processes import ROOT
from tests.support.server import body

RECORDINGS = sorted((ROOT / "tests" / "fixtures").glob("*/recorded.json"))


def approximately(value):
    """The last digits depend on the processor."""
    if isinstance(value, dict):
        return {key: approximately(item) for key, item in value.items()}
    if isinstance(value, list):
        return [approximately(item) for item in value]
    return pytest.approx(value, rel=1e-9) if isinstance(value, float) else value


def test_there_is_a_recording():
    assert RECORDINGS


@pytest.mark.parametrize("recording", RECORDINGS, ids=lambda path: path.parent.name)
def test_a_recorded_data_folder(recording, start_server, tmp_path):
    recorded = json.loads(recording.read_text())
    server = start_server(data_dir=shutil.copytree(recording.with_name("data"), tmp_path / "data"))

    for score in recorded["scores"]:
        reply, expected = (
            body(server.client.post(score["route"], json=score["request"])),
            score["reply"],
        )
        # A warning's wording may change, but not its code.
        for answer in (reply, expected):
            answer["warnings"] = [warning["code"] for warning in answer["warnings"]]
        assert reply == approximately(expected)
    queued = recorded["queued"]
    assert server.wait(queued["id"])["parameters"] == approximately(queued["parameters"])
