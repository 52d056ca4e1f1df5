"""The manual: its examples run, its links lead somewhere, and its reference is current."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from convolutions import check, random_choice

ROOT = Path(__file__).parents[1]
PAGES = {
    str(path.relative_to(ROOT)): path.read_text("utf-8")
    for path in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
}
BLOCK = re.compile(r"^(<!-- not run -->\n+)?```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def examples(page):
    return [
        code
        for is_skipped, language, code in BLOCK.findall(PAGES[page])
        if language == "python" and not is_skipped
    ]


def anchors(text):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", text), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.thorough
@pytest.mark.parametrize("page", sorted(filter(examples, PAGES)))
def test_the_examples_run(page, tmp_path):
    script = tmp_path / "examples_of_the_page.py"
    script.write_text("\n".join(examples(page)), "utf-8")
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr


def test_every_link_leads_somewhere():
    links = [
        (page, link)
        for page, text in PAGES.items()
        for link in re.findall(r"\]\((?!http)([^)\s]+)\)", BLOCK.sub("", text))
    ]
    assert len(links) > 20
    for page, link in links:
        name, _, anchor = link.partition("#")
        target = (ROOT / page).parent / name if name else ROOT / page
        assert target.exists(), f"{page} links to {link}"
        assert not anchor or anchor in anchors(target.read_text("utf-8")), f"{page} links to {link}"


@pytest.mark.thorough
def test_the_api_reference_is_current():
    written = runpy.run_path(ROOT / "tools" / "api_reference.py")["page"]()
    assert written == PAGES[str(Path("docs/api.md"))], "run python tools/api_reference.py"


@pytest.mark.thorough
def test_the_worked_algorithm_is_right(gpu, tmp_path):
    blocks = {language: code for _, language, code in BLOCK.findall(PAGES[str(Path("docs/architecture.md"))])}
    (tmp_path / "naive.cl").write_text(blocks["c"])
    (tmp_path / "naive.py").write_text(blocks["python"])
    algorithm = runpy.run_path(tmp_path / "naive.py")["Naive"]()
    for seed in range(4):
        case, candidate = random_choice(np.random.default_rng(seed), algorithm, gpu)
        check(case, algorithm, gpu, candidate, seed)
