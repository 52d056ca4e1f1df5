import gc
import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import clconv
from clconv.ops.common.matrix.units import unit_of
from clconv.runtime import compiler
from clconv.runtime.device import capabilities_of, restricted
from stand_in_units import with_unit

# Tests run side by side on every core, where workers would only add the time that they take to start.
os.environ.setdefault("CLCONV_BUILD_WORKERS", "0")
# There, too, an idle thread of PyTorch or OpenBLAS that spins takes its time from another test.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")

# The README installs no bytecode. Many containers also switch off its cache, and each of the tests' processes would
# then compile PyTorch anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--gpu",
        action="store_true",
        help="fail unless the tests run on a GPU, with neither the tensor-core nor the real-data tests skipped",
    )
    parser.addoption(
        "--require-device", metavar="NAME", help="fail unless the default device's name holds this"
    )
    parser.addoption("--shard", metavar="K/N", help="run only the K-th of N equal shares of the tests")


def pytest_report_header():
    return f"device: {clconv.device()!r}"


def pytest_sessionstart(session):
    if session.config.getoption("--gpu") and clconv.device().kind != "gpu":
        raise pytest.UsageError(f"--gpu was given, but the default device is {clconv.device()!r}")
    if (name := session.config.getoption("--require-device")) and name not in clconv.device().name:
        raise pytest.UsageError(f"the default device is {clconv.device()!r}, not {name}")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The modules and tests stay to the end, so the garbage collector need never search their many objects."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if shard := config.getoption("--shard"):
        first, step = map(int, shard.split("/"))
        # Each round starts one shard on, or one shard would get all the "gpu" halves of pairs, which are the slower.
        items[:] = [item for i, item in enumerate(items) if (i + i // step) % step == first]


@pytest.fixture(scope="session")
def lacking(request):
    """Skips a test that lacks something, or fails it in a GPU run."""
    return pytest.fail if request.config.getoption("--gpu") else pytest.skip


@pytest.fixture(scope="session")
def device():
    return clconv.device()


@pytest.fixture(scope="session")
def gpu(device):
    """A GPU, or else the CPU's driver made to run GPU kernels within a small GPU's limits."""
    if device.kind == "gpu":
        return device
    if not capabilities_of(device).has_barriers:
        pytest.skip("PoCL runs a GPU's kernels rightly only from version 7")
    return restricted(device, kind="gpu", local_bytes=32 * 1024, max_group=256, compute_units=4)


@pytest.fixture(scope="session")
def cpu(device):
    """The default device if it is a CPU, else the machine's CPU."""
    if device.kind == "cpu":
        return device
    if not any(other.kind == "cpu" for other in clconv.devices()):
        # Oclgrind shows itself alone, as a GPU, and runs a CPU's kernels as well.
        if "Oclgrind" in device.name:
            return restricted(device, kind="cpu", vector_width=8, vector_registers=16)
        pytest.skip("no CPU driver is installed")
    return clconv.device("cpu")


@pytest.fixture
def each_kind(request, kind):
    """The fixture `cpu` or `gpu`, for a test with the parameter `kind`."""
    return request.getfixturevalue(kind)


@pytest.fixture(scope="session")
def nvidia(device, lacking):
    if not capabilities_of(device).has("mma"):
        lacking("needs an NVIDIA GPU with tensor cores")
    return device


@pytest.fixture(scope="session")
def real_unit(device, lacking):
    """The default device, with a unit for the shared main loop."""
    if unit_of(capabilities_of(device)) is None:
        lacking("needs a GPU with a matrix unit")
    return device


@pytest.fixture(scope="session")
def emulator(cpu):
    if "Intel" not in cpu.driver:
        pytest.skip("the emulated matrix units need the sub-groups of 8 to 64 that Intel's CPU runtime has")
    return cpu


@pytest.fixture(scope="session")
def emulated(emulator):
    """A GPU with Hopper's matrix units, emulated."""
    return with_unit(emulator, "mma", "wgmma", local_bytes=226 * 1024)


@pytest.fixture
def unoptimised_emulation(request, monkeypatch):
    """Emulated units build ten times as fast and run several times as slowly, which pays for the tiniest cases.

    Long runs keep the optimiser, without which the driver refuses the work-groups of a few kernels.
    """
    if request.node.get_closest_marker("slow") or "CLCONV_TEST_ROUNDS" in os.environ:
        return
    options_for = compiler._options_for
    monkeypatch.setattr(
        compiler,
        "_options_for",
        lambda source: options_for(source) + b" -cl-opt-disable" * ("#define IS_EMULATED" in source),
    )


@pytest.fixture(scope="session")
def real_data(lacking):
    """The folder of real inputs, which is not part of the repository."""
    folder = Path(os.environ.get("CLCONV_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        lacking(f"{folder} is absent; CLCONV_TEST_DATA names the folder of real inputs")
    return folder
