"""Convolution for mobile GPUs, with the input and the weights in images."""

from collections.abc import Iterator
from typing import NamedTuple

from .....core import source
from .....core.capabilities import Capabilities
from .....core.element_types import FLOAT16, FLOAT32
from .....core.layout import ceil_div, round_up
from .....core.problem import Algorithm, Candidate
from .....core.recipe import Image, Launch, Recipe, Scratch, ints, storage_bytes
from ...packing import packed_weights
from ...params import kernel_params
from ...problem import ConvProblem

#: Sums are not blocked, so their rounding error grows with their length.
_LONGEST_SUM = 16384
#: Columns beyond a row's end are worked out in 32 bits.
_LONGEST_STRIDE = 2**16
#: A mobile GPU runs fewer work-items at once as each takes more registers.
_MOST_TEXELS_HELD = 16
#: A kernel with many registers may not get a larger work-group, whatever the device reports.
_GROUP = 64
_BLOCKS = ((4, 2), (4, 1), (7, 1), (2, 4), (2, 2), (2, 1), (1, 2), (1, 1))


class Block(NamedTuple):
    #: Pixels and slices of four output channels, for one work-item.
    columns: int
    own: int
    #: Work-items of a work-group that differ in their slices. The rest differ in their pixels.
    across: int


class Links(NamedTuple):
    """The images that a layer in a graph shares with its neighbours, which saves converting between them."""

    #: The image in which the layer before has left the input, and that for the layers after.
    source: Scratch | None = None
    target: Scratch | None = None
    writes_output: bool = True


class ImageConv(Algorithm[ConvProblem, Block]):
    name = "image"
    can_link_images = True

    def is_default_on(self, device: Capabilities) -> bool:
        return False

    def refusal(self, problem: ConvProblem, device: Capabilities) -> str | None:
        if not device.has("images"):
            return "needs images"
        if problem.dtype not in (FLOAT16, FLOAT32):  # the types of a texel
            return "takes float16 and float32"
        if problem.gemm_k > _LONGEST_SUM:
            return f"sums at most {_LONGEST_SUM:,} products"
        if problem.stride[1] > _LONGEST_STRIDE:
            return f"takes strides up to {_LONGEST_STRIDE:,}"
        width, height = device.max_image
        for what, image in (("input", input_image(problem)), ("weights", _weight_image(problem, 1))):
            if not _is_possible(image, device):
                return (
                    f"needs an image of {image.width}×{image.height} texels for the {what}, and this device "
                    f"takes at most {width}×{height}, within {device.max_buffer:,} bytes"
                )
        return None

    def candidates(self, problem: ConvProblem, device: Capabilities) -> Iterator[Candidate[Block]]:
        for columns, own in _BLOCKS:
            is_wasteful = own > 1 and 2 * own >= problem.out_channels
            if is_wasteful or columns >= 2 * problem.out_size[1]:
                continue
            if _is_possible(_weight_image(problem, own), device):
                for across in (1, 4, 16):
                    if across <= min(_tiles(problem, own), _group(device)):
                        block = Block(columns, own, across)
                        yield Candidate(block, _seconds(problem, device, block))

    def recipe(self, problem: ConvProblem, device: Capabilities, parameters: Block) -> Recipe:
        return linked_recipe(problem, device, parameters, Links())


def has_plain_slices(problem: ConvProblem) -> tuple[bool, bool]:
    """Whether its input's slices, and its output's, are simply each four channels. Only those can be linked."""
    is_one_run = problem.groups == 1 or _is_depthwise(problem)
    return is_one_run or problem.in_channels % 4 == 0, is_one_run or problem.out_channels % 4 == 0


def linked_recipe(problem: ConvProblem, device: Capabilities, block: Block, links: Links) -> Recipe:
    group, is_depthwise = _group(device), _is_depthwise(problem)
    common = kernel_params(problem, device, across_groups=is_depthwise)
    pixels, filters = input_image(problem), _weight_image(problem, block.own)
    packer, sizes = source.include(__file__, "image_pack.cl"), ints(filters.width, block.own, is_depthwise)
    weights = packed_weights(problem, device, packer, filters, filters.width * filters.height, *sizes)
    constants = source.defines(
        COLUMNS=block.columns, OWN=block.own, ACROSS=block.across, DOWN=group // block.across,
        ROW_TAPS=_row_taps(problem, block), IS_DEPTHWISE=is_depthwise, GROUP_SETS=_group_sets(problem),
        WRITES_OUTPUT=links.writes_output, TARGET_PARAMETER=", write_only image2d_t target" if links.target else "",
    )  # fmt: skip
    constants += f"#define PUT_TEXEL(at, texel) {'write_imagef(target, at, texel)' if links.target else ''}\n"
    text = common.source + constants + source.include(__file__, "image.cl")
    arguments = *common.arguments, links.source or Scratch("pixels", pixels)
    conversion = Launch(
        text, "to_image", arguments, (ceil_div(pixels.width, group), pixels.height), (group, 1)
    )
    arguments = *arguments, weights, *filter(None, [links.target])
    convolution = Launch(text, "conv", arguments, (_groups(problem, device, block),), (group,))
    return Recipe((convolution,) if links.source else (conversion, convolution))


def recipe_to_check(
    problem: ConvProblem, device: Capabilities, block: Block, *, writes_output: bool, reads_back: bool
) -> Recipe:
    """A layer that writes the next one's image. If it `reads_back`, a last launch copies that image to the output."""
    (batch, channels, height, width), group = problem.output.shape, _group(device)
    slices = ceil_div(channels, 4)
    target = Scratch("target", Image(slices * width, batch * height, problem.dtype))
    linked = linked_recipe(problem, device, block, Links(None, target, writes_output))
    common, groups = kernel_params(problem, device), ceil_div(problem.pixels * slices, group)
    text = common.source + source.include(__file__, "image_unlink.cl")
    copying = Launch(text, "from_image", (*common.arguments, target), (groups,), (group,))
    return Recipe(linked.launches + (copying,) * reads_back)


def _is_depthwise(problem: ConvProblem) -> bool:
    return problem.in_channels == problem.out_channels == 1


def _group_sets(problem: ConvProblem) -> int:
    return ceil_div(problem.groups, 4) if _is_depthwise(problem) else problem.groups


def _tiles(problem: ConvProblem, own: int) -> int:
    return _group_sets(problem) * ceil_div(problem.out_channels, 4 * own)


def input_image(problem: ConvProblem) -> Image:
    height, width = problem.in_size
    slices = _group_sets(problem) * ceil_div(problem.in_channels, 4)
    return Image(slices * width, problem.batch * height, problem.dtype)


def _weight_image(problem: ConvProblem, own: int) -> Image:
    taps = problem.taps[0] * problem.taps[1]
    if _is_depthwise(problem):
        return Image(taps, _group_sets(problem), problem.dtype)
    return Image(round_up(problem.in_channels, 4), _tiles(problem, own) * taps * own, problem.dtype)


def _is_possible(image: Image, device: Capabilities) -> bool:
    width, height = device.max_image
    return image.width <= width and image.height <= height and storage_bytes(image) <= device.max_buffer


def _group(device: Capabilities) -> int:
    return min(_GROUP, 1 << device.max_group.bit_length() - 1)


def _groups(problem: ConvProblem, device: Capabilities, block: Block) -> int:
    spots = problem.batch * problem.out_size[0] * ceil_div(problem.out_size[1], block.columns)
    return ceil_div(spots, _group(device) // block.across) * ceil_div(
        _tiles(problem, block.own), block.across
    )


def _row_taps(problem: ConvProblem, block: Block) -> int:
    """The taps that share their texels: a whole row where windows overlap and the registers allow, else 1."""
    taps, stride = problem.taps[1], problem.stride[1]
    held = (block.columns - 1) * stride + taps + block.columns * block.own
    return taps if problem.dilation[1] == 1 and stride < taps and held <= _MOST_TEXELS_HELD else 1


def _seconds(problem: ConvProblem, device: Capabilities, block: Block) -> float:
    """Counts a work-item's multiply-adds, with a texel worth sixteen."""
    taps, group = _row_taps(problem, block), _group(device)
    inputs = (block.columns - 1) * problem.stride[1] + taps if taps > 1 else block.columns
    weights = taps * block.own * min(problem.in_channels, 4)
    # Texels that the whole work-group reads come from the nearest cache.
    distinct = inputs / block.across + weights * block.across / group
    per_step = 4 * weights * block.columns + 16 * (inputs + weights + distinct)
    steps = problem.taps[0] * problem.taps[1] // taps * ceil_div(problem.in_channels, 4)
    items = max(_groups(problem, device, block) * group, 256 * device.cores)
    emulation = 8 * device.vector_width if device.kind == "cpu" else 1
    work = items * (steps * per_step + 40 * block.columns * block.own + 100) * emulation / device.fma_rate
    return work + (problem.least_bytes + 2 * storage_bytes(input_image(problem))) / device.memory_rate + 8e-6
