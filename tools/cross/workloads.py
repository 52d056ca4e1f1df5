"""The problems whose kernels are compiled."""

from itertools import product

import numpy as np

from clconv.core.features import UNIT_FEATURES
from clconv.core.layout import Layout
from clconv.core.recipe import Launch, Recipe
from clconv.ops.matmul.problem import MatmulProblem
from clconv.runtime.features import self_test_source
from filter_sweep import problem_of
from modes import MODES, conv_problem
from training_layers import problem_for

PASSES = "forward", "input", "weight", "matmul", "blur", "self-test"
DTYPES = "float16", "float32", "tf32"

#: (stack, rows, K, columns): attention's two products, and one large one.
_PRODUCTS = (96, 197, 64, 197), (96, 197, 197, 64), (1, 1024, 1024, 1024)
#: The formats of `benchmarks/filters.py`, at its size and at a common one, and its filters.
_IMAGES = [
    f"{size}{form}" for size in ("4320x7680", "1080x1920") for form in ("x4:uint8", "x3:uint8", ":float32")
]
BLURS = [
    f"{image}:{kind}:{radius}" for image, kind, radius in product(_IMAGES, ("gaussian", "box"), (2, 8, 32))
]


def self_tests(device):
    """Pairs of a feature and its self-test's recipe. A device on which that does not build loses the feature."""
    for feature in filter(device.has, (*UNIT_FEATURES, "ptx", "mma", "wgmma", "large_local")):
        yield feature, Recipe((Launch(self_test_source(feature), "test", (), (1,), (128,)),))


def problems(device, layers, passes, dtypes, blurs):
    """Pairs of a label and a problem. `layers` maps row numbers to layers."""
    # Only the forward pass takes TF32, and only `mma` makes it differ from float32.
    stored = [dtype for dtype in dtypes if dtype != "tf32"]
    for row, layer in layers.items():
        for dtype in (dtypes if device.has("mma") else stored) if "forward" in passes else ():
            yield f"{row}: {layer} {dtype}", conv_problem(layer, MODES[dtype])
        for of, dtype in product((of for of in ("input", "weight") if of in passes), stored):
            yield f"{row}: {layer} {dtype} {of} gradient", problem_for(of, layer, dtype)
    for (stack, rows, k, columns), dtype in product(_PRODUCTS if "matmul" in passes else (), stored):
        shapes = (stack, rows, k), (stack, k, columns), (stack, rows, columns)
        layouts = (Layout.dense(shape, np.dtype(dtype)) for shape in shapes)
        yield f"matmul {stack}x{rows}x{k}x{columns} {dtype}", MatmulProblem(*layouts)
    for case in blurs if "blur" in passes else ():
        yield case, problem_of(case)
