"""Lowers a graph to steps: each is a recipe, with the places of its operands. This touches no device memory."""

from dataclasses import replace
from typing import NamedTuple

from ..core.element_types import FLOAT32, FLOAT64
from ..core.errors import UnsupportedError
from ..core.layout import DType, Layout
from ..core.problem import Problem
from ..core.recipe import Recipe
from ..ops.conv.problem import ConvProblem
from ..planning.choice import Choice
from ..runtime.device import Device, capabilities_of, memory_of
from .builder import Graph
from .choosing import Chooser
from .ir import Node, Target
from .passes import optimise
from .passes.directions import running_backwards
from .passes.images import linked_recipes
from .passes.placement import Place, place_values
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
        self.chooser = Chooser(device, algorithm)


class Step(NamedTuple):
    """One node of the optimised graph, with the recipe that computes it."""

    node: Node
    places: dict[str, Place]
    recipe: Recipe
    #: Set if the planner chose the recipe, and None if the node wrote its own.
    problem: Problem | None = None
    choice: Choice | None = None


def lower(graph: Graph, context: LoweringContext) -> tuple[list[Step], list[Layout]]:
    """Optimises the graph, places its values and chooses its kernels. Returns the steps and the outputs' layouts."""
    device, target = context.device, context.target
    optimise(
        graph,
        context.weight_ranges,
        dtype=context.dtype,
        is_exact=target.is_exact,
        max_parameters=target.device.max_parameters,
    )
    for node in graph.nodes if not target.device.has("float64") else ():
        if any(value.dtype == FLOAT64 for value in (node.inputs | node.outputs).values()):
            raise UnsupportedError(f"{device.name} has no float64, which {node.label or node.op.name!r} uses")
    placed, outputs = place_values(graph)
    steps = []
    for node, places in placed:
        for place in places.values():
            memory_of(device).check(place.block.nbytes, f"an array of {node.label or node.op.name!r}")
        allowed = target._replace(allows_tf32=False, is_exact=True) if node.is_exact else target
        work = node.op.lower({name: place.layout for name, place in places.items()}, allowed)
        if isinstance(work, Recipe):
            steps.append(Step(node, places, work))
        else:
            choice, recipe = context.chooser.choose(work)
            steps.append(Step(node, places, recipe, work, choice))
    convolutions = {
        index: (step.problem, step.choice)
        for index, step in enumerate(steps)
        if isinstance(step.problem, ConvProblem) and step.choice
    }
    in_images = {i: (p, c.parameters) for i, (p, c) in convolutions.items() if c.algorithm.can_link_images}
    recipes = linked_recipes(placed, in_images, target.device)
    reversible = {index for index, (_, choice) in convolutions.items() if choice.algorithm.can_run_backwards}
    for index in running_backwards(placed, reversible):
        problem, choice = convolutions[index]
        recipes[index] = choice.recipe(replace(problem, runs_backwards=True), target.device)
    return [
        step._replace(recipe=recipes.get(index, step.recipe)) for index, step in enumerate(steps)
    ], outputs
