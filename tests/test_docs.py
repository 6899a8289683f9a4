"""The manual's commands and code run, and its links lead somewhere."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import geopandas as gpd
import miniatures
import pytest
from distributed import LocalCluster
from examples import write_examples

from mmsam_geo.prompts import read_prompts

ROOT = Path(__file__).parents[1]
RELEASED = dict(
    re.findall(r"^## (\S+)\n(.*?)(?=^## |\Z)", (ROOT / "tests/release_examples.md").read_text("utf-8"), re.S | re.M)
)
"""By page, the examples of the last release."""
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

NOT_RUN = {
    r"make |pytest$": "builds the project, or runs these tests",
    r"python -m venv |\.venv\\|pip install ": "installs from the network",
    r"qgis_process ": "needs QGIS",
    r"dask ": "needs other machines; a cluster in this process stands in",
}
"""Any other line of a shell block is run."""

QUICKER = {
    r"mmsam-geo (images )?train .*": r"\g<0> --steps 1",
    r"mmsam-geo (images|\w+ --dataset) .*": r"\g<0> --side 64",
    "--model sam-vit-b": "--model sam2.1-tiny",
    r"minutes=10\)": "steps=1, side=64)",
    r'((evaluate_dataset|ImageSegmenter)\(.*")\)': r"\1, side=64)",
    r"(from_torchgeo\(sensors, .*)\)": r"\1, chip=256)",
    "/data/tiles": "orthophotos",
}
"""All that is changed in an example, by pattern."""


def blocks(page, *languages):
    text = page if isinstance(page, str) else page.read_text(encoding="utf-8")
    found = re.findall(r"^```(\w*)\n(.*?)^```", text, re.S | re.M)
    assert {language for language, _ in found} <= {"sh", "", "python", "console", "csv"}, "no test runs this block"
    return [text for language, text in found if language in languages]


def quicker(text):
    for pattern, replacement in QUICKER.items():
        text = re.sub(pattern, replacement, text)
    return text


def commands(page):
    lines = (re.sub(r"(^| +)#.*", "", line) for line in "".join(blocks(page, "sh", "")).splitlines())
    return [quicker(line) for line in lines if line and not any(re.match(rule, line) for rule in NOT_RUN)]


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    write_examples(folder := tmp_path_factory.mktemp("examples"))
    return folder


@pytest.fixture
def in_town(examples, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(examples, tmp_path / "town"))
    monkeypatch.setenv("MPLBACKEND", "agg")


@pytest.fixture
def scheduler():
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=1, processes=False, protocol="tcp://", **loopback) as cluster:
        yield cluster.scheduler_address


@pytest.fixture
def web(in_town, web_server):
    with web_server(Path("rgb.tif").resolve()) as host:
        yield host


def served_locally(line, request):
    """The line, with servers on this machine in place of those that it names."""
    local = {
        "tcp://HOST:8786": lambda _: request.getfixturevalue("scheduler"),
        r"https://example\.org/tiles": lambda _: f"http://{request.getfixturevalue('web')}/xyz",
        r"https://example\.org/wms\?": lambda _: f"http://{request.getfixturevalue('web')}/wms?token=s3cret&",
    }
    for pattern, replacement in local.items():
        line = re.sub(pattern, replacement, line)
    assert not re.search(r"://(?!127\.0\.0\.1:)", line), f"{line}: a test may not reach the network"
    return line


def todays_examples():
    found = {page.name: (commands(page), "\n".join(blocks(page, "python"))) for page in PAGES}
    return {name: examples for name, examples in found.items() if any(examples)}


def released_examples():
    """Those that today's pages no longer show word for word, with the commands that write what they read."""
    shown = [line for page in PAGES for line in commands(page)], [b for page in PAGES for b in blocks(page, "python")]
    found = {}
    for name, page in RELEASED.items():
        code = "" if set(blocks(page, "python")) <= set(shown[1]) else "\n".join(blocks(page, "python"))
        lines = []
        for line in reversed(commands(page)):
            model = re.search(r"train .*-o (\S+)", line)
            if line not in shown[0] or (model and model[1] in " ".join([code, *lines])):
                lines.insert(0, line)
        if lines or code:
            found[f"0295539-{name}"] = lines, code
    return found


EXAMPLES = todays_examples() | released_examples()


@pytest.mark.slow
@pytest.mark.parametrize("page", EXAMPLES)
def test_the_examples_run(page, in_town, run, request, monkeypatch):
    """A page's commands in order, and then its code, which may use the models that they wrote."""
    lines, code = EXAMPLES[page]
    monkeypatch.setattr("mmsam_geo.training.trainer.Result.improved", True)  # one step may not help
    for line in lines:
        program, *words = shlex.split(served_locally(line, request))
        assert program == "mmsam-geo", f"{line}: give it a rule in NOT_RUN"
        outputs = [Path(words[words.index("-o") + 1])] if "-o" in words else []
        for output in outputs:
            output.unlink(missing_ok=True)
        result = run(*words)
        assert result.exit_code == 0, f"{line}\n{result.output}"
        for output in outputs:
            assert gpd.read_file(output).geometry.count() > 3 if output.suffix == ".gpkg" else output.exists(), line
    Path("out.gpkg").unlink(missing_ok=True)
    outlines = list(gpd.read_file("old.gpkg").geometry)
    names = {"outlines": outlines, "scores": [0.9] * len(outlines), "array": miniatures.either(200, 20)}
    exec(compile(quicker(code), page, "exec"), names)
    for name in names.keys() & {"buildings", "everything", "updated"}:
        assert names[name].geometry.count() > 3, name


@pytest.mark.slow
def test_the_serve_transcript_is_answered_in_the_form_shown(in_town):
    [transcript] = blocks(ROOT / "docs/serve.md", "console")
    command, *lines = transcript.splitlines()
    house = gpd.read_file("buildings.gpkg").query("kind == 'house'").representative_point().to_crs(4326).iloc[0]
    lines = [line.replace("3.2155, 43.3441", f"{house.x}, {house.y}").replace(", ...}", "}") for line in lines]
    requests = [line for line in lines if '"method"' in line]
    served = subprocess.run(
        [sys.executable, "-m", "mmsam_geo", *command.split()[2:]],
        input="\n".join(requests),
        capture_output=True,
        check=True,
        encoding="utf-8",
    )
    greeting, *replies = (m for m in map(json.loads, served.stdout.splitlines()) if m.get("event") != "notice")
    shown = [json.loads(line) for line in lines if line not in requests]
    assert greeting.keys() == shown[0].keys() and greeting["protocol"] == shown[0]["protocol"]
    assert [reply["result"].keys() for reply in replies] == [reply["result"].keys() for reply in shown[1:]]
    assert replies[-1]["result"]["attributes"].keys() >= shown[-1]["result"]["attributes"].keys()
    assert replies[-1]["result"]["geometry"].startswith("MULTIPOLYGON")


def test_the_table_of_prompts_is_read(tmp_path):
    [table] = blocks(ROOT / "docs/prompts.md", "csv")
    (tmp_path / "boxes.csv").write_text(table, encoding="utf-8")
    prompts = read_prompts(tmp_path / "boxes.csv", None, to_crs=2154, default_crs=4326)
    assert prompts.boxes.tolist() == [[700000.5, 6300000.25, 700020, 6300010]]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings], anchor


@pytest.mark.slow
@pytest.mark.parametrize("notebook", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_the_notebooks_run(notebook, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    cells = [
        "".join(cell["source"]) for cell in json.loads(notebook.read_bytes())["cells"] if cell["cell_type"] == "code"
    ]
    exec("\n".join(cells).replace("steps=100", "steps=30"), names := {})
    assert names["buildings"].geometry.notna().sum() > 10
