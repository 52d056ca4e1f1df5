"""Builds recipes out of the forward algorithms' own."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from ...core.capabilities import Capabilities
from ...core.layout import Layout
from ...core.recipe import Argument, Launch, Operand, Packed, Recipe, Scratch, storage_bytes

#: What packing takes for a launch and, in units of `1 / Capabilities.memory_rate`, for each byte read and written.
_PACKING = {"cpu": (15e-6, 3.8, 1.0), "gpu": (3e-6, 0.0, 2.0)}
_PACKED = "packed"


def rewired(launch: Launch, change: Callable[[Argument], Argument]) -> Launch:
    """The launch with `change` applied to its arguments, and to those of its packing launches."""
    arguments = (
        replace(a, launch=rewired(a.launch, change)) if isinstance(a, Packed) else change(a)
        for a in launch.arguments
    )
    return replace(launch, arguments=tuple(arguments))


def on_views(recipe: Recipe, shifts: Mapping[str, int]) -> Recipe:
    """The recipe for operands that start so many elements into the arrays of their names."""

    def shifted(argument: Argument) -> Argument:
        if isinstance(argument, Operand):
            return Operand(argument.name, argument.shift + shifts.get(argument.name, 0))
        return argument

    return Recipe(tuple(rewired(launch, shifted) for launch in recipe.launches))


def in_sequence(recipes: Iterable[Recipe]) -> Recipe:
    """One recipe that runs these in order. Scratch memory of one name is shared, at the largest size asked for."""
    whole = [launch for recipe in recipes for launch in recipe.launches]
    asked = (a for launch in whole for a in launch.arguments if isinstance(a, Scratch))
    largest = {a.name: a.storage for a in sorted(asked, key=lambda a: storage_bytes(a.storage))}

    def shared(argument: Argument) -> Argument:
        if not isinstance(argument, Scratch):
            return argument
        if isinstance(argument.storage, int):
            return replace(argument, storage=largest[argument.name])
        return replace(argument, name=f"{argument.name} {argument.storage}")  # an image has one size

    return Recipe(tuple(rewired(launch, shared) for launch in whole))


def repacking(recipe: Recipe) -> Recipe:
    """The recipe that packs the weights into scratch memory on each run."""
    scratch = {packed: Scratch(f"{_PACKED} {i}", packed.storage) for i, packed in enumerate(recipe.packed)}
    packers = (replace(p.launch, arguments=(s, *p.launch.arguments)) for p, s in scratch.items())
    launches = (
        replace(launch, arguments=tuple(scratch[a] if isinstance(a, Packed) else a for a in launch.arguments))
        for launch in recipe.launches
    )
    return Recipe((*packers, *launches))


def is_packing(launch: Launch) -> bool:
    """Whether `repacking` made it. It then writes its first argument, and nothing else."""
    first = launch.arguments[0]
    return isinstance(first, Scratch) and first.name.startswith(_PACKED) and launch.kernel.startswith("pack")


def packing_seconds(recipe: Recipe, weight: Layout, device: Capabilities) -> float:
    launch, read, written = _PACKING[device.kind]
    packing = sum(launch + written * storage_bytes(p.storage) / device.memory_rate for p in recipe.packed)
    return packing + read * weight.nbytes / device.memory_rate
