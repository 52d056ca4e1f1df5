"""The launch of a kernel whose work-items are independent, and ignore an index past their number."""

from ...core.capabilities import Capabilities
from ...core.layout import ceil_div
from ...core.recipe import Arguments, Launch

_GROUP = 64


def launch_of(
    text: str, kernel: str, arguments: Arguments, items: int, device: Capabilities, *, are_tasks: bool = False
) -> Launch:
    """With `are_tasks`, each of a CPU's work-items has enough to do for a core, and so is a work-group."""
    group_size = 1 if are_tasks and device.kind == "cpu" else min(_GROUP, device.max_group)
    return Launch(text, kernel, arguments, (ceil_div(items, group_size),), (group_size,))
