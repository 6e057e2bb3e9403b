"""The examples in the manual run. Those marked `console` or `py` need the reader's own data."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

from benchmarks import job_data
from support import invoke

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


@pytest.mark.filterwarnings("ignore::streamelm.StreamelmWarning")
@pytest.mark.parametrize(
    "page", [p for p in PAGES if examples(p, "(?:sh|python)")], ids=lambda p: p.name
)
def test_examples(page, monkeypatch):
    if page.name == "recipes.md":  # these stand for the reader's own files
        job_data.write_cells(Path("raw.h5ad"), 600)
        job_data.write_vectors(Path("shards"), 2000)
        job_data.write_ocean(Path("sst.nc"), 400)
    ran = 0
    for block in examples(page, "sh"):
        for command in re.split(r"\n|&&", block):
            program, *words = shlex.split(command, comments=True) or [""]
            if program == "cd":
                monkeypatch.chdir(*words)
            elif (
                program == "streamelm"
            ):  # installing, and running these tests, is the CI script's part
                result, ran = invoke(*words), ran + 1
                assert result.exit_code == 0, result.output
    for block in examples(page, "python"):
        exec(block, {})
        ran += 1
    assert ran


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_commands_page_is_current():
    page = runpy.run_path(str(ROOT / "docs/write_commands.py"))["page"]()
    assert (ROOT / "docs/commands.md").read_text(encoding="utf-8") == page
