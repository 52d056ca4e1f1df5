"""The two interfaces that every operator implements, so that one planner and one tuner serve them all."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from .capabilities import Capabilities
from .layout import Array, Layout, Shape
from .recipe import Recipe
from .window import Padding, Windows

P = TypeVar("P", bound="Problem")
#: An algorithm's parameters: a NamedTuple of ints, bools and strings.
T = TypeVar("T", bound=NamedTuple)

#: The largest output that a check compares whole, and the most multiply-adds that its reference may take as matrix
#: products. Beyond them it takes a sample.
MOST_CHECKED_ELEMENTS = 2**22
MOST_CHECKED_PRODUCTS = 2**34


class Problem(ABC):
    """A frozen, hashable, validated description of one operation. Plans are cached by it."""

    @abstractmethod
    def algorithms(self) -> "Sequence[Algorithm[Any, Any]]":
        """Every algorithm of this family, whether it fits or not."""

    @abstractmethod
    def operands(self) -> Mapping[str, Layout]:
        """The arrays that a recipe may name. The one called "output" is written."""

    @abstractmethod
    def tuning_key(self) -> str:
        """Geometry, type and kind of layout, readably. Problems with one key share a tuning result."""

    @abstractmethod
    def reference(self, operands: Mapping[str, Array], points: Sequence[Array]) -> Array:
        """The output in float64, at the places given by one index array for each of its axes."""

    @property
    @abstractmethod
    def tolerance(self) -> float:
        """The largest ‖y − reference‖ / ‖reference‖ allowed on random data."""

    @property
    def operand_bytes(self) -> int:
        """The memory traffic if each operand is read or written once."""
        return sum(layout.nbytes for layout in self.operands().values())

    def other_results(self) -> "Mapping[str, Problem]":
        """The further operands that a recipe writes. Each has a problem in which it and "output" swap their names."""
        return {}

    def for_tuning(self) -> "Problem":
        """The problem to measure in place of this one, if `reference` cannot follow this one."""
        return self

    def for_checking(self) -> "Problem":
        """This problem, with any argument changed for which random data would give no sound reference."""
        return self

    def trials(self) -> "Iterable[Problem]":
        """`for_checking` at other sizes, from a small one up. A check runs the first that has the same kernels."""
        return ()

    def whole_reference(self, operands: Mapping[str, Array]) -> Array | None:
        """All of the output in float64, or None if that would take more than about a second."""
        shape = self.operands()["output"].shape
        if math.prod(shape) > MOST_CHECKED_ELEMENTS:
            return None
        points = np.indices(shape).reshape(len(shape), -1)
        return np.asarray(self.reference(operands, tuple(points)), np.float64).reshape(shape)

    def reuse_key(self) -> Hashable:
        """Equal for problems so alike that the choice for one is worth trying first for the other."""
        return self


class WindowedProblem(Problem):
    """A convolution, one of its gradients, or a pool. Each subclass is a frozen dataclass with the field `windows`."""

    windows: Windows
    #: Each of these four lists one field of every window; `taps` lists their sizes.
    taps: Shape
    stride: Shape
    dilation: Shape
    padding: Padding

    def __post_init__(self) -> None:
        # Attributes, since cost models read them in inner loops, where even a cached property is slower.
        taps, stride, dilation, padding = zip(*self.windows, strict=True)
        object.__setattr__(self, "taps", taps)
        object.__setattr__(self, "stride", stride)
        object.__setattr__(self, "dilation", dilation)
        object.__setattr__(self, "padding", padding)

    @property
    def rank(self) -> int:
        """The number of spatial axes."""
        return len(self.windows)


class Candidate(NamedTuple, Generic[T]):
    parameters: T
    #: The cost model's estimate.
    seconds: float


class Algorithm(ABC, Generic[P, T]):
    """One way to solve a family of problems: it lists its candidates with their costs, and writes their recipes."""

    #: What `algorithm=` calls it. A CPU's and a GPU's form of one method share a name.
    name: ClassVar[str]
    #: Raise it when a change to the kernel outdates what users have tuned.
    version: ClassVar[int] = 1
    #: The ranks of `WindowedProblem` that it takes. `refusal_of` turns the others away before it asks `refusal`.
    ranks: ClassVar[tuple[int, ...]] = (2,)
    #: Whether it takes the output's tiles last to first when a problem's `runs_backwards` asks for that.
    can_run_backwards: bool = False
    #: Whether a graph may keep what passes between two of its layers in an image, by `graph/passes/images.py`.
    can_link_images: bool = False
    #: Whether it is offered convolutions with a `prologue`. The others get those after a launch for the prologue.
    can_fuse_prologue: bool = False

    @abstractmethod
    def refusal(self, problem: P, device: Capabilities) -> str | None:
        """Why this cannot run, as the end of a sentence that starts with its name; None if it can."""

    @abstractmethod
    def candidates(self, problem: P, device: Capabilities) -> Iterable[Candidate[T]]:
        """Every setting worth measuring: at least one, unless there is a refusal."""

    @abstractmethod
    def recipe(self, problem: P, device: Capabilities, parameters: T) -> Recipe: ...

    def allows(self, problem: P, device: Capabilities, parameters: T) -> bool:
        """Whether parameters that were chosen for a like problem suit this one, which it does not refuse.

        An algorithm overrides this if it can tell without its cost model.
        """
        return any(candidate.parameters == parameters for candidate in self.candidates(problem, device))

    def seconds(self, problem: P, device: Capabilities, parameters: T) -> float:
        """The estimate for parameters that it `allows`. Those that are no candidate get the slowest one's."""
        estimates = dict(self.candidates(problem, device))
        return estimates.get(parameters, max(estimates.values()))

    def own_packing_seconds(self, problem: P, device: Capabilities, parameters: T) -> float | None:
        """What the kernel would take to pack the weights itself on each run; None if it cannot."""
        return None

    def recipe_with_own_packing(self, problem: P, device: Capabilities, parameters: T) -> Recipe:
        """The recipe for that, where `own_packing_seconds` gives a time."""
        raise NotImplementedError

    def period(self, problem: P, parameters: T, axis: int) -> int | None:
        """For a filter: a part of the input that starts at a multiple of this along `axis` gives the same bits as
        the whole, outside its halo. None promises nothing, and then the filter is not pipelined in strips.
        """
        return None

    def is_default_on(self, device: Capabilities) -> bool:
        """False where nobody has timed it: there only the tuner or `algorithm=` picks it."""
        return True

    def for_fallback(self) -> "Algorithm[P, T]":
        """The form to use once a kernel for the problem has failed. Its parameters must decide all of its kernels."""
        return self


def refusal_of(algorithm: Algorithm[P, Any], problem: P, device: Capabilities) -> str | None:
    """Why the algorithm cannot run the problem: its rank, or else the algorithm's own `refusal`."""
    if isinstance(problem, WindowedProblem) and problem.rank not in algorithm.ranks:
        return f"takes only {' and '.join(f'{rank}-D' for rank in algorithm.ranks)} layers"
    return algorithm.refusal(problem, device)
