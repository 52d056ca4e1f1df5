"""Each GPU's record, from stand-ins for what its driver reports, against the vendors' published figures."""

from types import SimpleNamespace

import pytest

from clconv.core import architectures as known
from clconv.core.capabilities import Capabilities
from clconv.runtime.architectures import architecture_of, as_planned
from clconv.runtime.drivers import cl

XMX = "cl_intel_subgroup_matrix_multiply_accumulate"
SPLIT_XMX = "cl_intel_subgroup_split_matrix_multiply_accumulate"


def gpu(name, vendor_id, extensions="", **more):
    return SimpleNamespace(
        type=cl.device_type.GPU, name=name, vendor_id=vendor_id, extensions=extensions, **more
    )


def nvidia(major, minor):
    version = {"compute_capability_major_nv": major, "compute_capability_minor_nv": minor}
    return gpu("NVIDIA", 0x10DE, "cl_nv_device_attribute_query", **version)


def amd(target):
    return gpu(target, 0x1002, "cl_amd_device_attribute_query")


def intel(name, *extensions):
    return gpu(name, 0x8086, " ".join(extensions))


def capabilities(architecture, compute_units=64, clock_hz=1e9):
    return Capabilities(
        "gpu",
        compute_units,
        clock_hz,
        1,
        16,
        65536,
        1024,
        2**32,
        (0, 0),
        frozenset(),
        architecture=architecture,
    )


#: The handle, its compute units and MHz; then its architecture, and its vendor's figures for cores and float32 TFLOP/s.
PRODUCTS = {
    "GTX 1080": (nvidia(6, 1), 20, 1733, "Pascal", 20, 8.9),
    "P100": (nvidia(6, 0), 56, 1480, "Pascal P100", 56, 10.6),
    "V100": (nvidia(7, 0), 80, 1530, "Volta", 80, 15.7),
    "T4": (nvidia(7, 5), 40, 1590, "Turing", 40, 8.1),
    "A100": (nvidia(8, 0), 108, 1410, "Ampere A100", 108, 19.5),
    "RTX 3060": (nvidia(8, 6), 28, 1777, "Ampere", 28, 12.7),
    "RTX 4090": (nvidia(8, 9), 128, 2520, "Ada", 128, 82.6),
    "H100": (nvidia(9, 0), 132, 1980, "Hopper", 132, 67),
    "RTX 5090": (nvidia(12, 0), 170, 2407, "Blackwell", 170, 104.8),
    "RX 580": (amd("Ellesmere"), 36, 1340, "GCN", 36, 6.2),
    "Radeon VII": (amd("gfx906:sramecc+:xnack-"), 60, 1750, "GCN", 60, 13.4),
    "MI210": (amd("gfx90a:sramecc+:xnack-"), 104, 1700, "CDNA", 104, 22.6),
    "RX 5700 XT": (amd("gfx1010:xnack-"), 20, 1905, "RDNA 1", 20, 9.75),
    "RX 6800 XT": (amd("gfx1030"), 36, 2250, "RDNA 2", 36, 20.7),
    "RX 7900 XTX": (amd("gfx1100"), 48, 2500, "RDNA 3", 48, 61.4),
    "RX 7900 XTX on Mesa": (
        gpu("AMD Radeon RX 7900 XTX (radeonsi, navi31, LLVM 19.1.7)", 0x1002), 96, 2500, "RDNA 3", 48, 61.4
    ),
    "RX 9070 XT": (amd("gfx1201"), 32, 2970, "RDNA 4", 32, 48.7),
    "Pro 5500M on macOS": (gpu("AMD Radeon Pro 5500M Compute Engine", 0x1021E00), 24, 1300, "RDNA 1", 12, 4.0),
    "UHD 630": (intel("Intel(R) UHD Graphics 630"), 24, 1200, "Gen9", 3, 0.46),
    "Iris Xe": (intel("Intel(R) Iris(R) Xe Graphics"), 96, 1300, "Xe-LP", 6, 2.0),
    "A770": (intel("Intel(R) Arc(TM) A770 Graphics", XMX, SPLIT_XMX), 512, 2400, "Xe-HPG", 32, 19.7),
    "A770 on Mesa": (intel("Mesa Intel(R) Arc(tm) A770 Graphics (DG2)"), 32, 2400, "Xe-HPG", 32, 19.7),
    "B580": (intel("Intel(R) Arc(TM) B580 Graphics", XMX), 160, 2670, "Xe2", 20, 13.7),
    "Max 1100": (intel("Intel(R) Data Center GPU Max 1100", XMX), 448, 1550, "Xe-HPC", 56, 22.2),
    "M1": (gpu("Apple M1", 0x1027F00), 8, 1278, "Apple", 8, 2.6),
}  # fmt: skip


@pytest.mark.parametrize("product", PRODUCTS)
def test_a_gpu_is_rated_as_its_vendor_rates_it(product):
    handle, compute_units, megahertz, name, cores, teraflops = PRODUCTS[product]
    device = capabilities(architecture_of(handle), compute_units, megahertz * 1e6)
    assert (device.architecture.name, device.cores) == (name, cores)
    assert 2 * device.fma_rate / 1e12 == pytest.approx(teraflops, rel=0.01)


def test_other_devices_are_unknown():
    cpu = intel("Intel(R) Xeon(R) Processor")
    cpu.type = cl.device_type.CPU
    assert architecture_of(cpu) == architecture_of(gpu("Mali-G610", 0x13B5)) == known.UNKNOWN_GPU


def test_only_hopper_stands_in_for_other_vendors_when_its_ptx_is_hidden():
    assert as_planned(known.HOPPER, {"ptx"}) == known.HOPPER
    assert as_planned(known.HOPPER, set()) == known.UNKNOWN_GPU
    assert as_planned(known.TURING, set()) == known.TURING


@pytest.mark.parametrize(
    ("architecture", "work_items", "registers", "kilobytes", "expected"),
    [
        (known.HOPPER, 128, 32, 47, 4),
        (known.ADA, 128, 32, 47, 2),
        (known.TURING, 128, 32, 47, 1),
        (known.TURING, 256, 32, 0, 4),  # 32 warps
        (known.ADA, 256, 128, 0, 2),
        (known.CDNA_3, 128, 64, 25, 2),
        (known.RDNA_3, 128, 256, 0, 6),  # six waves on each of four SIMDs
        (known.RDNA_2, 128, 256, 0, 4),
        (known.XE_HPG, 128, 100, 0, 8),  # 128 threads of 8 work-items
        (known.XE_HPG, 128, 130, 0, 4),  # half the threads
        (known.XE_2, 128, 100, 0, 8),  # 64 threads of 16
    ],
)
def test_occupancy(architecture, work_items, registers, kilobytes, expected):
    assert capabilities(architecture).occupancy(work_items, registers, kilobytes * 1024) == expected
