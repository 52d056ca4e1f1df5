"""The CPUs' matrix products: packed tiles, and a matrix with a vector."""

from dataclasses import replace
from operator import itemgetter

import numpy as np
import pytest

from clconv.ops.matmul.cpu.gemv import Gemv
from clconv.ops.matmul.cpu.tiled import CpuTiled
from clconv.planning.choice import choices
from clconv.runtime.device import capabilities_of, restricted
from convolutions import ROUNDS
from matmuls import LAYOUTS, check_matmul
from products import Product

TILED, GEMV, first = CpuTiled(), Gemv(), itemgetter(0)
DTYPES = "float32", "float32", "float16", "bfloat16", "float64"
#: Floats in a vector register, and registers: SSE, NEON, AVX2 and AVX-512.
PROCESSORS = (4, 16), (4, 32), (8, 16), (16, 32)


@pytest.mark.kernels
def test_tiles(cpu):
    """One kernel takes several slices, bands and blocks with a tail on each, and then less than one tile."""
    for sizes in (103, 523, 421), (5, 3, 7):
        check_matmul(TILED, cpu, first, sizes, ("rows", "columns", "unaligned"), "float32", "exact")


@pytest.mark.parametrize("sizes", [(1, 523, 2070), (27, 2070, 1)], ids=["sums of rows", "dot products"])
def test_a_matrix_and_a_vector(cpu, sizes):
    check_matmul(GEMV, cpu, first, sizes, ("rows", "rows", "rows"), "float32", kinds=["normal", "whole"])


@pytest.mark.oclgrind
@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "sizes"), [(TILED, (7, 9, 19)), (GEMV, (1, 9, 11)), (GEMV, (5, 11, 1))]
)
def test_a_tiny_case(cpu, algorithm, sizes):
    check_matmul(algorithm, cpu, first, sizes, ("dense", "dense", "dense"), kinds=["normal"])


@pytest.mark.slow
@pytest.mark.kernels
@pytest.mark.parametrize(
    ("algorithm", "sizes"), [(TILED, (5, 300_007, 6)), (GEMV, (1, 300_007, 9)), (GEMV, (5, 300_007, 1))]
)
def test_a_long_sum_goes_in_slices(cpu, algorithm, sizes):
    check_matmul(algorithm, cpu, first, sizes, ("dense", "dense", "dense"), "float32")


@pytest.mark.slow
@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(24 * ROUNDS))
def test_at_random(cpu, seed):
    rng = np.random.default_rng(seed)
    sizes = rng.choice([1, 2, 3, 4, 8, 17, 48, 49, 64, 197, 256, 257, 700], 3).tolist()
    algorithm, layouts = TILED, rng.choice([*LAYOUTS, "dense", "transposed"], 3).tolist()
    if seed % 3 == 0:
        side = int(rng.integers(2))
        algorithm, sizes[2 * side], layouts[1 - side] = GEMV, 1, rng.choice(["rows", "columns", "unaligned"])
    width, registers = PROCESSORS[seed % len(PROCESSORS)]
    device = restricted(cpu, vector_width=width, vector_registers=registers, compute_units=2 + seed % 5 * 4)
    check_matmul(
        algorithm, device, lambda found: found[rng.integers(len(found))], sizes, layouts, rng.choice(DTYPES)
    )


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ((512, 512, 512), "tiled(rows=6, vectors=2, swapped=False)"),
        ((4096, 512, 8), "tiled(rows=12, vectors=1, swapped=False)"),
        ((2, 512, 4096), "tiled(rows=2, vectors=4, swapped=False)"),
        ((1, 512, 512), "gemv(swapped=False)"),
        ((512, 512, 1), "gemv(swapped=True)"),
    ],
)
def test_the_default_suits_the_shape(device, sizes, expected):
    avx2 = replace(capabilities_of(device), kind="cpu", vector_width=8, vector_registers=16, compute_units=2)
    assert str(choices(Product("", 1, *sizes, "NN").problem("float32"), avx2)[0]) == expected
