"""The cost models' shortlists on disk."""

from dataclasses import replace

import pytest

from clconv.cli import main
from clconv.planning import shortlists
from clconv.planning.choice import choices
from clconv.planning.reuse import close_to_best
from clconv.runtime.device import capabilities_of
from convolutions import Case

PROBLEM = Case(in_channels=32, out_channels=48, size=(20, 30)).problem()


@pytest.fixture
def rankings(monkeypatch, tmp_path):
    """The problems that are ranked afresh."""
    monkeypatch.setenv("CLCONV_CACHE_DIR", str(tmp_path))
    ranked, rank = [], shortlists.default_choices
    monkeypatch.setattr(shortlists, "default_choices", lambda p, d: ranked.append(p) or rank(p, d))
    return ranked


def assert_right(problem, limits):
    assert shortlists.shortlist(problem, limits) == list(close_to_best(choices(problem, limits), limits))


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_a_shortlist_is_ranked_once_for_a_problem_a_device_and_an_installation(
    each_kind, rankings, monkeypatch
):
    limits = capabilities_of(each_kind)
    for _ in range(2):
        assert_right(PROBLEM, limits)
        assert_right(replace(PROBLEM, is_exact=True), limits)
        assert_right(PROBLEM, replace(limits, compute_units=99))
    assert len(rankings) == 3
    monkeypatch.setattr(shortlists, "_installation", lambda: "another")
    assert_right(PROBLEM, limits)
    assert len(rankings) == 4


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-9], lambda b: b.replace(b"[[", b"[[1"), lambda b: b[:70] + b"\xff"]
)
def test_a_damaged_shortlist_is_ranked_again(device, rankings, damage):
    assert_right(PROBLEM, capabilities_of(device))
    [path] = shortlists.shortlists_folder().iterdir()
    path.write_bytes(damage(path.read_bytes()))
    for _ in range(2):
        assert_right(PROBLEM, capabilities_of(device))
    assert len(rankings) == 2


def test_a_file_keeps_its_newest_lines_until_the_cache_is_cleared(device, rankings):
    assert_right(PROBLEM, capabilities_of(device))
    [path] = shortlists.shortlists_folder().iterdir()
    own = path.read_text()
    path.write_text("\n".join(map(str, range(100))).replace("\n", " other\n"))
    assert_right(PROBLEM, capabilities_of(device))
    assert path.read_text().splitlines()[-2:] == ["99", own]
    assert len(path.read_text().splitlines()) == shortlists._LINES
    assert main(["cache", "--clear", "--only", "kernels"]) == 0
    assert not path.exists()


def test_no_writable_folder_is_needed(device, rankings, tmp_path):
    (tmp_path / "shortlists").write_text("a file")
    assert_right(PROBLEM, capabilities_of(device))
