"""Files that are too large for one request, and the results of scoring jobs."""

import signal
import subprocess

import httpx
import pandas as pd
import polars as pl
import pytest

import linserve.calls
from app.tables.options import ReadOptions
from linserve import Client, ClientError, DataWarning
from tests.bulk.helpers import customers, stored_files
from tests.client.relay import relay
from tests.client.test_commands import assert_one_line_error, command, run
from tests.exports.data import CHURN
from tests.support.processes import environment, wait_until
from tests.support.server import body


@pytest.fixture
def every_file_is_large(monkeypatch):
    monkeypatch.setattr(linserve.calls, "SMALL_FILE_BYTES", 0)


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "new.csv"
    path.write_text("Customers\n" + customers(50) + "x,gold,3,1\n")
    return path


@pytest.mark.usefixtures("every_file_is_large")
def test_a_job_gives_a_requests_answers_and_leaves_nothing(server, client, churn, file, tmp_path):
    options = {"probability": True, "keep": ["id"], "skip_rows": 1, "threshold": 0.9}
    before, output = stored_files(server), tmp_path / "scored.csv"
    warnings = client.score_file(churn, file, output, **options)
    expected = client.predict_file(churn, file, **options)
    assert (output.read_bytes().decode(), warnings) == (expected.csv, expected.warnings)

    with pytest.raises(ClientError, match="row 51"):
        client.score_file(churn, file, output, strict=True, **options)
    assert output.read_bytes().decode() == expected.csv
    assert stored_files(server) <= before
    assert sorted(tmp_path.iterdir()) == [file, output]


def test_a_large_file_is_checked_as_a_small_one_is(server, client, churn, request):
    def check():
        evaluated = client.evaluate(churn, CHURN, threshold=0.9, delimiter=",")
        return evaluated.metrics.accuracy, client.drift(churn, CHURN).summary

    in_one_request, before = check(), stored_files(server)
    request.getfixturevalue("every_file_is_large")
    assert check() == in_one_request
    assert stored_files(server) <= before


def test_the_client_knows_every_read_option():
    options = dict.fromkeys(ReadOptions.model_fields)
    assert linserve.calls.split_read_options(options | {"keep": []})[0] == options


def test_a_result_comes_as_the_table_that_is_asked_for(client, churn):
    frame = pd.DataFrame({"plan": ["pro", "gold"], "months": [3, 4], "support_calls": [1, 2]})
    scoring = client.create_scoring(churn, client.create_dataset(frame), keep="months")
    with pytest.warns(DataWarning, match="unseen_category"):
        tables = client.scoring_table(scoring), client.score(churn, frame, keep="months")
    pd.testing.assert_frame_equal(*tables)
    with pytest.warns(DataWarning):
        assert isinstance(client.scoring_table(scoring, "polars"), pl.DataFrame)


def test_a_download_that_breaks_off_is_taken_up_again(server, client, churn, tmp_path):
    scoring = client.wait_for_scoring(client.create_scoring(churn, client.create_dataset(CHURN)))
    whole, cuts = server.client.get(f"/scorings/{scoring.id}/result").content, [1000, 500]

    def cut_short(reply):
        if not (reply.content == whole and cuts):
            return reply
        return httpx.Response(200, headers=reply.headers, content=whole[: cuts.pop(0)])

    with relay(server, cut_short) as url, Client(url) as flaky:
        flaky.download_scoring(scoring, tmp_path / "scored.csv")
    assert ((tmp_path / "scored.csv").read_bytes(), cuts) == (whole, [])


def test_predict_passes_the_servers_limits(server, client, churn, file, start_server):
    limited = start_server(max_request_rows=10, api_keys="all", predict_keys="few")
    model = body(limited.client.post("/models/import", content=client.export(churn)), 201)["id"]
    arguments = [file, "--probability", "--keep", "id", "--options", '{"skip_rows": 1}']
    expected = run("predict", churn, *arguments, url=server.url)
    found = run("predict", model, *arguments, url=limited.url, key="all")
    assert (found.returncode, found.stdout, found.stderr) == (0, expected.stdout, expected.stderr)
    assert stored_files(limited) == set()
    refused = run("predict", model, *arguments, url=limited.url, key="few")
    assert_one_line_error(refused, "Use a full key")


def test_a_stopped_predict_deletes_what_it_stored(client, churn, start_server):
    idle = start_server(max_request_rows=10, flags=["--trainers", "0"])
    model = body(idle.client.post("/models/import", content=client.export(churn)), 201)["id"]
    with subprocess.Popen(command("predict", model, CHURN), env=environment(url=idle.url)) as job:
        wait_until(lambda: body(idle.client.get("/scorings"))["total"])
        job.send_signal(signal.SIGTERM)
    assert (body(idle.client.get("/scorings"))["total"], stored_files(idle)) == (0, set())
