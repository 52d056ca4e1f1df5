"""What one model's programs have built and checked, from which a program for other sizes can start."""

from collections.abc import Hashable

from ..core.recipe import Kernel, Recipe
from ..planning.choice import Choice
from ..runtime.fifo_cache import FifoCache
from .ir import Node

_LAYERS_KEPT, _KERNELS_KEPT, _CHOICES_KEPT = 4096, 4096, 4


class InUse:
    def __init__(self) -> None:
        #: The values of `Recipe.kernels`.
        self.kernels: FifoCache[frozenset[Kernel], bool] = FifoCache(_KERNELS_KEPT)
        self._choices: FifoCache[Hashable, list[tuple[int, Choice]]] = FifoCache(_LAYERS_KEPT)

    def note(self, node: Node, recipe: Recipe, choice: Choice | None) -> None:
        """Takes a step of a program for one size."""
        self.kernels.remember(recipe.kernels, True)
        if choice and len(earlier := self.choices_for(node)) < _CHOICES_KEPT:
            self._choices.remember(_layer_of(node), [*earlier, (node.output.size, choice)])

    def choices_for(self, node: Node) -> list[tuple[int, Choice]]:
        """The first few that were made for what looks like the same layer, each with its output's size."""
        return self._choices.get(_layer_of(node), [])


def _layer_of(node: Node) -> Hashable:
    """Equal for one layer at all sizes. Its ops have one family of algorithms, but may differ otherwise."""
    weight = node.inputs.get("weight")
    is_constant = weight is not None and weight.constant is not None
    return node.label, type(node.op).__name__, weight.shape if weight and is_constant else None
