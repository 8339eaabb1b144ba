"""Runs the backup and restore commands of docs/how-to/back-up.md, as they are printed there."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.jobs import harness
from tests.support.postgres import find_programs
from tests.support.processes import ROOT
from tests.support.server import body

ROWS = [[0.1, 0.2, 0.3]]


def run_documented(title, folder, data_dir, database_url):
    page = (ROOT / "docs" / "how-to" / "back-up.md").read_text()
    [script] = re.findall(rf"```sh\n# {title}\b(.*?)```", page, re.DOTALL)
    programs = filter(None, [Path(sys.executable).parent, find_programs(), os.environ["PATH"]])
    env = {"PATH": os.pathsep.join(map(str, programs)), "LINSERVE_DATA_DIR": str(data_dir)}
    env["LINSERVE_DATABASE_URL"] = database_url or ""
    subprocess.run(["sh", "-ec", f"#{script}"], cwd=folder, env=env, check=True)


def test_a_live_backup_restores_models_aliases_and_jobs(
    start_server, database_url, tmp_path, request
):
    kind, old_url, new_url = "SQLite", None, None
    if database_url.startswith("postgresql"):
        new_url = request.getfixturevalue("shared_postgres").new_database()
        kind, old_url = "PostgreSQL", database_url
    old = start_server(database_url=old_url, lease_seconds=2)
    model = old.train(**harness.request())
    body(old.client.put("/aliases/live", json={"model_id": model["id"]}))
    answer = old.probability("live", ROWS)
    harness.started(old.process, model["id"]).suspend()
    running = harness.submit(old, harness.request())
    harness.started(old.process, running)

    run_documented(f"Back up {kind}", tmp_path, old.data_dir, old_url)
    old.close()
    run_documented(f"Restore {kind}", tmp_path, tmp_path / "new", new_url)

    new = start_server(database_url=new_url, data_dir=tmp_path / "new")
    assert new.probability("live", ROWS) == answer
    assert new.wait(running)["parameters"] == model["parameters"]
    assert harness.events(new.process, "store_not_swept") == []
