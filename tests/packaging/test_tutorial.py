"""The tutorial's commands, run as they are printed, give the output that it shows."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.needs import need
from tests.support.processes import ROOT, environment

END = "The step's exit code: "


def as_pattern(shown):
    """A `…` stands for any part of a line or, on a line of its own, for any lines."""
    lines = (
        r"(?:.*\n)+" if line == "…" else ".+".join(map(re.escape, line.split("…"))) + r"\n"
        for line in shown.splitlines()
    )
    return "".join(lines)


def test_the_tutorial_gives_what_it_shows(start_server, tmp_path):
    need(shutil.which("curl"), "curl is not installed.")
    page = (ROOT / "docs" / "tutorial.md").read_text()
    steps = re.findall(r"```sh\n([^`]*)```\n\n```text\n([^`]*)```", page)
    assert len(steps) == page.count("```sh") > 0

    server = start_server()
    # One shell runs them all, as later steps use the variables of earlier ones.
    script = "".join(f'{commands}echo "{END}$?"\n' for commands, _ in steps)
    env = environment(url=server.url) | {"TMPDIR": str(tmp_path)}
    env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), env["PATH"]])
    output = subprocess.check_output(
        ["sh", "-c", script.replace("localhost:8000", f"127.0.0.1:{server.port}")],
        cwd=ROOT,
        env=env,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )

    results = re.findall(rf"(.*?)\n?{END}(\d+)\n", output, re.DOTALL)
    for (commands, shown), (printed, code) in zip(steps, results, strict=True):
        assert re.fullmatch(as_pattern(shown), printed + "\n"), f"{commands}\n{printed}"
        assert int(code) == (1 if shown.startswith("Error:") else 0), commands
