from collections import Counter

import pytest


@pytest.fixture(autouse=True)
def _seeded():
    import torch

    torch.manual_seed(0)


@pytest.fixture
def traffic(device, monkeypatch):
    """Counts the bytes that go "up" to the device and come "down", and the "captures" and "launches"."""
    from clconv.runtime.binder import Binder
    from clconv.torch.partition import Partition

    counts, transfers = Counter(), device._backend.transfers

    def count(owner, method, name, amount):
        original = getattr(owner, method)

        def counted(*args, **kwargs):
            counts[name] += amount(*args)
            return original(*args, **kwargs)

        monkeypatch.setattr(owner, method, counted)

    if device.kind == "gpu":
        count(transfers, "send", "up", lambda region: region.nbytes)
        count(transfers, "receive", "down", lambda region: region.nbytes)
    else:
        count(transfers, "upload", "up", lambda buffer, data, *_: data.nbytes)
        count(transfers, "download", "down", lambda data, *_: data.nbytes)
    count(transfers, "upload_filled", "up", lambda buffer, nbytes, fill: nbytes)
    count(Partition, "__init__", "captures", lambda *_: 1)
    count(Binder, "enqueue", "launches", lambda binder, *_: len(binder.kernels))
    return counts
