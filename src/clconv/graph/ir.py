"""The IR: typed values, the nodes that make them, and the interface of a kind of node."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from ..core.capabilities import Capabilities
from ..core.comparison import Expected
from ..core.layout import Array, DType, Layout, Shape, channels_last
from ..core.problem import Problem
from ..core.recipe import Recipe
from .constants import Constant
from .lengths import Computed

if TYPE_CHECKING:
    from .builder import Graph


class Value:
    """An array of known shape and type: an input, a constant or a node's result. Layouts come later.

    In a graph with symbols, its shape may hold `Length`s. See `builder/varying.py` for `computed` and `lengths`.
    """

    __slots__ = ("computed", "constant", "dtype", "graph", "lengths", "shape")
    __array_ufunc__ = None  # so that `array * value` comes here

    def __init__(self, graph: "Graph", shape: Shape, dtype: DType, constant: Constant | None = None) -> None:
        self.graph, self.shape, self.dtype, self.constant = graph, shape, dtype, constant
        self.computed: Computed | None = None
        self.lengths: Array | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def array(self) -> Array | None:
        """Its contents, if they are known while the graph is built."""
        return self.constant.array if self.constant else None

    @property
    def is_on_host(self) -> bool:
        """Whether the host knows its contents before the run, if perhaps only for each size."""
        return self.constant is not None or self.computed is not None

    def __repr__(self) -> str:
        return f"<{'constant' if self.constant else 'value'} {self.shape} {self.dtype}>"

    def __add__(self, other: Any) -> "Value":
        return self.graph.apply("add", self, other)

    def __radd__(self, other: Any) -> "Value":
        return self.graph.apply("add", other, self)

    def __sub__(self, other: Any) -> "Value":
        return self.graph.apply("sub", self, other)

    def __rsub__(self, other: Any) -> "Value":
        return self.graph.apply("sub", other, self)

    def __mul__(self, other: Any) -> "Value":
        return self.graph.apply("mul", self, other)

    def __rmul__(self, other: Any) -> "Value":
        return self.graph.apply("mul", other, self)

    def __truediv__(self, other: Any) -> "Value":
        return self.graph.apply("div", self, other)

    def __rtruediv__(self, other: Any) -> "Value":
        return self.graph.apply("div", other, self)

    def __neg__(self) -> "Value":
        return self.graph.apply("neg", self)


class Target(NamedTuple):
    """What a node is lowered for."""

    device: Capabilities
    allows_tf32: bool
    is_exact: bool


class Op:
    """A kind of node. To add one, subclass this anywhere, write `lower`, and call `Graph.add`.

    Operands are known by name, as in a recipe. No result is empty, and none shares memory with an input.
    """

    #: In a float16 run, True converts every float32 input to float16. Otherwise they all take the first's type.
    #: Float32 results then take that type too, unless `keeps_float32`.
    multiplies: ClassVar[bool] = False
    keeps_float32: ClassVar[bool] = False
    #: The inputs that are float32 even in such a run, as coordinates must be.
    wide_inputs: ClassVar[frozenset[str]] = frozenset()
    #: The same for results.
    wide_outputs: ClassVar[frozenset[str]] = frozenset()
    #: The inputs that keep the type in which they were computed, since the kernels take either.
    uncast_inputs: ClassVar[frozenset[str]] = frozenset()
    #: Whether an op that lowers to a recipe has `trials` and `expected`, by which its kernels are checked.
    has_reference: ClassVar[bool] = False

    @property
    def name(self) -> str:
        """For profiles."""
        return type(self).__name__.lower()

    @property
    def is_step(self) -> bool:
        """Whether its result can jump with the last bit of a real input, as a ranking's does."""
        return False

    def lower(self, layouts: Mapping[str, Layout], target: Target) -> Problem | Recipe:
        """The work, given the layout of each input and result. A problem goes to the planner, and can be tuned.

        The engine fills a recipe's `Packed` once if it reads only constants, and otherwise on each run.
        """
        raise NotImplementedError

    def order(self, name: str, shape: Shape, layouts: Mapping[str, Layout]) -> Shape:
        """The order in memory, outermost axis first, that suits an operand. `layouts` are the inputs'.

        Results get it, and so do inputs that `accepts` refuses. By default it is the largest input's.
        """
        alike = [layout for layout in layouts.values() if len(layout.shape) == len(shape)]
        return order_of(max(alike, key=stored_size)) if alike else tuple(range(len(shape)))

    def accepts(self, name: str, layout: Layout) -> bool:
        """Whether the op can use an operand with this layout, whose strides may be zero or negative.

        It must accept a layout that is dense in the order that `order` returns.
        """
        return True

    def fold(self, *arrays: Array) -> Array:
        """Optional constant folding: computes the single result on the host. An op that has it must be hashable."""
        raise NotImplementedError

    def trials(self, layouts: Mapping[str, Layout]) -> "Iterable[tuple[Op, Mapping[str, Layout]]]":
        """The same work at other sizes, from a small one up. A check runs the first that has the same kernels."""
        raise NotImplementedError

    def make_valid(self, arrays: Mapping[str, Array], rng: "np.random.Generator") -> None:
        """Overwrites those of a check's random inputs that must be indices."""

    def expected(self, arrays: Mapping[str, Array]) -> Mapping[str, Expected]:
        """The reference for each result. `arrays` has the inputs' values and the results' shapes."""
        raise NotImplementedError


@dataclass(eq=False)
class Node:
    op: Op
    inputs: dict[str, Value]
    outputs: dict[str, Value]
    #: The model's name for the layer. It never reaches a kernel's source.
    label: str = ""
    #: Whether it must be computed as written: in its own type, with plain sums, and with no rewrite that rounds.
    is_exact: bool = False

    @property
    def output(self) -> Value:
        return self.outputs["output"]

    @property
    def has_constant_parameters(self) -> bool:
        """Whether all that it reads beside `input`, such as a weight and a bias, is constant."""
        return all(value.constant for name, value in self.inputs.items() if name != "input")


class Output(NamedTuple):
    value: Value
    #: None leaves the order to the engine, and in a float16 run the type too.
    order: Shape | None


def stored_size(layout: Layout) -> int:
    """The number of distinct elements in memory: a broadcast axis counts as one."""
    return math.prod(length for length, stride in zip(layout.shape, layout.strides, strict=True) if stride)


@lru_cache(maxsize=1024)
def order_of(layout: Layout) -> Shape:
    """Its axes, outermost first. Where lengths of 1 leave a choice, images and volumes have their channels last."""
    rank = len(layout.shape)
    order = list(channels_last(rank) if rank in (4, 5) else range(rank))
    real = [axis for axis in order if layout.shape[axis] > 1 and layout.strides[axis]]
    ranked = iter(sorted(real, key=lambda axis: -abs(layout.strides[axis])))
    return tuple(next(ranked) if axis in real else axis for axis in order)


def has_channels_last(layout: Layout) -> bool:
    """Whether the channels are contiguous and no stride is negative."""
    return layout.is_contiguous_along(1) and min(layout.strides) >= 0
