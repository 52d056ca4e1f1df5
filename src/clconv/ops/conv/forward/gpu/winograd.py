"""Winograd's method on a GPU: a transform, the portable matrix product for each point, and a transform back."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from .....core import source
from .....core.capabilities import Capabilities
from .....core.element_types import accumulator_type
from .....core.layout import CHANNELS_LAST, Array, Layout, ceil_div
from .....core.precision import NOT_EXACT
from .....core.recipe import Argument, Launch, Operand, Recipe, Scratch, ints
from .....core.window import Window
from ....common.fma_loop import Tile
from ....common.gpu_costs import Counts
from ...params import kernel_params
from ...problem import ConvProblem
from ...winograd_matrices import transforms
from . import implicit_gemm
from .costs import ForwardGpuAlgorithm
from .implicit_gemm import ImplicitGemm
from .spacing import spaced_blocks

#: For each number of taps, the sides of the output tiles.
_OUTPUTS = {3: (4, 2), 5: (4, 2)}
_MAX_SCRATCH_BYTES = 2**30
_THREADS = 128
_PRODUCT_TILES = 4


class Setting(NamedTuple):
    outputs: int
    # The rest is the matrix product's tile.
    rows: int
    columns: int
    tile_k: int
    own_rows: int
    own_columns: int


class GpuWinograd(ForwardGpuAlgorithm[Setting]):
    name = "winograd"

    def refusal(self, problem: ConvProblem, device: Capabilities) -> str | None:
        if device.kind != "gpu":
            return "is for GPUs in this form"
        if problem.is_exact:
            return NOT_EXACT
        if problem.stride != (1, 1) or problem.taps not in [(taps, taps) for taps in _OUTPUTS]:
            return "takes 3×3 and 5×5 kernels at stride 1"
        if min(problem.in_channels, problem.out_channels) < 3:
            return "needs at least three input and output channels in a group"
        return (
            None if any(self.settings(problem, device)) else "would need too much memory, or round too much"
        )

    def settings(self, problem: ConvProblem, device: Capabilities) -> Iterator[Setting]:
        for outputs in _OUTPUTS[problem.taps[0]]:
            products = _products(problem, outputs)
            fits = max(products.input.nbytes, products.output.nbytes) <= min(
                _MAX_SCRATCH_BYTES, device.max_buffer
            )
            if fits and _error(problem, outputs) <= problem.tolerance:
                tiles = (c for c in ImplicitGemm().candidates(products, device) if c.parameters.split_k == 1)
                for tile, _ in sorted(tiles, key=lambda c: c.seconds)[:_PRODUCT_TILES]:
                    yield Setting(outputs, *tile[:-1])

    def counts(self, problem: ConvProblem, device: Capabilities, parameters: Setting) -> Counts:
        products = _products(problem, parameters.outputs)
        copied = problem.least_bytes + products.input.nbytes + products.output.nbytes
        return (
            ImplicitGemm().counts(products, device, Tile(*parameters[1:]))._replace(copied=copied, launches=3)
        )

    def recipe(self, problem: ConvProblem, device: Capabilities, parameters: Setting) -> Recipe:
        outputs, tile = parameters.outputs, Tile(*parameters[1:])
        products, matrices = _products(problem, outputs), transforms(outputs, problem.taps[0])
        sizes = source.defines(OUTPUTS=outputs, POINTS=len(matrices.input), TAPS=problem.taps[0])
        before = Scratch("transformed", products.input.nbytes, like_operand=True)
        after = Scratch("products", products.output.nbytes, like_operand=True)
        zeros = Scratch("zero windows", products.pixels * problem.input.shape[1] * 2)

        view = sizes + _rows("weight_row", matrices.weight) + source.include(__file__, "winograd_pack.cl")
        weights = implicit_gemm.weights(products, device, tile, origin=problem, view=view)
        (product,) = implicit_gemm.launches(products, device, tile, weights)
        wiring: dict[Argument, Argument] = {Operand("input"): before, Operand("output"): after}
        product = replace(product, arguments=tuple(wiring.get(a, a) for a in product.arguments))

        common, threads = kernel_params(problem, device), min(_THREADS, device.max_group)
        text = (
            common.source + sizes + _rows("input_row", matrices.input) + _rows("output_row", matrices.output)
        )
        text += source.include(__file__, "winograd.cl")

        def transform(kernel: str, points: Scratch, channels: int) -> Launch:
            arguments = *common.arguments, points, zeros, *ints(*_grid(problem, outputs))
            return Launch(
                text, kernel, arguments, (ceil_div(products.pixels * channels, threads),), (threads,)
            )

        first = transform("transform_input", before, problem.input.shape[1])
        return Recipe((first, product, transform("transform_output", after, problem.output.shape[1])))


def _grid(problem: ConvProblem, outputs: int) -> list[int]:
    return [spaced_blocks(problem.out_size[axis], outputs, problem.dilation[axis]) for axis in (0, 1)]


def _products(problem: ConvProblem, outputs: int) -> ConvProblem:
    """The products as a 1×1 layer, with a pixel for each tile and a group for each point."""
    tiles, acc_type = problem.batch * math.prod(_grid(problem, outputs)), accumulator_type(problem.dtype)
    groups = (outputs + problem.taps[0] - 1) ** 2 * problem.groups
    x, y = (
        Layout.dense((1, groups * channels, 1, tiles), acc_type, CHANNELS_LAST)
        for channels in (problem.in_channels, problem.out_channels)
    )
    weight = Layout.dense((y.shape[1], problem.in_channels, 1, 1), acc_type)
    return ConvProblem(x, weight, y, windows=(Window(), Window()), groups=groups)


def _error(problem: ConvProblem, outputs: int) -> float:
    """A safe bound on the error: the rounding of a plain sum over the channels, as the transforms magnify it."""
    rounding = 2.0**-24 if accumulator_type(problem.dtype).itemsize == 4 else 2.0**-53
    return (
        transforms(outputs, problem.taps[0]).error_growth ** 2 * rounding * math.sqrt(problem.in_channels) / 2
    )


def _rows(name: str, matrix: Array) -> str:
    """A function for one row of `matrix` times the values that lie `step` apart, without its zeros."""
    cases = "".join(
        f"    if (row == {row}) return "
        + " + ".join(f"{source.literal(c)} * v[{i} * step]" for i, c in enumerate(coefficients) if c)
        + ";\n"
        for row, coefficients in enumerate(matrix)
    )
    return f"inline acc_t {name}(int row, const acc_t *v, int step) {{\n{cases}    return 0;\n}}\n"
