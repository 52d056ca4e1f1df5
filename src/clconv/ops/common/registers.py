"""Keeps a GPU kernel within its registers.

An algorithm estimates a work-item's registers with `planned_registers`, and gives that number to its cost model and to
`register_file`. `tools/cross_compile.py` holds the estimates to the vendors' compilers.
"""

from ...core import source
from ...core.capabilities import Capabilities

#: The estimates were fitted to NVIDIA's compiler. Others keep about this many more addresses and temporaries.
_MARGIN = 12
#: A spill puts global memory into the inner loop. This factor ranks it behind any sensible kernel without one.
_SPILL_SLOWDOWN = 8


def planned_registers(device: Capabilities, usual: int, *, hoisted: int = 0) -> int:
    """A work-item's registers under the device's compiler.

    `usual` holds for one that schedules loads to save registers, and `hoisted` for one that starts all the loads of an
    unrolled loop at once.
    """
    return max(usual + _MARGIN, hoisted) if device.architecture.hoists_loads else usual


def spill_slowdown(device: Capabilities, registers: int) -> float:
    """The factor on a kernel's estimated time. A fitted model has the spills in its measurements already."""
    excess = registers / device.architecture.most_registers
    return 1 if excess <= 1 or device.architecture.is_fitted else _SPILL_SLOWDOWN * excess


def register_file(device: Capabilities, registers: int) -> str:
    """Defines REGISTER_FILE, a kernel attribute. If need be, it asks Intel's compiler for twice the registers."""
    architecture = device.architecture
    steps = architecture.register_steps
    is_large = bool(steps) and architecture.allotted(registers) > max(steps)
    return source.defines(REGISTER_FILE='__attribute__((annotate("num-thread-per-eu 4")))' * is_large)
