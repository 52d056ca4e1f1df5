"""Runs several launches of one small kernel as one. See batch.cl."""

from collections.abc import Iterator, Sequence

import numpy as np

from ...core import source
from ...core.capabilities import Capabilities
from ...core.element_types import c_name
from ...core.layout import FULL_ALIGNMENT, round_up
from ...core.recipe import Argument, Launch, Operand, Scratch, Table

#: Of 8 bytes each, within the 1 KB that every device takes.
_MOST_PARAMETERS = 120
#: A GPU starts and ends so many idle work-groups in about the time of a launch.
_MOST_IDLE_GROUPS = 8192
_WORD_BYTES = 8


def batches(launches: Sequence[Launch], device: Capabilities) -> Iterator[list[Launch]]:
    """Divides launches of one kernel into sets of similar sizes, each of which `batch_launch` can take."""
    capacity, members, idle = _capacity(launches[0], device), list[Launch](), 0
    for launch in sorted(launches, key=lambda launch: -launch.groups[0]):
        idle += members[0].groups[0] - launch.groups[0] if members else 0
        if len(members) == capacity or idle > _MOST_IDLE_GROUPS:
            yield members
            members, idle = [], 0
        members.append(launch)
    yield members


def batch_launch(members: Sequence[Launch], device: Capabilities) -> Launch:
    """One launch that does the work of all. None may read what another writes.

    Their kernel has one axis, no local memory and no images, and does not ask for the size of its grid. The source has
    room for as many members as the device allows, so that every batch of the kernel shares it.
    """
    first, capacity = members[0], _capacity(members[0], device)
    words = 1 + sum(not _is_array(argument) for argument in first.arguments)
    rows, tables = list[bytes](), b""
    tables_at = round_up(len(members) * words * _WORD_BYTES, FULL_ALIGNMENT)
    for launch in members:
        rows.append(np.uint64(launch.groups[0]).tobytes())
        for argument in launch.arguments:
            if isinstance(argument, Table):
                rows.append(np.uint64(tables_at + len(tables)).tobytes())
                tables += argument.data + bytes(-len(argument.data) % FULL_ALIGNMENT)
            elif isinstance(argument, np.generic):
                rows.append(argument.tobytes().ljust(_WORD_BYTES, b"\0"))
    absent: list[Argument] = []
    for argument in filter(_is_array, first.arguments):
        absent += (Table(b""), np.int64(0))[: _parameter_count(argument)]
    arguments = (
        *(argument for launch in members for argument in launch.arguments if _is_array(argument)),
        *absent * (capacity - len(members)),
        Table(b"".join(rows).ljust(tables_at, b"\0") + tables),
    )
    text = first.source + _macros(first, capacity, words) + source.include(__file__, "batch.cl")
    groups = max(launch.groups[0] for launch in members), len(members)
    return Launch(text, "batch", arguments, groups, (*first.group_size, 1))


def _macros(launch: Launch, capacity: int, words: int) -> str:
    types, given, word = list[str](), list[str](), 0

    def picked(kind: str) -> str:
        types.append(kind)
        names = [f"given_{member}_{len(types)}" for member in range(capacity)]
        return (
            "(" + "".join(f"member == {i} ? {name} : " for i, name in enumerate(names[:-1])) + f"{names[-1]})"
        )

    for argument in launch.arguments:
        word += not _is_array(argument)
        if isinstance(argument, Table):
            given.append(f"(global void *)((global uchar *)members + own[{word}])")
        elif isinstance(argument, np.generic):
            given.append(f"*(const global {c_name(argument.dtype)} *)(own + {word})")
        else:
            given.append(f"(global void *){picked('global uchar *')}")
            given += [picked("long ") for _ in range(_parameter_count(argument) - 1)]
    parameters = (
        f"{kind}given_{member}_{i}" for member in range(capacity) for i, kind in enumerate(types, 1)
    )
    return source.defines(
        BATCH_ARRAYS=", ".join(parameters),
        BATCH_WORDS=words,
        BATCH_CALL=f"{launch.kernel}({', '.join(given)})",
    )


def _is_array(argument: Argument) -> bool:
    return isinstance(argument, Operand | Scratch)


def _parameter_count(array: Argument) -> int:
    return 2 if isinstance(array, Operand) or (isinstance(array, Scratch) and array.like_operand) else 1


def _capacity(launch: Launch, device: Capabilities) -> int:
    each = sum(map(_parameter_count, filter(_is_array, launch.arguments)))
    return max((min(_MOST_PARAMETERS, device.max_parameters or _MOST_PARAMETERS) - 1) // each, 1)
