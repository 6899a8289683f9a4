"""The manual's examples run, its commands and options exist, and its links lead somewhere."""

import json
import re
import shlex
import shutil
from pathlib import Path

import click
import pytest

from mmsam_geo.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)
    return [text for language, text in found if language in languages]


def commands(page):
    lines = "".join(blocks(page, "sh", "console", "")).replace("\\\n", " ").splitlines()
    words = (shlex.split(line.removeprefix("$ "), comments=True) for line in lines if "mmsam-geo " in line)
    return [command[1:] for command in words if command[:1] == ["mmsam-geo"]]


@pytest.fixture
def in_town(town, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(town.boxes.parent, tmp_path / "town"))


def test_the_examples_of_the_api_page_run(in_town, run):
    page, names = ROOT / "docs/api.md", {}
    exec("\n".join(blocks(page, "python")), names)
    assert len(names["everything"]) > 20 and names["refined"].area_m2 > 0
    assert [run(*command).exit_code for command in commands(page)] == [0, 0, 0]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_have_the_options_shown_and_code_parses(page):
    for words in commands(page):
        command = main
        while isinstance(command, click.Group):
            command = command.get_command(None, words.pop(0))
        known = {name for parameter in command.params for name in (*parameter.opts, *parameter.secondary_opts)}
        assert {word.partition("=")[0] for word in words if word.startswith("-")} <= known
    for code in blocks(page, "python"):
        compile(code, page.name, "exec")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings], anchor


@pytest.mark.parametrize("notebook", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_the_notebooks_run(notebook, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    cells = [
        "".join(cell["source"]) for cell in json.loads(notebook.read_bytes())["cells"] if cell["cell_type"] == "code"
    ]
    exec("\n".join(cells).replace("steps=200", "steps=30"), names := {})
    assert names["buildings"].geometry.notna().sum() > 10
