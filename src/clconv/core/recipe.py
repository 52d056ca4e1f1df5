"""A recipe is plain data: the kernels that serve a problem, and what each of their arguments is."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .layout import DType, Shape


class Image(NamedTuple):
    """The storage of an image2d_t with four channels to a texel."""

    width: int
    height: int
    dtype: DType


#: A buffer's size in bytes, or an image.
Storage: TypeAlias = int | Image


@dataclass(frozen=True)
class Operand:
    """One of the problem's arrays. It fills two parameters: `global T *name, long name_offset`."""

    name: str
    #: Elements added to the offset, for a kernel that sees only a view of the array.
    shift: int = 0


@dataclass(frozen=True)
class Scratch:
    """Memory that lives for one run, uninitialised at first. Launches share it by name.

    With `like_operand` it fills two parameters as an `Operand` does, so that one kernel can read either.
    """

    name: str
    storage: Storage
    like_operand: bool = False
    #: Whether a graph has given it a place under its name, as for an operand, so that several steps can share it.
    is_placed: bool = False


@dataclass(frozen=True)
class Table:
    """A buffer that is filled once, when the plan is made. A kernel that writes to it must restore it."""

    data: bytes


@dataclass(frozen=True)
class Packed:
    """Weights rearranged into the layout that a kernel reads.

    `launch` writes them to its first parameter, which its `arguments` leave out. A layer keeps the result, and its
    plans share it where they ask for an equal `Packed`.
    """

    storage: Storage
    launch: "Launch"

    def __hash__(self) -> int:
        """Without the launch's arguments, which are many."""
        return hash((self.storage, self.launch.kernel, self.launch.groups))


#: A NumPy scalar goes by value, as its own type.
Argument: TypeAlias = "Operand | Scratch | Table | Packed | np.generic[Any]"
Arguments: TypeAlias = tuple[Argument, ...]
#: What a driver builds and runs, whatever the arguments: a source, a kernel's name and a work-group's size.
Kernel: TypeAlias = tuple[str, str, Shape]


@dataclass(frozen=True)
class Launch:
    source: str
    kernel: str
    arguments: tuple[Argument, ...]
    #: The number of work-groups along each axis, and the work-items in one.
    groups: Shape
    group_size: Shape

    @property
    def identity(self) -> Kernel:
        return self.source, self.kernel, self.group_size

    @property
    def parameter_count(self) -> int:
        """The kernel's parameters that `arguments` fill."""
        return sum(1 + (isinstance(a, Operand) or getattr(a, "like_operand", False)) for a in self.arguments)


@dataclass(frozen=True)
class Recipe:
    launches: tuple[Launch, ...]

    def _arguments(self) -> list[Argument]:
        return [argument for launch in self.launches for argument in launch.arguments]

    @property
    def scratch(self) -> list[Scratch]:
        return list({a.name: a for a in self._arguments() if isinstance(a, Scratch)}.values())

    @cached_property
    def packed(self) -> list[Packed]:
        return list(dict.fromkeys(a for a in self._arguments() if isinstance(a, Packed)))

    @cached_property
    def every_launch(self) -> tuple[Launch, ...]:
        """Its own launches, and those that pack its weights."""
        return *self.launches, *(packed.launch for packed in self.packed)

    @cached_property
    def kernels(self) -> frozenset[Kernel]:
        return frozenset(launch.identity for launch in self.every_launch)

    @property
    def sources(self) -> list[str]:
        return list(dict.fromkeys(launch.source for launch in self.every_launch))

    @property
    def scratch_bytes(self) -> int:
        return sum(storage_bytes(scratch.storage) for scratch in self.scratch)


def storage_bytes(storage: Storage) -> int:
    if isinstance(storage, Image):
        return storage.width * storage.height * 4 * storage.dtype.itemsize
    return storage


def ints(*values: int) -> tuple[np.int32, ...]:
    return tuple(map(np.int32, values))


def longs(*values: int) -> tuple[np.int64, ...]:
    return tuple(map(np.int64, values))


def struct_of(*fields: "np.generic[Any]") -> np.bytes_:
    """One argument for a C struct of these fields, which must leave no gaps between them. Its end is padded."""
    data = b"".join([field.data for field in fields])
    return np.bytes_(data + bytes(-len(data) % max([field.itemsize for field in fields], default=1)))
