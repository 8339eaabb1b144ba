"""The docs' commands run, their links lead somewhere, and they name every setting."""

import json
import re
import shutil
import subprocess

import pytest

from app.settings import Settings
from tests.support.needs import need
from tests.support.processes import ROOT

README = ROOT / "README.md"
PAGES = [README, ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def test_the_readme_goes_from_a_file_to_the_prediction_it_shows(server):
    need(shutil.which("curl"), "curl is not installed.")
    script = next(block for block in code_blocks(README, "sh") if "curl" in block)
    script = script.replace("localhost:8000", f"127.0.0.1:{server.port}")
    output = subprocess.run(["sh", "-e", "-c", script], cwd=ROOT, check=True, capture_output=True)
    answer = json.loads(output.stdout, parse_float=lambda text: round(float(text), 2))

    assert answer | {"model_id": "…"} == json.loads(code_blocks(README, "json")[0])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_readme_leads_to_every_page():
    linked = {ROOT / file for file in re.findall(r"\]\(([^)#]+)", README.read_text())}
    assert set(PAGES) - linked == {README}


def test_every_setting_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    assert [name for name in Settings.model_fields if f"{name.upper()}`" not in text] == []


def test_the_clients_example_runs(start_server, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    example = code_blocks(ROOT / "docs" / "reference" / "client.md", "python")[0]
    exec(example.replace("http://127.0.0.1:8000", start_server().url), {})
    assert "probability_yes" in capsys.readouterr().out
