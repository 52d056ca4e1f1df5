"""The GPUs' tiled matrix products. Tensor cores are emulated, unless the default device has them."""

from dataclasses import replace
from operator import itemgetter

import numpy as np
import pytest

from clconv.ops.matmul.gpu.tensor_cores import MmaMatmul, WgmmaMatmul
from clconv.ops.matmul.gpu.tiled import TiledMatmul
from clconv.planning.choice import choices
from clconv.runtime.device import capabilities_of
from convolutions import ROUNDS
from cross.targets import TARGETS
from matmuls import LAYOUTS, check_matmul
from products import PRODUCTS, Product

TILED, MMA, WGMMA = TiledMatmul(), MmaMatmul(), WgmmaMatmul()
slow, smallest = pytest.mark.slow, min


def most_split(settings):
    found = max(settings, key=lambda tile: (tile.split_k, -tile.rows * tile.columns))
    assert found.split_k > 1
    return found


def at_random(rng):
    return lambda settings: settings[rng.integers(len(settings))]


def random_sizes_and_layouts(rng):
    sizes = rng.choice([1, 4, 24, 49, 50, 68, 136, 197], 3).tolist()
    sizes[1] *= int(rng.choice([1, 1, 1, 3]))
    return sizes, rng.choice([*LAYOUTS, "dense", "transposed"], 3).tolist()


@pytest.fixture
def on_tensor_cores(request, device, algorithm):
    return device if capabilities_of(device).has(algorithm.name) else request.getfixturevalue("emulated")


@pytest.mark.kernels
def test_multiply_adds_with_split_k(gpu):
    check_matmul(TILED, gpu, most_split, (37, 301, 21), ("transposed", "rows", "dense"), "float32", "exact")


@pytest.mark.oclgrind
@pytest.mark.thorough
def test_a_tiny_case(gpu):
    check_matmul(TILED, gpu, smallest, (9, 37, 6), ("dense", "dense", "dense"), kinds=["normal"])


@slow
@pytest.mark.kernels
def test_a_long_sum_goes_in_blocks(gpu):
    check_matmul(TILED, gpu, smallest, (5, 100_003, 6), ("dense", "dense", "dense"), "float32")


@slow
@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(12 * ROUNDS))
def test_multiply_adds_at_random(gpu, seed):
    rng = np.random.default_rng(seed)
    dtypes = ["float32", "float16", "bfloat16"] + ["float64"] * capabilities_of(gpu).has("float64")
    check_matmul(TILED, gpu, at_random(rng), *random_sizes_and_layouts(rng), dtypes[seed % len(dtypes)])


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("algorithm", "pick", "sizes", "layouts", "dtype"),
    [
        (MMA, most_split, (37, 297, 24), ("dense", "dense", "rows"), "float16"),
        (MMA, smallest, (36, 134, 21), ("transposed", "transposed", "dense"), "float32"),
        (WGMMA, smallest, (68, 200, 21), ("transposed", "transposed", "dense"), "bfloat16"),
    ],
    ids=["mma", "tf32", "wgmma"],
)
def test_tensor_cores(on_tensor_cores, algorithm, pick, sizes, layouts, dtype):
    check_matmul(algorithm, on_tensor_cores, pick, sizes, layouts, dtype, "high", kinds=["normal", "whole"])


@slow
@pytest.mark.parametrize("algorithm", [MMA, WGMMA], ids=["mma", "wgmma"])
@pytest.mark.parametrize("seed", range(12 * ROUNDS))
def test_tensor_cores_at_random(on_tensor_cores, algorithm, seed):
    rng = np.random.default_rng(seed)
    dtype = ("float16", "bfloat16", "float32" if algorithm is MMA else "float16")[seed % 3]
    sizes, layouts = random_sizes_and_layouts(rng)
    check_matmul(
        algorithm, on_tensor_cores, at_random(rng), sizes, layouts, dtype, "high", ["normal", "whole"]
    )


@pytest.mark.parametrize(
    ("target", "dtype", "precision", "has_fast_unit", "expected"),
    [
        ("sm_90", "float16", "highest", False, "wgmma"),
        ("sm_90", "float32", "high", False, "mma"),
        ("sm_90", "float32", "highest", False, "tiled"),
        ("sm_89", "float32", "high", False, "mma"),
        ("sm_89", "bfloat16", "highest", True, "mma"),
        ("gfx1100", "float16", "highest", True, "matrix_unit"),
        ("gfx1100", "float16", "highest", False, "tiled"),
        ("strict", "float32", "high", False, "tiled"),
    ],
)
def test_the_default_for_a_large_product(target, dtype, precision, has_fast_unit, expected):
    device = replace(TARGETS[target].device, has_fast_unit=has_fast_unit)
    problem = Product("large", 8, 2048, 2048, 2048, "TN").problem(dtype, precision)
    assert choices(problem, device)[0].algorithm.name == expected


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_few_long_sums_are_split_and_tiny_matrices_take_no_tiles(dtype):
    named, hopper = {product.name: product.problem(dtype) for product in PRODUCTS}, TARGETS["sm_90"].device
    gram, tiny = (
        choices(problem, hopper)[0] for problem in itemgetter("Gram matrix", "tiny matrices")(named)
    )
    assert gram.parameters.split_k >= 16
    assert tiny.algorithm.name == "batched"
