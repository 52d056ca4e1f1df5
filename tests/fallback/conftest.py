import pytest

from clconv.planning import store
from clconv.runtime import verdicts
from fallback.faulty_driver import FaultyDriver


@pytest.fixture(autouse=True)
def verdict_folder(tmp_path, monkeypatch):
    """Verdicts and tuning results for this test alone. Compiled kernels stay shared."""
    monkeypatch.setattr(verdicts, "kernel_folder", lambda: tmp_path / "kernels")
    monkeypatch.setattr(store, "results_folder", lambda: tmp_path / "tuning")
    monkeypatch.delenv("CLCONV_TUNE", raising=False)
    monkeypatch.setenv("CLCONV_CHECK", "0")
    return tmp_path / "kernels"


@pytest.fixture
def driver(each_kind, monkeypatch):
    return FaultyDriver(each_kind, monkeypatch)
