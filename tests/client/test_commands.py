"""The commands that call a server, as real processes."""

import csv
import os
import pty
import re
import signal
import subprocess
from contextlib import suppress

import pyarrow.csv
import pyarrow.parquet
import pytest

from tests.exports.data import CHURN, NEW_CUSTOMERS
from tests.support.processes import environment, free_port, installed, wait_until
from tests.support.server import Server, body

TRAIN = ["train", CHURN, "--target", "churn", "--algorithm", "logistic"]
CLEAR_SCREEN = "\x1b[2J"


def command(*arguments):
    return [installed("linserve"), *map(str, arguments)]


def run(*arguments, **settings):
    env = environment(**settings)
    return subprocess.run(command(*arguments), env=env, capture_output=True, text=True, timeout=120)


def run_in_terminal(*arguments, **settings):
    """Everything that a terminal would receive."""
    ours, theirs = pty.openpty()
    env = environment(**settings) | {"TERM": "xterm"}
    with subprocess.Popen(command(*arguments), env=env, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        received = b""
        with suppress(OSError):
            while piece := os.read(ours, 1 << 16):
                received += piece
    os.close(ours)
    assert process.returncode == 0, received
    return received.decode()


def model_id(output):
    return re.search(r"Model (\S+) is ready", output)[1]


def assert_one_line_error(result, words):
    assert (result.returncode, result.stdout) == (1, "")
    [line] = result.stderr.splitlines()
    assert line.startswith("Error: ")
    assert words in line


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """It has a key, and no trainer: a job stays queued."""
    folder = tmp_path_factory.mktemp("guarded")
    with Server(folder, api_keys="secret", flags=["--trainers", "0"]) as server:
        yield server


def test_train_summarises_the_model(server):
    result = run(*TRAIN, "--spec", '{"name": "by command", "seed": 3}', "--url", server.url)
    assert (result.returncode, result.stderr) == (0, "")
    model = server.wait(model_id(result.stdout))
    assert model["name"] == "by command"
    test = model["metrics"]["test"]
    assert re.search(
        rf"Accuracy +{test['accuracy']:.1%} +{test['baseline']['accuracy']:.1%}", result.stdout
    )
    slope = model["parameters"][0]["coefficients"]["support_calls"]
    assert re.search(rf"support_calls +{slope:.4g}", result.stdout)
    assert f"{server.url}/models/{model['id']}/report" in result.stdout


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_predict_prints_the_servers_answers(server, churn, tmp_path, suffix):
    table, file = pyarrow.csv.read_csv(NEW_CUSTOMERS), tmp_path / f"new{suffix}"
    (pyarrow.csv.write_csv if suffix == ".csv" else pyarrow.parquet.write_table)(table, file)
    options = ["--probability", "--keep", "plan", "--options", '{"threshold": 0.9}']
    result = run("predict", churn, file, *options, url=server.url)
    printed = list(csv.DictReader(result.stdout.splitlines()))
    expected = server.probability(churn, table.to_pylist(), threshold=0.9)
    assert [row["plan"] for row in printed] == table["plan"].to_pylist()
    assert [row["prediction"] for row in printed] == expected["predictions"]
    found = [[float(row["probability_no"]), float(row["probability_yes"])] for row in printed]
    assert found == [pytest.approx(row) for row in expected["probabilities"]]


def test_predict_warns_apart_from_its_output(server, churn, tmp_path):
    file = tmp_path / "new.csv"
    file.write_text("plan;months;support_calls\nplatinum;3;1\n")
    result = run("predict", churn, file, url=server.url)
    assert (result.returncode, len(result.stdout.splitlines())) == (0, 2)
    assert result.stderr.startswith("Warning (unseen_category)")


def test_a_terminal_gets_a_progress_bar_and_no_escape_from_the_data(server, tmp_path):
    name, label = f"size[red]{CLEAR_SCREEN}", f"big{CLEAR_SCREEN}\x07\x9b"
    file = tmp_path / "odd.csv"
    lines = [f"{n},{label if n + n % 7 > 20 else 'Small'}\n" for n in range(40)]
    file.write_text(f"{name},y\n" + "".join(lines))
    trained = run_in_terminal("train", file, "--target=y", "--algorithm=lda", url=server.url)
    scored = run_in_terminal("predict", model_id(trained), file, "--keep", name, url=server.url)
    assert "uploading" in trained
    assert "━" in trained
    for shown in (trained, scored):
        assert r"size[red]\x1b[2J" in shown
        assert not re.search(r"\x1b\[2J|\x07|\x9b", shown)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["train", CHURN, "--target", "chrun", "--algorithm", "logistic"], "chrun"),
        (
            ["train", "absent.csv", "--target", "y", "--algorithm", "linear"],
            "Cannot read absent.csv",
        ),
        ([*TRAIN, "--spec", '{"options": {"l2": NaN}}'], "spec"),
        ([*TRAIN, "--url", "127.0.0.1:1"], "must begin with http://"),
        (["predict", "nobody", NEW_CUSTOMERS], "No model has the ID or alias 'nobody'"),
    ],
)
def test_a_problem_is_one_line(server, arguments, words):
    assert_one_line_error(run(*arguments, url=server.url), words)


def test_an_unreachable_server_is_one_line():
    url = f"http://127.0.0.1:{free_port()}"
    assert_one_line_error(run(*TRAIN, "--url", url), f"No answer from {url}")


@pytest.mark.slow
def test_a_missing_key_is_one_line(guarded):
    assert_one_line_error(run(*TRAIN, url=guarded.url), "LINSERVE_KEY")


@pytest.mark.slow
def test_interrupting_train_cancels_the_job(guarded):
    env = environment(url=guarded.url, key="secret")
    with subprocess.Popen(command(*TRAIN), env=env, stderr=subprocess.PIPE, text=True) as process:
        # The log shows that the command has the job's ID, and is waiting for it.
        wait_until(lambda: re.search(r"GET.*/models/\S", guarded.process.output))
        process.send_signal(signal.SIGINT)
        assert "Cancelled model" in process.stderr.read()
    assert process.returncode == 130
    assert [model["status"] for model in body(guarded.client.get("/models"))["items"]] == [
        "cancelled"
    ]


def test_auto_is_sent_beside_the_rest_of_the_spec(server):
    result = run(*TRAIN, "--auto", "--spec", '{"seed": 3}', url=server.url)
    spec = server.wait(model_id(result.stdout))["spec"]
    assert (spec["transform"]["auto"], spec["seed"]) == (True, 3)


def test_models_and_datasets_are_listed(server, client, churn):
    name, export = f"listed{CLEAR_SCREEN}", client.export(churn)
    ids = [client.import_model(export, name).id for _ in range(3)]
    result = run("models", "--name", name, "--limit", 2, url=server.url)
    _, *rows = map(str.split, result.stdout.splitlines())
    assert [(row[0], row[1], row[-1]) for row in rows] == [
        (model, "ready", r"listed\x1b[2J") for model in (ids[2], ids[1])
    ]
    assert "--limit" in result.stderr

    dataset = client.create_dataset(CHURN)
    newest = run("datasets", url=server.url).stdout.splitlines()[1]
    assert newest.split()[:2] == [dataset.id, "300"]


def test_an_alias_is_set_listed_rolled_back_and_deleted(server, client, churn):
    other = client.import_model(client.export(churn)).id
    client.set_alias("by-command", churn)
    assert other in run("alias", "set", "by-command", other, url=server.url).stdout
    assert re.search(f"by-command +{other} +{churn}", run("aliases", url=server.url).stdout)
    assert churn in run("alias", "rollback", "by-command", url=server.url).stdout
    assert run("alias", "delete", "by-command", url=server.url).returncode == 0
    assert "by-command" not in [alias.name for alias in client.aliases()]


def test_compare_and_drift_say_what_the_server_found(server, client, churn, tmp_path):
    worse = client.fit(CHURN, "churn", "logistic", features=["plan"])
    compared = run("compare", worse.id, churn, CHURN, url=server.url).stdout
    assert client.compare(worse, churn, CHURN).summary in compared
    assert "95% interval" in compared

    table = pyarrow.csv.read_csv(CHURN)
    in_days = table.set_column(1, "months", [[30 * each for each in table["months"].to_pylist()]])
    pyarrow.csv.write_csv(in_days, file := tmp_path / "days.csv")
    drifted = run("drift", churn, file, url=server.url).stdout
    assert re.search(r"months +yes", drifted)
    assert re.search(r"plan +no", drifted)
    assert client.monitor(worse).summary in run("drift", worse.id, url=server.url).stdout


def test_train_needs_only_a_target_and_asks_about_grades(server, client, tmp_path):
    file = tmp_path / "grades.csv"
    file.write_text("x,grade\n" + "".join(f"{x},{x // 20}\n" for x in range(100)))
    assert_one_line_error(run("train", file, "--target=grade", url=server.url), "--target-kind")
    flags = ["--target=grade", "--target-kind=number", "--random-split"]
    output = run("train", file, *flags, url=server.url).stdout
    model = client.model(model_id(output))
    assert (model.algorithm, model.spec["validation"]["random"]) == ("linear", True)
    assert "tested on rows drawn at random" in output
    assert re.search(r"x \(curve\) +\d+\.?\d*%", output)

    scored = run("predict", model.id, file, "--quantile=0.1", "--quantile=0.9", url=server.url)
    first = next(csv.DictReader(scored.stdout.splitlines()))
    (row,) = client.score(model, [{"x": 0}], quantiles=[0.1, 0.9])
    assert {name: float(cell) for name, cell in first.items()} == pytest.approx(row)
    assert list(row) == ["prediction", "quantile_0.1", "quantile_0.9"]

    parts = [client.create_dataset(file), client.create_dataset([{"x": 7, "grade": 0}])]
    flags = [f"--like={model.id}", *(f"--dataset={each.id}" for each in parts)]
    again = run("train", *flags, url=server.url).stdout
    assert "from 101 rows" in again
    assert f"trained like model {model.id}" in again
    assert client.fit(parts, like=model).dataset_ids == [each.id for each in parts]


def test_evaluate_gives_a_row_for_each_segment(server, client, churn):
    output = run("evaluate", churn, CHURN, "--by=plan", url=server.url).stdout
    for each in client.evaluate(churn, CHURN, by="plan").segments:
        assert re.search(rf"{each.level} +{each.metrics.rows} +{each.metrics.accuracy:.1%}", output)


def test_an_alias_logs_learns_its_outcomes_and_tries_a_challenger(server, client, tmp_path):
    first, second = (client.fit(CHURN, "churn", name) for name in ("logistic", "lda"))
    client.set_alias("looped", first)

    def alias(action, *arguments):
        result = run("alias", action, "looped", *arguments, url=server.url)
        assert result.returncode == 0, result.stderr
        return result.stdout

    shown = alias("update", "--log=id", "--days=7", f"--challenger={second.id}", "--strict")
    assert f"{second.id}, in shadow" in shown
    shown = alias("update", "--share=0.25", "--no-strict")
    assert re.search(r"by id, for 7 days\n.*answering 25% of IDs\nStrict +no", shown)

    rows = [{"id": n, "plan": "pro", "months": n + 1, "support_calls": n % 4} for n in range(30)]
    client.predict("looped", rows)
    file = tmp_path / "outcomes.csv"
    file.write_text("id,churn\n" + "".join(f"{n},{'no' if n % 3 else 'yes'}\n" for n in range(31)))
    assert alias("outcomes", file) == "30 matched a logged answer, 1 did not.\n"
    assert re.search(r"In all +30 .*\n  pro +30 ", alias("performance", "--by=plan"), re.DOTALL)
    assert client.dataset(alias("dataset").strip()).rows == 30
    assert_one_line_error(run("alias", "delete", "looped", url=server.url), "--force")
    alias("delete", "--force")
