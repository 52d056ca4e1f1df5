"""Lowers a graph to steps: each is a recipe, with the places of its operands. This touches no device memory."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from ..core.element_types import FLOAT32, FLOAT64
from ..core.errors import UnsupportedError
from ..core.layout import DType, Layout
from ..core.problem import Problem
from ..core.recipe import Recipe
from ..ops.conv.problem import ConvProblem
from ..planning import planner
from ..planning.bar import start_bar
from ..planning.building import Builds
from ..planning.checking import attempt_at
from ..planning.choice import Choice
from ..runtime.device import Device, capabilities_of, memory_of
from ..runtime.fallback import Attempt, first_without_failure, known_failure
from .builder import Graph
from .checking import linked_attempt, plain_attempts
from .choosing import Chooser
from .in_use import InUse
from .ir import Node, Target
from .lengths import hint_of
from .passes import optimise
from .passes.directions import running_backwards
from .passes.images import image_links
from .passes.placement import Place, Placed, place_values
from .passes.ranges import WeightRanges


class LoweringContext:
    """The options for lowering one model's graphs, and the caches that those graphs share.

    `algorithm` is forced on every layer that it can run.
    """

    def __init__(
        self, device: Device, *, dtype: DType = FLOAT32, allows_tf32: bool = False, is_exact: bool = False,
        algorithm: str | None = None,
    ) -> None:  # fmt: skip
        self.device, self.dtype = device, dtype
        self.target = Target(capabilities_of(device), allows_tf32, is_exact)
        self.weight_ranges = WeightRanges()
        self.chooser, self.in_use = Chooser(device, algorithm), InUse()

    def target_for(self, node: Node) -> Target:
        return self.target._replace(allows_tf32=False, is_exact=True) if node.is_exact else self.target


class Step(NamedTuple):
    """One node of the optimised graph, with the recipe that computes it."""

    node: Node
    places: dict[str, Place]
    attempt: Attempt
    #: Set if the planner chose the recipe, and None if the node wrote its own.
    problem: Problem | None = None
    choice: Choice | None = None

    @property
    def recipe(self) -> Recipe:
        return self.attempt.recipe


def place(graph: Graph, context: LoweringContext) -> tuple[list[Placed], list[Layout]]:
    """Optimises the graph and places its values, whatever kernels will run. Also returns the outputs' layouts."""
    device, target = context.device, context.target
    optimise(graph, context.weight_ranges, target.device, dtype=context.dtype, is_exact=target.is_exact)
    for node in graph.nodes if not target.device.has("float64") else ():
        if any(value.dtype == FLOAT64 for value in (node.inputs | node.outputs).values()):
            raise UnsupportedError(
                f"{device.name} has no float64, which {node.label or node.op.name!r} uses; "
                "give it float32 inputs, or choose another device"
            )
    placed, outputs = place_values(graph)
    for node, places in placed:
        for where in places.values():
            memory_of(device).check(
                hint_of(where.block.nbytes), f"an array of {node.label or node.op.name!r}"
            )
    return placed, outputs


@contextmanager
def compiling(device: Device) -> Iterator[Callable[[Step], Step]]:
    """Yields a function that begins to compile a step's kernels, and returns the step. The block's end waits."""
    steps: list[Step] = []
    with start_bar() as progress, Builds(device, progress=progress, loads_early=True) as builds:

        def begin(step: Step) -> Step:
            steps.append(step)
            if not planner.tunes_every_call():  # compiling would disturb the tuner's timings
                builds.add(step.recipe.sources)
            return step

        yield begin
        builds.add(source for step in steps for source in step.recipe.sources)
        builds.finish()


def lower(
    placed: Sequence[Placed],
    context: LoweringContext,
    on_chosen: Callable[[Step], object] = lambda step: None,
) -> list[Step]:
    """Chooses kernels that are not known to fail. After a failure it is called again.

    `on_chosen` gets each step as soon as its kernels are settled, unless that takes the other steps.
    """
    device, steps = context.device, list[Step]()
    for node, places in placed:
        steps.append(step := lower_node(node, places, context))
        if not (step.choice and step.choice.algorithm.can_link_images):
            on_chosen(step)
    convolutions = {
        index: (step.problem, step.choice)
        for index, step in enumerate(steps)
        if isinstance(step.problem, ConvProblem) and step.choice
    }
    attempts = _linked_attempts(placed, convolutions, device)
    reversible = {index for index, (_, choice) in convolutions.items() if choice.algorithm.can_run_backwards}
    for index in running_backwards(placed, reversible):
        problem, choice = convolutions[index]
        backwards = attempt_at(replace(problem, runs_backwards=True), choice, device)
        if not known_failure(backwards.recipe, device):
            attempts[index] = backwards
    return [step._replace(attempt=attempts.get(index, step.attempt)) for index, step in enumerate(steps)]


def lower_node(node: Node, places: dict[str, Place], context: LoweringContext) -> Step:
    device, layouts = context.device, {name: where.layout for name, where in places.items()}
    target = context.target_for(node)
    work = node.op.lower(layouts, target)
    if isinstance(work, Recipe):
        attempts = plain_attempts(node.op, node.inputs, layouts, target, device, work)
        return Step(node, places, first_without_failure(attempts, device, node.op.name))
    choice, recipe = context.chooser.choose(work)
    return Step(node, places, attempt_at(work, choice, device, recipe), work, choice)


def _linked_attempts(
    placed: Sequence[Placed], convolutions: Mapping[int, tuple[ConvProblem, Choice]], device: Device
) -> dict[int, Attempt]:
    """For the layers that pass values on in images. One whose linked kernel has failed runs unlinked."""
    layers = {
        index: problem
        for index, (problem, choice) in convolutions.items()
        if choice.algorithm.can_link_images
    }
    while True:
        attempts = {
            index: linked_attempt(*convolutions[index], links, device)
            for index, links in image_links(placed, layers).items()
        }
        failed = {index for index, attempt in attempts.items() if known_failure(attempt.recipe, device)}
        if not failed:
            return attempts
        layers = {index: problem for index, problem in layers.items() if index not in failed}
