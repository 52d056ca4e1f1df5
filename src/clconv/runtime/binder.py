"""Sets kernels' arguments and enqueues their launches, for eager plans and for graphs alike.

NVIDIA's driver spends host time on each argument that is set. So whatever is known beforehand is set once, and a run
sets only the *binding slots*: the parameters whose memory the caller supplies later.
"""

import math
import operator
import struct
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from ..core.errors import DeviceError, Error, OutOfMemoryError
from ..core.recipe import Argument, Image, Launch, Operand, Packed, Scratch, Table
from .compiler import CompiledProgram, is_exhaustion
from .device import Device
from .drivers import cl
from .enqueue import launch_failure, launcher

_as_long = struct.Struct("=q").pack


class LaunchError(DeviceError):
    """A kernel was built, but it cannot be created, or launched as `launch` asks."""

    def __init__(self, message: str, launch: Launch) -> None:
        super().__init__(message)
        self.launch = launch

    def __reduce__(self) -> tuple[Any, ...]:
        return DeviceError, self.args


class TensorLike(Protocol):
    """What a binder needs of a tensor."""

    _buffer: Any
    _offset: int


class TensorSlot(NamedTuple):
    """A binding slot for `tensors[key]`, which brings a buffer and an offset into it."""

    key: Hashable
    #: Elements added to the tensor's own offset.
    offset: int = 0


class BufferSlot(NamedTuple):
    """A binding slot for `buffers[key]`. Its offset, in elements, never changes."""

    key: Hashable
    offset: int = 0


class Fixed(NamedTuple):
    """A buffer or an image that is bound once, when the binder is made."""

    memory: Any
    offset: int = 0


#: Where the memory of an array argument comes from.
Binding: TypeAlias = TensorSlot | BufferSlot | Fixed
ArrayArgument: TypeAlias = Operand | Scratch | Packed
#: A launch, and the function that gives the binding of each of its array arguments.
LaunchWithBindings: TypeAlias = tuple[Launch, Callable[[ArrayArgument], Binding]]


class Binder:
    """A sequence of compiled launches.

    A kernel's arguments are shared state, and do not keep their buffers alive. So from `bind` to `enqueue` the caller
    keeps other threads out, and holds on to what it has bound.
    """

    def __init__(self, launches: Sequence[LaunchWithBindings], device: Device) -> None:
        self._backend = backend = device._backend
        self._launches: list[Launch] = [launch for launch, _ in launches]
        self._programs = backend.compiler.programs(launch.source for launch, _ in launches)
        self.kernels = [checked_kernel(self._programs[x.source], x, device) for x in self._launches]
        self._fixed: list[Any] = []
        #: By the place of its launch, and its index there.
        self._tensor_parameters: dict[tuple[int, int], _TensorParameter] = {}
        #: For each parameter that a `BufferSlot` fills: the kernel, the parameter's index and the slot's key.
        self._buffer_parameters: list[tuple[Any, int, Any]] = []
        #: The indices of the first launch's parameters that take scalars.
        self._scalar_parameters: list[int] = []
        programs = [self._programs[launch.source] for launch in self._launches]
        self._job = backend.job(list(zip(self._launches, programs, self.kernels, strict=True)))
        #: The buffer of each table, by the place of its launch and its parameter.
        self._tables: dict[tuple[int, int], Any] = {}
        for place, (_, binding_of) in enumerate(launches):
            self._set_arguments(place, binding_of)
        self._calls = self.launchers(backend.queue)

    def resize(self, launches: Sequence[Launch]) -> bool:
        """Takes launches that differ from its own only in numbers, tables, shifts and sizes, and sets what differs.

        If they differ otherwise it returns False, and must never be used again.
        """
        earlier = self._launches
        if [x.identity for x in launches] != [x.identity for x in earlier]:
            return False
        if self._job and not self._job.resize(launches):
            return False
        if not all(map(self._change_arguments, range(len(launches)), earlier, launches)):
            return False
        self._launches = list(launches)
        if [x.groups for x in launches] != [x.groups for x in earlier]:
            self._calls = self.launchers(self._backend.queue)
        return True

    def launchers(self, queue: Any) -> list[Callable[[], int]]:
        """For each launch, a call that enqueues it there and returns OpenCL's status. Keep the queue alive."""
        return [
            launcher(queue, kernel, tuple(map(operator.mul, x.groups, x.group_size)), x.group_size)
            for kernel, x in zip(self.kernels, self._launches, strict=True)
        ]

    def bind(
        self,
        tensors: Mapping[Any, TensorLike] | Sequence[TensorLike],
        buffers: Mapping[Any, Any] | Sequence[Any] | None,
    ) -> None:
        """Fills the binding slots. If `buffers` is None, the buffer slots keep what they have."""
        for parameter in self._tensor_parameters.values():
            tensor = tensors[parameter.key]
            parameter.kernel.set_arg(parameter.index, tensor._buffer)
            if parameter.tensor_offset != tensor._offset:
                parameter.set_offset(tensor._offset)
        if buffers is not None:
            for kernel, index, key in self._buffer_parameters:
                kernel.set_arg(index, buffers[key])

    def set_scalars(self, scalars: Sequence["np.generic[Any]"]) -> None:
        """Replaces the first launch's scalar arguments, from its first on, with others of the same types."""
        kernel = (self._job or self).kernels[0]
        for index, scalar in zip(self._scalar_parameters, scalars, strict=False):
            kernel._set_arg_buf(index, scalar.tobytes())

    def enqueue(self, part: slice | None = None) -> None:
        """Enqueues the launches, or some of them. Where the device has a team, it runs them before it returns."""
        if self._job is not None:
            self._job.run(part, self._enqueue)
        else:
            self._enqueue(part)

    def _enqueue(self, part: slice | None) -> None:
        calls = self._calls if part is None else self._calls[part]
        for call in calls:
            if status := call():
                raise self.failure(self._calls.index(call), status)
        self._backend.pace(len(calls))

    def failure(self, index: int, status: int) -> Error:
        """The error for the launch at `index`, which the driver has refused."""
        error = launch_failure(self._backend.queue, self.kernels[index], status)
        return LaunchError(str(error), self._launches[index]) if isinstance(error, DeviceError) else error

    def _set_arguments(self, place: int, binding_of: Callable[[ArrayArgument], Binding]) -> None:
        """Sets those of the launch at `place`."""
        kernel, launch, index = (self._job or self).kernels[place], self._launches[place], 0
        for argument in launch.arguments:
            if isinstance(argument, np.generic):
                # The public set_arg takes 20 µs to find out that a value is not a buffer.
                kernel._set_arg_buf(index, argument.tobytes())
                if place == 0:
                    self._scalar_parameters.append(index)
            elif isinstance(argument, Table):
                self._set_table(place, index, argument)
            else:
                index += self._set_array(place, index, argument, binding_of(argument)) - 1
            index += 1
        assert index == kernel.num_args, f"{launch.kernel} takes {kernel.num_args} arguments, not {index}"

    def _change_arguments(self, place: int, earlier: Launch, launch: Launch) -> bool:
        """False if an argument would need another binding."""
        if list(map(type, launch.arguments)) != list(map(type, earlier.arguments)):
            return False
        kernel, index = (self._job or self).kernels[place], 0
        pairs: Iterable[tuple[Any, Argument]] = zip(earlier.arguments, launch.arguments, strict=True)
        for before, argument in pairs:
            if isinstance(argument, np.generic):
                if (data := argument.tobytes()) != before.tobytes():
                    kernel._set_arg_buf(index, data)
            elif type(argument) is Operand:
                parameter = self._tensor_parameters.get((place, index))
                if argument.name != before.name or parameter is None:
                    return False
                if argument.shift != before.shift:
                    parameter.shift, parameter.tensor_offset = (
                        parameter.shift + argument.shift - before.shift,
                        None,
                    )
                index += 1
            elif type(argument) is Table:
                if argument.data != before.data:
                    self._set_table(place, index, argument)
            elif type(argument) is Scratch:
                is_pooled = type(argument.storage) is not Image and type(before.storage) is not Image
                if (argument.name, argument.like_operand) != (before.name, before.like_operand):
                    return False
                if not is_pooled and argument.storage != before.storage:
                    return False
                index += argument.like_operand
            elif argument is not before and argument != before:
                return False
            index += 1
        return True

    def _set_table(self, place: int, index: int, table: Table) -> None:
        # NVIDIA's driver spends host time on each buffer of each launch, and none on a null.
        buffer = (self._job or self._backend.memory).table(table.data) if table.data else None
        (self._job or self).kernels[place].set_arg(index, buffer)
        self._tables[place, index] = buffer

    def _set_array(self, place: int, index: int, argument: ArrayArgument, binding: Binding) -> int:
        """Returns how many parameters the argument fills: a pointer, and for some kinds an offset."""
        kernel = (self._job or self).kernels[place]
        offset = binding.offset + (argument.shift if isinstance(argument, Operand) else 0)
        has_offset = isinstance(argument, Operand) or (
            isinstance(argument, Scratch) and argument.like_operand
        )
        if isinstance(binding, TensorSlot):
            assert has_offset, f"{argument} cannot take a tensor's offset"
            self._tensor_parameters[place, index] = _TensorParameter(kernel, index, binding.key, offset)
            return 2
        if isinstance(binding, BufferSlot):
            self._buffer_parameters.append((kernel, index, binding.key))
        else:
            self._set_once(kernel, index, binding.memory)
        if has_offset:
            kernel._set_arg_buf(index + 1, _as_long(offset))
        return 2 if has_offset else 1

    def _set_once(self, kernel: Any, index: int, memory: Any) -> None:
        self._fixed.append(memory)
        kernel.set_arg(index, memory)


class _TensorParameter:
    """A kernel's pointer parameter that a `TensorSlot` fills, with the offset parameter that follows it."""

    __slots__ = ("index", "kernel", "key", "shift", "tensor_offset")

    def __init__(self, kernel: Any, index: int, key: Any, shift: int) -> None:
        self.kernel, self.index, self.key, self.shift = kernel, index, key, shift
        #: The offset of the tensor that was bound last. It seldom changes, and is set only when it does.
        self.tensor_offset: int | None = None

    def set_offset(self, tensor_offset: int) -> None:
        self.tensor_offset = None  # in case Ctrl-C falls between the next two lines
        self.kernel._set_arg_buf(self.index + 1, _as_long(tensor_offset + self.shift))
        self.tensor_offset = tensor_offset


def checked_kernel(program: CompiledProgram, launch: Launch, device: Device) -> Any:
    """The launch's kernel, if the driver can create it and its own limits allow the launch."""
    try:
        kernel = program.kernel(launch.kernel)
        excess = _excess(kernel, launch, device)
    except cl.Error as error:
        message = f"{device.name} cannot create {launch.kernel}: {error}"
        raise OutOfMemoryError(message) if is_exhaustion(message) else LaunchError(message, launch) from None
    if excess:
        raise LaunchError(f"{device.name} cannot run {launch.kernel}: {excess}", launch)
    return kernel


def kernel_limits(kernel: Any, handle: Any) -> tuple[int, int] | None:
    """The most work-items that a kernel's work-group may have, and the bytes of local memory that it takes.

    None on NVIDIA, where only the launch tells: kernels run there beyond the limits that the driver reports.
    """
    if "NVIDIA" in handle.platform.name:
        return None
    query, info = kernel.get_work_group_info, cl.kernel_work_group_info
    return query(info.WORK_GROUP_SIZE, handle), query(info.LOCAL_MEM_SIZE, handle)


def _excess(kernel: Any, launch: Launch, device: Device) -> str | None:
    if (limits := kernel_limits(kernel, device._handle)) is None:
        return None
    (most_items, local_bytes), items = limits, math.prod(launch.group_size)
    if items > most_items:
        return f"it needs work-groups of {items}, and the driver allows this kernel {most_items}"
    room = max(device._handle.local_mem_size, device._backend.capabilities.local_bytes)
    return f"it takes {local_bytes:,} bytes of local memory, of {room:,}" if local_bytes > room else None


def packing_launch(packed: Packed) -> Launch:
    """The launch that writes `packed`, with the first argument that its recipe leaves out."""
    return replace(packed.launch, arguments=(packed, *packed.launch.arguments))


def packer(packed: Packed, device: Device) -> Binder:
    """A binder that writes `packed`. It takes the operands by name, and the memory to fill as its only buffer."""

    def binding_of(argument: ArrayArgument) -> Binding:
        return TensorSlot(argument.name) if isinstance(argument, Operand) else BufferSlot(0)

    return Binder([(packing_launch(packed), binding_of)], device)
