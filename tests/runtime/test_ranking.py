"""Which device is the default, among stand-ins for what their drivers report."""

from dataclasses import replace
from importlib import import_module
from itertools import permutations
from types import SimpleNamespace

import numpy as np
import pytest

import clconv
from clconv.blur import _gaussian
from clconv.filtering.tiles import element_limit
from clconv.runtime import drivers, rusticl
from clconv.runtime.architectures import architecture_of
from clconv.runtime.device import capabilities_of
from clconv.runtime.drivers import cl

module = import_module("clconv.runtime.device")
XMX = "cl_intel_subgroup_matrix_multiply_accumulate cl_intel_subgroup_split_matrix_multiply_accumulate"


def handle(name, platform, kind, units=16, megahertz=3000, vendor_id=0, extensions="", unified=True, **more):
    return SimpleNamespace(
        name=name, platform=SimpleNamespace(name=platform), type=getattr(cl.device_type, kind), driver_version="1",
        max_compute_units=units, max_clock_frequency=megahertz, vendor_id=vendor_id, extensions=extensions,
        host_unified_memory=unified, global_mem_size=2**40, **more,
    )  # fmt: skip


RTX_4090 = handle(
    "NVIDIA GeForce RTX 4090", "NVIDIA CUDA", "GPU", 128, 2520, 0x10DE, "cl_nv_device_attribute_query", False,
    compute_capability_major_nv=8, compute_capability_minor_nv=9,
)  # fmt: skip
A770 = handle(
    "Intel(R) Arc(TM) A770 Graphics", "Intel(R) OpenCL Graphics", "GPU", 512, 2400, 0x8086, XMX, False
)
A770_ON_MESA = handle(
    "Mesa Intel(R) Arc(tm) A770 Graphics (DG2)", "rusticl", "GPU", 32, 2450, 0x8086, "", False
)
IRIS_XE = handle("Intel(R) Iris(R) Xe Graphics", "Intel(R) OpenCL Graphics", "GPU", 96, 1300, 0x8086)
INTEL_CPU = handle("AMD Ryzen 9 7950X", "Intel(R) OpenCL", "CPU")
POCL = handle("cpu-znver4", "Portable Computing Language", "CPU")
FPGA_EMULATOR = handle(
    "Intel(R) FPGA Emulation Device", "Intel(R) FPGA Emulation Platform for OpenCL(TM)", "ACCELERATOR"
)
LLVMPIPE = handle("llvmpipe (LLVM 19.1.7, 256 bits)", "rusticl", "CPU")
LAST_RESORTS = [
    FPGA_EMULATOR,
    LLVMPIPE,
    handle(
        "zink Vulkan 1.4(llvmpipe (LLVM 19.1.7, 256 bits) (MESA_LLVMPIPE))", "rusticl", "GPU", unified=False
    ),
    handle("Microsoft Basic Render Driver", "OpenCLOn12", "GPU"),
    handle("pac_a10 : Intel PAC Platform", "Intel(R) FPGA SDK for OpenCL(TM)", "ACCELERATOR", unified=False),
]


@pytest.fixture
def listing(monkeypatch):
    """Lists the handles as a machine's drivers would, and gives them back in clconv's order."""

    def ranked(*handles):
        monkeypatch.setattr(drivers, "handles", lambda: list(handles))
        monkeypatch.setattr(module, "_listed", getattr(module._listed, "__wrapped__", module._listed))
        return [found._handle for found in clconv.devices()]

    return ranked


def test_the_strongest_comes_first_in_whatever_order_drivers_list_them(listing):
    expected = [RTX_4090, A770, A770_ON_MESA, IRIS_XE, INTEL_CPU, POCL]
    for order in permutations(expected):
        assert listing(*order) == expected


@pytest.mark.parametrize("slow", LAST_RESORTS, ids=lambda slow: slow.name[:20])
@pytest.mark.parametrize("real", [INTEL_CPU, POCL], ids=["Intel", "PoCL"])
def test_emulators_rasterisers_and_accelerators_follow_a_cpus_driver(listing, slow, real):
    assert listing(slow, real) == listing(real, slow) == [real, slow]


def test_the_fpga_emulator_is_no_gpu(listing):
    listing(FPGA_EMULATOR, INTEL_CPU)
    with pytest.raises(clconv.Error, match="'gpu' matches none of"):
        module._matching("gpu")
    assert [found._handle for found in module._matching("fpga")] == [FPGA_EMULATOR]


def test_the_watchdogs_guard_goes_by_a_gpus_true_rate(device):
    """A launch may take a second at a tenth of the peak, which Intel gives as 19.7 TFLOP/s."""
    limits = replace(
        capabilities_of(device), kind="gpu", compute_units=512, clock_hz=2.4e9, max_buffer=2**40,
        architecture=architecture_of(A770),
    )  # fmt: skip
    a770 = SimpleNamespace(_backend=SimpleNamespace(capabilities=limits), memory=2**44)
    blur, image = _gaussian(300, None, "reflect", 0, axes=2), np.empty((1, 1), np.float32)
    multiply_adds = element_limit(blur, image, image.dtype, None, a770) * blur.work
    assert multiply_adds == pytest.approx(19.7e12 / 2 / 10, rel=0.01)


@pytest.fixture
def mesa_machine(monkeypatch, tmp_path):
    """Rusticl is installed and lists nothing, and Linux has drivers for two GPUs and a virtual one."""
    for number, driver in enumerate(("amdgpu", "xe", "vgem"), 128):
        (tmp_path / driver).mkdir()
        (folder := tmp_path / f"renderD{number}" / "device").mkdir(parents=True)
        (folder / "driver").symlink_to(tmp_path / driver)
    monkeypatch.setattr(rusticl, "_DRM_FOLDER", tmp_path)
    monkeypatch.setattr(rusticl, "platforms", lambda: [SimpleNamespace(name="rusticl")])
    monkeypatch.delenv("RUSTICL_ENABLE", raising=False)


@pytest.mark.usefixtures("mesa_machine")
def test_a_gpu_that_mesa_hides_is_named(cpu, listing, monkeypatch):
    listing()
    with pytest.raises(clconv.Error, match=r"no OpenCL device.*RUSTICL_ENABLE=iris,radeonsi$"):
        module._matching("")
    listing(POCL)
    with pytest.raises(clconv.Error, match=r"To add one.*RUSTICL_ENABLE=iris,radeonsi$"):
        module._matching("gpu")
    monkeypatch.setattr(module, "devices", lambda: [cpu])
    with pytest.warns(UserWarning, match=r"runs on the CPU.*RUSTICL_ENABLE=iris,radeonsi$"):
        assert module._first_usable.__wrapped__("") is cpu
    assert module._first_usable.__wrapped__("cpu") is cpu  # a warning would be an error


@pytest.mark.usefixtures("mesa_machine")
def test_mesa_is_not_mentioned_without_cause(monkeypatch):
    assert rusticl.advice([POCL])
    assert rusticl.advice([RTX_4090, POCL]) is None
    with monkeypatch.context() as patch:
        patch.setenv("RUSTICL_ENABLE", "")
        assert rusticl.advice([POCL]) is None
    monkeypatch.setattr(rusticl, "platforms", lambda: [POCL.platform])
    assert rusticl.advice([POCL]) is None
