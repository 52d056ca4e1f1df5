import math

import pytest

from clconv.planning import store, tuner
from tuning.toy import speed_of


@pytest.fixture(autouse=True)
def results(tmp_path, monkeypatch, device):
    """A folder of tuning results for this test alone. Compiled kernels stay shared."""
    monkeypatch.setattr(store, "results_folder", lambda: tmp_path / "tuning")
    monkeypatch.delenv("CLCONV_TUNE", raising=False)
    yield tmp_path / "tuning"
    device._backend.caches.plans.forget_all()


class Clock:
    """Stands in for the timer: a toy candidate takes the time that it names, times `noise`."""

    def __init__(self):
        self.timed = []
        self.noise = lambda speed, earlier: 1

    def __call__(self, device, call, **batches):
        speed = speed_of(call.func.__self__)
        seconds = speed * 1e-6 * self.noise(speed, self.timed.count(speed))
        self.timed.append(speed)
        return seconds


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(tuner, "device_seconds", Clock())
    monkeypatch.setattr(tuner, "_LONG_SECONDS", math.inf)
    return tuner.device_seconds
