"""The problems whose kernels are compiled."""

from fnmatch import fnmatchcase
from itertools import product

import numpy as np

from clconv.core.element_types import dtype_named
from clconv.core.features import UNIT_FEATURES
from clconv.core.layout import Layout
from clconv.core.recipe import Launch, Recipe
from clconv.ops.attention.gradient.problem import AttentionGradientProblem
from clconv.ops.attention.problem import AttentionProblem
from clconv.ops.filter.dense.dense import DenseProblem
from clconv.ops.filter.rank.problem import RankProblem
from clconv.runtime.features import self_test_source
from filter_sweep import problem_of
from modes import MODES, conv_problem
from products import PRODUCTS
from training_layers import problem_for

PASSES = "forward", "input", "weight", "matmul", "attention", "blur", "rank", "fft", "self-test"
DTYPES = "float16", "bfloat16", "float32", "tf32"

#: (heads, tokens, head size, whether it has a bias): ViT's, Swin's windows, a diffusion U-Net's, and wide heads.
_ATTENTIONS = (96, 197, 64, False), (768, 49, 32, True), (16, 4096, 40, False), (16, 1024, 128, False)
#: The formats of `benchmarks/filters.py`, at its size and at a common one, and its filters.
_IMAGES = [
    f"{size}{form}" for size in ("4320x7680", "1080x1920") for form in ("x4:uint8", "x3:uint8", ":float32")
]
_BLURS = [
    f"{image}:{kind}:{radius}" for image, kind, radius in product(_IMAGES, ("gaussian", "box"), (2, 8, 32))
]
#: The side of a square window and the rank: medians and maxima.
_RANKS = (3, 4), (5, 12), (9, 40), (15, 112), (31, 480), (5, 24), (51, 2600)
#: An input's shape and a large window's.
_WINDOWS = ((1, 2160, 3840), (1, 101, 101)), ((64, 256, 256), (31, 31, 31)), ((1, 1, 2880000), (1, 1, 4000))


#: Patterns for the labels of the sample. It has each family of kernel, and each kind that is short of registers.
_SAMPLE = (
    "0: * float32", "0: * float16 input gradient",  # a 7×7 stem
    "3: * float16 input gradient",  # 1×1
    "10: * float16", "10: * float16 weight gradient",  # 3×3
    "10: * bfloat16",
    "12: * float32", "12: * tf32",  # 3×3 at stride 2
    "31: * float16", "31: * float32 weight gradient",  # depthwise 7×7
    "matmul 384x197x197x* float16", "matmul 1x4096x* bfloat16", "matmul 1x4096x* float32",
    "attention 96x* float16",
    "1080x1920x4:uint8:gaussian:8", "4320x7680:float32:gaussian:32", "4320x7680x4:uint8:box:2",
)  # fmt: skip


def is_in_sample(label):
    return any(fnmatchcase(label, pattern) for pattern in _SAMPLE)


def self_tests(device):
    """Pairs of a feature and its self-test's recipe. A device on which that does not build loses the feature."""
    for feature in filter(device.has, (*UNIT_FEATURES, "ptx", "mma", "wgmma", "large_local")):
        yield feature, Recipe((Launch(self_test_source(feature), "test", (), (1,), (128,)),))


def problems(device, layers, passes, dtypes):
    """Pairs of a label and a problem. `layers` maps row numbers to layers."""
    # Only the forward pass and matmul take TF32, and only `mma` makes it differ from float32.
    stored = [dtype for dtype in dtypes if dtype != "tf32"]
    multiplied = dtypes if device.has("mma") else stored
    for row, layer in layers.items():
        for dtype in multiplied if "forward" in passes else ():
            yield f"{row}: {layer} {dtype}", conv_problem(layer, MODES[dtype])
        for of, dtype in product((of for of in ("input", "weight") if of in passes), stored):
            yield f"{row}: {layer} {dtype} {of} gradient", problem_for(of, layer, dtype)
    for sizes, dtype in product(PRODUCTS * ("matmul" in passes), multiplied):
        yield f"matmul {sizes} {dtype}", sizes.problem(MODES[dtype].dtype, MODES[dtype].precision)
    for (heads, tokens, size, has_bias), dtype in product(_ATTENTIONS * ("attention" in passes), stored):
        rows, scores = (Layout.dense((heads, tokens, n), dtype_named(dtype)) for n in (size, tokens))
        problem = AttentionProblem(rows, rows, rows, rows, size**-0.5, scores if has_bias else None)
        yield f"attention {heads}x{tokens}x{size} {dtype}", problem
        yield f"attention gradient {heads}x{tokens}x{size} {dtype}", AttentionGradientProblem.of(problem)
    for case in _BLURS if "blur" in passes else ():
        yield case, problem_of(case)
    for (side, rank), dtype in product(_RANKS * ("rank" in passes), map(dtype_named, ("uint8", "float32"))):
        window, before = (1, 1, side, side), (0, 0, side // 2, side // 2)
        problem = RankProblem(
            (1, 1, 4320, 7680, 1), dtype, window, before, ("reflect",) * 4, bytes(dtype.itemsize), rank
        )
        yield f"rank {rank} of {side}x{side} {dtype}", problem
    for shape, window in _WINDOWS if "fft" in passes else ():
        array, window = Layout.dense((1, 1, *shape, 1), dtype_named("float32")), (1, 1, *window)
        weights, centre = np.full(window, 0.1).tobytes(), tuple(size // 2 for size in window)
        yield (
            f"window {window[2:]} of {shape}",
            DenseProblem(array, array, weights, window, centre, ("reflect",) * 5),
        )
