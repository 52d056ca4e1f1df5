"""The launches of non-maximum suppression. No count is compiled in, and the thresholds are read on the device."""

from ...core import source
from ...core.capabilities import Capabilities
from ...core.element_types import FLOAT32, c_name, suffix
from ...core.layout import Shape, ceil_div, round_up
from ...core.recipe import Arguments, Launch, Operand, Recipe, Scratch, ints, longs
from ..common.rounding import rounding_source
from ..indexing.launches import launch_of
from ..pointwise.nest import CPU_KERNEL, TASKS_PER_CORE

#: Indices, and the distances of the GPU's sort, must fit an int.
MOST_BOXES = 2**29

#: Each chunk takes two launches, even if the score threshold has left it no candidate.
_MOST_CHUNKS = {"cpu": 8, "gpu": 16}
_SHORTEST_CHUNK = {"cpu": 8192, "gpu": 1024}
_GPU_THREADS, _GROUPS_PER_CORE = 256, 8
#: A CPU compares a candidate with this many vectors of boxes before it looks at the outcome.
_BLOCK_VECTORS = 4


def suppression_recipe(
    shape: Shape, capacity: int, device: Capabilities, *, has_threshold: bool, has_centres: bool,
    chunks: int | None = None,
) -> Recipe:  # fmt: skip
    """All operands are dense. `shape` is that of "scores": (images, classes, length).

    It reads "boxes" (images, length, 4), and the single numbers "most" (int64), "overlap" and "threshold". For each
    image and class it writes one int32 to "counts", and that many of the `capacity` int32 of "kept".
    """
    (images, classes, length), is_cpu = shape, device.kind == "cpu"
    rows, width = images * classes, device.vector_width if is_cpu else 1
    chunk = ceil_div(
        length, chunks or min(max(length // _SHORTEST_CHUNK[device.kind], 1), _MOST_CHUNKS[device.kind])
    )
    lanes, block = c_name(FLOAT32, width), _BLOCK_VECTORS * width
    text = rounding_source([lanes], device)
    text += source.defines(lanes_t=lanes, mask_t=f"int{suffix(width)}", divide=f"divide_{lanes}")
    if is_cpu:
        threads, tasks = 1, TASKS_PER_CORE * device.compute_units
        sorters = spare_rows = min(rows, tasks)
        text += source.defines(KERNEL=CPU_KERNEL, WIDTH=width, BLOCK=block)
        text += f"#define load_vector(p) vload{width}(0, p)\n" + source.include(__file__, "cpu.cl")
    else:
        threads, tasks = min(_GPU_THREADS, device.max_group), _GROUPS_PER_CORE * device.cores
        sorters, spare_rows = rows, 0
        text += source.defines(THREADS=threads) + source.include(__file__, "gpu.cl")
    room = round_up(min(chunk, capacity), block)
    arguments: Arguments = (
        *map(Operand, ("boxes", "scores", "most", "overlap", "threshold", "kept", "counts")),
        Scratch("keys", (rows + spare_rows) * length * 8), Scratch("progress", rows * 8),
        Scratch("fresh", rows * room * (5 if is_cpu else 4) * FLOAT32.itemsize),
        *longs(rows), *ints(classes, length, capacity, room, has_threshold, has_centres),
    )  # fmt: skip

    def launch(kernel: str, groups: int, first: int = 0) -> Launch:
        return Launch(text, kernel, (*arguments, *ints(first, first + chunk)), (groups,), (threads,))

    launches = [launch("sort_candidates", sorters)]
    for first in range(0, length, chunk):
        launches.append(launch("select_boxes", rows, first))
        if (later := length - first - chunk) > 0:
            launches.append(
                launch("screen_boxes", rows * min(ceil_div(tasks, rows), ceil_div(later, threads)), first)
            )
    return Recipe(tuple(launches))


def listing_recipe(shape: Shape, total: int, device: Capabilities) -> Recipe:
    """`shape` is that of "kept". "ends" has an int64 for each image and class, and "output" is (total, 3) of int64."""
    images, classes, capacity = shape
    arguments: Arguments = (
        *map(Operand, ("kept", "ends", "output")), *longs(images * classes), *ints(classes, capacity), *longs(total)
    )  # fmt: skip
    return Recipe((launch_of(source.include(__file__, "list.cl"), "list_boxes", arguments, total, device),))
