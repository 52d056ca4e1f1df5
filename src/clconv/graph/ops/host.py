"""A node that the host computes, between the launches of a program."""

from collections.abc import Callable, Mapping

from ...core.layout import Array, Layout, Shape
from ...core.recipe import Recipe
from ..ir import Op, Target


class OnHost(Op):
    """`function` takes the inputs and gives the results, by name. The program waits for the device to call it."""

    keeps_float32 = True

    def __init__(
        self,
        name: str,
        function: Callable[[Mapping[str, Array]], Mapping[str, Array]],
        inputs: frozenset[str],
    ) -> None:
        self._name, self.function = name, function
        self.wide_inputs = inputs  # type: ignore[misc]

    @property
    def name(self) -> str:
        return f"{self._name} on the host"

    @property
    def is_step(self) -> bool:
        """It may be a ranking, for all that is known."""
        return True

    def lower(self, layouts: Mapping[str, Layout], target: Target) -> Recipe:
        return Recipe(())

    def order(self, name: str, shape: Shape, layouts: Mapping[str, Layout]) -> Shape:
        return tuple(range(len(shape)))
