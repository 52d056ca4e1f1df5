"""Gathers the casts and packs of weights that change, as in training, into a few launches ahead of their layers.

Each takes a GPU less time than its launch takes the host. They depend only on the program's inputs and on each other,
so they can run early. So can other small maps of that kind, such as those that draw the masks of stochastic depth.
Small maps whose results only the caller reads are gathered at the end.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..core.layout import Layout
from ..core.recipe import Argument, Kernel, Launch, Operand, Recipe, Scratch
from ..ops.common.batch import batch_launch, batches
from ..ops.conv.composing import is_packing, rewired
from ..runtime.device import Device, capabilities_of
from ..runtime.fallback import Attempt, known_failure
from ..runtime.trust import needs_checks
from .ir import Node, Op, Value
from .lowering import Step
from .ops.elementwise import Loop
from .ops.products import Product
from .passes.placement import Block, Place

#: The results of early launches wait in memory together. Beyond this many bytes, later ones start a new set.
_MOST_WAITING_BYTES = 2**27
#: A launch that writes more keeps the device busy for longer than it takes the host.
_LARGEST_RESULT = 2**23
#: The most elements of a map that waits for the end, since its operands stay in memory until then.
_LARGEST_FINAL = 2**16


@dataclass(frozen=True)
class Batch(Op):
    """Stands for a batch in profiles."""

    kernel: str

    @property
    def name(self) -> str:
        return f"batched_{self.kernel}"


def with_batches(steps: list[Step], device: Device) -> list[Step]:
    """The same work in fewer launches. A driver whose kernels need checks gets none, since a batch has no reference."""
    weights_change = any(isinstance(step.node.op, Product) and step.node.op.weights_change for step in steps)
    if not weights_change or capabilities_of(device).kind != "gpu" or needs_checks(device._handle):
        return steps
    early, last, rearranged, remaining = _Mover(device), _Mover(device), list[Step](), list[Step]()
    read = {step.places[name].block for step in steps for name in step.node.inputs}
    for step in steps:
        if not (_is_final(step, read) and last.took_map(step)) and not early.took_map(step):
            remaining.append(early.without_packing(step))
        if early.waiting_bytes > _MOST_WAITING_BYTES or step is steps[-1]:
            rearranged += [*early.taken(step.node), *remaining]
            remaining = []
    rearranged += last.taken(steps[-1].node)
    has_failed = any(known_failure(step.recipe, device) for step in rearranged if type(step.node.op) is Batch)
    return steps if has_failed else rearranged


def _is_final(step: Step, read: set[Block]) -> bool:
    """Whether its arrays are small, and only the caller reads its results."""
    is_small = all(where.layout.size <= _LARGEST_FINAL for where in step.places.values())
    return is_small and read.isdisjoint(step.places[name].block for name in step.node.outputs)


class _Mover:
    def __init__(self, device: Device) -> None:
        self.device, self.waiting_bytes = device, 0
        #: The launches that were taken from their steps, by their level and their kernel.
        self.launches: dict[tuple[int, Kernel], list[Launch]] = defaultdict(list)
        #: Their arrays, under names that are unique in the program.
        self.places: dict[str, Place] = {}
        #: For a block that such launches write, the longest chain of them that leads to it.
        self.levels: dict[Block, int] = {}
        #: The blocks that the other launches write.
        self.late: set[Block] = set()

    def took_map(self, step: Step) -> bool:
        """Takes the whole step, if it is a small map that reads nothing from the steps that stay."""
        is_map = isinstance(step.node.op, Loop) and not step.node.op.stages[0].reduced
        return is_map and self._take(step.recipe.launches[0], step.places, list(step.node.outputs))

    def without_packing(self, step: Step) -> Step:
        """Takes the launches that pack its weights, where those are ready in time. The rest of the step stays."""
        launches = step.recipe.launches
        self.late.update(step.places[name].block for name in step.node.outputs)
        places, renamed, kept = dict(step.places), dict[Argument, Argument](), list[Launch]()
        for launch in launches:
            packed = launch.arguments[0]
            if is_packing(launch) and isinstance(packed, Scratch) and isinstance(packed.storage, int):
                # The phases of a transposed convolution pack into one scratch in turn, so each gets a new one.
                own = replace(packed, name=f"early {len(self.places)}", is_placed=True)
                place = Place(Block(packed.storage), Layout.dense((packed.storage,), np.dtype(np.uint8)))
                renamed.pop(packed, None)
                alone = replace(launch, arguments=(own, *launch.arguments[1:]))
                if self._take(alone, places | {own.name: place}, [own.name]):
                    renamed[packed], places[own.name] = own, place
                    continue
            kept.append(rewired(launch, lambda a: renamed.get(a, a) if isinstance(a, Scratch) else a))
        if len(kept) == len(launches):
            return step
        return step._replace(places=places, attempt=Attempt(step.attempt.label, Recipe(tuple(kept))))

    def _take(self, launch: Launch, places: dict[str, Place], written: Sequence[str]) -> bool:
        if any(isinstance(argument, Scratch) and not argument.is_placed for argument in launch.arguments):
            return False
        names = [argument.name for argument in launch.arguments if isinstance(argument, Operand | Scratch)]
        read = [places[name].block for name in names if name not in written]
        nbytes = sum(places[name].layout.nbytes for name in written)
        if nbytes > _LARGEST_RESULT or not self.late.isdisjoint(read):
            return False
        level, prefix = 1 + max((self.levels.get(block, 0) for block in read), default=0), len(self.places)
        for block in (places[name].block for name in written):
            self.levels[block] = max(level, self.levels.get(block, 0))
        self.places |= {f"{prefix} {name}": places[name] for name in names}
        unique = rewired(
            launch, lambda a: replace(a, name=f"{prefix} {a.name}") if isinstance(a, Operand | Scratch) else a
        )
        self.launches[level, launch.identity].append(unique)
        self.waiting_bytes += nbytes
        return True

    def taken(self, like: Node) -> Iterator[Step]:
        """Steps for the launches that were taken since the last call."""
        limits = capabilities_of(self.device)
        for _, alike in sorted(self.launches.items(), key=lambda item: item[0][0]):
            for members in batches(alike, limits):
                launch = batch_launch(members, limits) if len(members) > 1 else members[0]
                names = [a.name for a in launch.arguments if isinstance(a, Operand | Scratch)]
                largest = max(names, key=lambda name: self.places[name].layout.size)
                layout = self.places[largest].layout
                result = Value(next(iter(like.outputs.values())).graph, layout.shape, layout.dtype)
                node = Node(Batch(members[0].kernel), {}, {largest: result}, f"{len(members)} launches")
                attempt = Attempt(f"the kernel for {node.op.name}", Recipe((launch,)))
                yield Step(node, {name: self.places[name] for name in names}, attempt)
        self.launches.clear()
        self.levels.clear()
        self.waiting_bytes = 0
