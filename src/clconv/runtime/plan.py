"""A plan is a recipe, compiled and bound. Running it only enqueues."""

import struct
import threading
from collections.abc import Mapping
from typing import Any, Protocol

from ..core.recipe import Image, Launch, Operand, Packed, Recipe, Scratch, Table, storage_bytes
from .compiler import Program
from .device import Device
from .enqueue import launch_failure, launcher

_as_long = struct.Struct("=q").pack


class Placed(Protocol):
    """What a plan needs of a tensor."""

    _buffer: Any
    _offset: int


class _Step:
    """One launch. Scalars and tables are bound for good, and buffers for each run."""

    def __init__(self, launch: Launch, program: Program, plan: "Plan", first: int = 0) -> None:
        self.kernel = kernel = program.kernel(launch.kernel)
        self._program = program
        size = tuple(g * n for g, n in zip(launch.groups, launch.group_size, strict=True))
        self._launch = launcher(plan._backend.queue, kernel, size, launch.group_size)
        self.operands: list[tuple[int, str, int]] = []
        self.buffers: list[tuple[int, int]] = []
        self._tables = []
        #: The offset that the kernel holds for each operand.
        self._offsets: list[int | None] = [None] * kernel.num_args
        index = first
        for argument in launch.arguments:
            if isinstance(argument, Operand):
                self.operands.append((index, argument.name, argument.shift))
                index += 1
            elif isinstance(argument, Packed):
                self.buffers.append((index, plan._packed.index(argument)))
            elif isinstance(argument, Scratch):
                self.buffers.append((index, len(plan._packed) + list(plan._scratch).index(argument.name)))
                if argument.like_operand:
                    index += 1
                    kernel._set_arg_buf(index, _as_long(0))
            elif isinstance(argument, Table):
                self._tables.append(plan._backend.memory.table(argument.data))
                kernel.set_arg(index, self._tables[-1])
            else:
                # The public set_arg takes 20 µs to find out that a value is not a buffer.
                kernel._set_arg_buf(index, argument.tobytes())
            index += 1
        assert index == kernel.num_args, f"{launch.kernel} takes {kernel.num_args} arguments, not {index}"

    def enqueue(self, queue: Any, operands: Mapping[str, Placed], buffers: list[Any]) -> None:
        kernel, offsets = self.kernel, self._offsets
        for index, name, shift in self.operands:
            tensor = operands[name]
            kernel.set_arg(index, tensor._buffer)
            if offsets[index] != tensor._offset:
                offsets[index] = None  # in case Ctrl-C falls between the next two lines
                kernel._set_arg_buf(index + 1, _as_long(tensor._offset + shift))
                offsets[index] = tensor._offset
        for index, position in self.buffers:
            kernel.set_arg(index, buffers[position])
        if status := self._launch():
            raise launch_failure(queue, kernel, status)


class Plan:
    def __init__(self, recipe: Recipe, device: Device) -> None:
        self.recipe = recipe
        self._backend = backend = device._backend
        self._packed = recipe.packed
        self._scratch = {scratch.name: scratch.storage for scratch in recipe.scratch}
        for storage in (*self._scratch.values(), *(packed.storage for packed in self._packed)):
            backend.memory.check(storage_bytes(storage), "the algorithm's working memory")
        # Images cannot come from the pool, and are slow to make.
        self._images = {
            n: backend.memory.allocate(s) for n, s in self._scratch.items() if isinstance(s, Image)
        }
        programs = backend.compiler.programs(recipe.sources)
        self._steps = [_Step(launch, programs[launch.source], self) for launch in recipe.launches]
        self._packers = [_Step(p.launch, programs[p.launch.source], self, first=1) for p in self._packed]
        # A kernel's arguments are shared state.
        self._lock = threading.Lock()

    def pack(self, operands: Mapping[str, Placed], kept: dict[Packed, Any] | None = None) -> list[Any]:
        """The weights in the order that this plan reads them. `kept` holds those packed before."""
        kept = {} if kept is None else kept
        with self._lock:
            for packed, packer in zip(self._packed, self._packers, strict=True):
                if packed not in kept:
                    memory = self._backend.memory.allocate(packed.storage)
                    packer.kernel.set_arg(0, memory)
                    packer.enqueue(self._backend.queue, operands, [])
                    kept[packed] = memory
        return [kept[packed] for packed in self._packed]

    def run(self, operands: Mapping[str, Placed], packed: list[Any] | None = None) -> None:
        """Enqueues the work. Without `packed`, from an earlier `pack`, it packs the weights first."""
        backend = self._backend
        if backend.forked:
            backend.check_process()
        buffers = packed if packed is not None else self.pack(operands) if self._packed else []
        if self._scratch:
            allocate, images = backend.memory.allocate, self._images
            buffers = buffers + [images.get(name) or allocate(size) for name, size in self._scratch.items()]
        with self._lock:
            for step in self._steps:
                step.enqueue(backend.queue, operands, buffers)
        backend.pace(len(self._steps))
