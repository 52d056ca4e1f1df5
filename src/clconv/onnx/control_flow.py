"""The nodes that the host runs between segments: loops, branches with cuts in them, and work on carried sequences."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from ..core.errors import ArgumentError, Error
from ..runtime.device import Device
from .carried import Carried, Item, joined
from .files import ModelError
from .model import Body, Node
from .operators.shapes import sequence_place
from .translation import MISFITS, blamed

#: Runs a body on its inputs, and gives its outputs.
RunBody: TypeAlias = Callable[[Body, Sequence[Carried]], list[Any]]

_TRUE = Item.on_host(np.array(True))
#: A loop queues up to this many iterations, while the device needs less than these seconds for them.
_MOST_AHEAD, _SHORT_WAIT = 256, 0.1


def run_on_host(node: Node, operands: list[Any], run_body: RunBody, device: Device) -> list[Any]:
    try:
        match node.operator:
            case "If":
                return run_body(node.branches[bool(operands[0].number())], ())
            case "Loop":
                return _loop(node.branches[0], run_body, device, *operands)
            case "Scan":
                return _scan(node, run_body, device, operands)
        return [_on_sequence(node, device, *operands)]
    except ModelError:  # it names a node of the body
        raise
    except (Error, MemoryError, *MISFITS) as error:
        raise blamed(node, [x for x in operands if isinstance(x, Item)], error) from error


def _counter(iteration: int) -> Item:
    return Item.read_back(np.array(iteration, np.int64))


def _iterations(count: int | None, device: Device) -> Iterator[int]:
    """Counts a loop's iterations, and now and then waits for the device.

    Ctrl-C stops only the host, which could otherwise have queued minutes of work. It waits less often while the waits
    are short.
    """
    stride, due = 1, 1
    for iteration in itertools.count() if count is None else range(count):
        if iteration == due:
            start = time.perf_counter()
            device.synchronize()
            is_short = time.perf_counter() - start < _SHORT_WAIT
            stride = min(2 * stride, _MOST_AHEAD) if is_short else max(stride // 2, 1)
            due += stride
        yield iteration


def _loop(
    body: Body, run_body: RunBody, device: Device, trips: Item | None = None, condition: Item | None = None,
    *states: Carried,
) -> list[Carried]:  # fmt: skip
    """Python runs each iteration, so Ctrl-C stops it. As in onnxruntime, the body's condition always counts."""
    carried, goes_on = list(states), condition is None or condition.number()
    collected: list[list[Item]] = [[] for _ in body.outputs[1 + len(states) :]]
    for iteration in _iterations(None if trips is None else trips.number(), device):
        if not goes_on:
            break
        condition, *results = run_body(body, [_counter(iteration), _TRUE, *carried])
        carried, goes_on = results[: len(states)], condition.number()
        for items, result in zip(collected, results[len(states) :], strict=True):
            items.append(result)
    first = 1 + len(states)
    return carried + [
        _stacked(body, first + index, items, 0, device) for index, items in enumerate(collected)
    ]


def _scan(node: Node, run_body: RunBody, device: Device, operands: list[Item]) -> list[Item]:
    """Its body takes the iteration's number, the states and the whole inputs. See `subgraphs.scan_body`."""
    (body,), axes = node.branches, node.attributes["scan_input_axes"]
    states, wholes = operands[: -len(axes)], operands[-len(axes) :]
    lengths = [whole.shape[axis] for whole, axis in zip(wholes, axes, strict=True)]
    if len(set(lengths)) > 1:
        raise ArgumentError(f"the axes that it scans must be equally long, but have lengths {lengths}")
    collected: list[list[Item]] = [[] for _ in body.outputs[len(states) :]]
    for iteration in _iterations(lengths[0], device):
        results = run_body(body, [_counter(iteration), *states, *wholes])
        states = results[: len(states)]
        for items, result in zip(collected, results[len(states) :], strict=True):
            items.append(result)
    ways = zip(
        collected, node.attributes["scan_output_axes"], node.attributes["scan_output_directions"], strict=True
    )
    return states + [
        _stacked(body, len(states) + index, items[::-1] if is_reversed else items, axis, device)
        for index, (items, axis, is_reversed) in enumerate(ways)
    ]


def _stacked(body: Body, output: int, items: list[Item], axis: int, device: Device) -> Item:
    """After no iteration the result is empty, with the type and shape that the body declares."""
    if items:
        return joined(items, axis, device, is_new_axis=True)
    dtype, shape = body.output_types[output]
    return Item(np.moveaxis(np.empty((0, *shape), dtype), 0, axis), dtype)


def _on_sequence(node: Node, device: Device, sequence: tuple[Item, ...], *others: Item) -> Carried:
    count = len(sequence)
    match node.operator:
        case "SequenceLength":
            return Item.read_back(np.array(count, np.int64))
        case "SequenceAt":
            return sequence[sequence_place(others[0].number(), count)]
        case "SequenceInsert":
            place = sequence_place(others[1].number(), count, may_be_end=True) if others[1:] else count
            return *sequence[:place], others[0], *sequence[place:]
        case "SequenceErase":
            place = sequence_place(others[0].number() if others else -1, count)
            return sequence[:place] + sequence[place + 1 :]
        case "ConcatFromSequence":
            is_new_axis = bool(node.attributes.get("new_axis"))
            return joined(sequence, node.attributes["axis"], device, is_new_axis=is_new_axis)
    raise ArgumentError("it takes tensors, and was given a sequence")
