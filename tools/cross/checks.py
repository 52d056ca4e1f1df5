"""Compiles a choice's kernels through a cache on disk, and judges what the compiler made of them."""

import hashlib
import inspect
import json
import math
import re
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from clconv.core.source import expanded
from clconv.ops.common.matrix import main_loop
from clconv.ops.common.matrix.units import UNITS, unit_of
from clconv.runtime.compiler import _PRELUDE
from clconv.runtime.files import cache_folder, write_by_rename

from .compilers import BuildError, Usage

#: A regular expression for each matrix unit's instruction, by its feature.
_INSTRUCTIONS = {unit.feature: unit.instruction for unit in UNITS}
_INSTRUCTIONS |= {"mma": r"\bmma\.sync", "wgmma": r"\bwgmma\.mma_async"}


class Outcome(NamedTuple):
    """What came of compiling one program."""

    kernels: dict[str, Usage]
    #: How often the listing has the matrix instruction that was asked for.
    instructions: int = 0
    error: str = ""


class Builder:
    """Compiles for one toolchain. With a folder in `keep`, it leaves each source and listing there."""

    def __init__(self, toolchain, keep=None):
        self._toolchain, self._keep = toolchain, keep
        # A change to how the compiler is called or read must also miss the cache.
        self._identity = inspect.getsource(type(toolchain)), toolchain.processor, toolchain.identity()

    def outcome(self, source, instruction=None):
        text = _PRELUDE + expanded(source)
        code = re.sub(r"^\s*(#line .*|//.*)\n", "", text, flags=re.MULTILINE)
        name = hashlib.sha256(repr((self._identity, instruction, code)).encode()).hexdigest()[:32]
        path = cache_folder() / "cross_compile" / f"{name}.json"
        if not self._keep:
            with suppress(OSError, ValueError, TypeError):
                kernels, instructions, _ = json.loads(path.read_text())
                return Outcome({kernel: Usage(*usage) for kernel, usage in kernels.items()}, instructions)
        try:
            outcome = self._build(text, instruction, f"{self._toolchain.processor or 'strict'}-{name[:8]}")
        except BuildError as error:
            return Outcome({}, error=str(error))
        write_by_rename(path, json.dumps(outcome).encode())
        return outcome

    def _build(self, text, instruction, name):
        if self._keep:
            write_by_rename(self._keep / f"{name}.cl", text.encode())
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "program.cl")
            file.write_text(text, encoding="utf-8")
            kernels, listing = self._toolchain.build(file, wants_listing=bool(instruction or self._keep))
        if self._keep:
            write_by_rename(self._keep / f"{name}.s", listing.encode())
        return Outcome(kernels, len(re.findall(instruction, listing)) if instruction else 0)


def launches_of(recipe):
    """Those that pack the weights too."""
    return [*recipe.launches, *(packed.launch for packed in recipe.packed)]


def instruction_of(feature):
    return _INSTRUCTIONS.get(feature)


def instruction_for(choice, device):
    """The pattern for the matrix instruction that the choice is meant to run, or None."""
    # A transposed convolution may name its inner algorithm among its parameters.
    name = getattr(choice.parameters, "algorithm", choice.algorithm.name)
    if name == main_loop.NAME:
        return unit_of(device).instruction
    return instruction_of(
        {"stem": "mma", "sliced_k": "mma", "grouped": "mma", "halo": "wgmma"}.get(name, name)
    )  # the others are named after their features


def faults(target, launches, outcomes, instruction):
    """All that is wrong with the launches of one recipe. `outcomes` has one for each of them."""
    found = []
    for launch, outcome in zip(launches, outcomes, strict=True):
        if outcome.error:
            lines = outcome.error.strip().splitlines()
            errors = [line for line in lines if "error" in line.lower()] or lines
            found.append(f"{launch.kernel} does not build: {' | '.join(errors[:3])[:600]}")
        elif launch.kernel not in outcome.kernels:
            found.append(f"{launch.kernel} does not build: the program has no such kernel")
        else:
            found += _excesses(target, launch, outcome.kernels[launch.kernel])
    is_built = not any(outcome.error for outcome in outcomes)
    if instruction and is_built and not any(outcome.instructions for outcome in outcomes):
        found.append(f"no matrix instruction: the listing lacks {instruction}")
    return list(dict.fromkeys(found))


def _excesses(target, launch, usage):
    device, threads = target.device, math.prod(launch.group_size)
    if usage.spilled_bytes and not target.is_measured:
        yield f"{launch.kernel} spills {usage.spilled_bytes} bytes for each work-item"
    if usage.local_bytes > device.usable_local_bytes:
        yield f"{launch.kernel} has {usage.local_bytes} bytes of local memory, past {device.usable_local_bytes}"
    if usage.registers * threads > device.architecture.registers:
        yield f"{launch.kernel} needs more registers for its {threads} work-items than a core has"
