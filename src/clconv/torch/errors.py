"""The errors of capture."""

from ..core.errors import UnsupportedError

_WAY_OUT = (
    "Pass fallback=True to run that in PyTorch, or accelerate the submodules around it instead, as in "
    "model.features = clconv.torch.accelerate(model.features)."
)


class CaptureError(UnsupportedError):
    """The module needs a kernel that clconv lacks."""


class NoGraphError(Exception):
    """The call cannot be one functional graph of fixed shapes, so its operators must run one at a time."""


def no_kernel(operators: str) -> CaptureError:
    return CaptureError(f"cannot accelerate this module: clconv has no kernel for {operators}. {_WAY_OUT}")
