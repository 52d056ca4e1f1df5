"""The error for a module that cannot be captured."""

from ..core.errors import UnsupportedError

_WAY_OUT = (
    "Accelerate the submodules around it instead, as in model.features = clconv.torch.accelerate(model.features); "
    "the rest then stays with PyTorch."
)


class CaptureError(UnsupportedError):
    """The module does something that a graph cannot repeat."""


def cannot_capture(reason: str) -> CaptureError:
    return CaptureError(f"cannot accelerate this module: {reason}. {_WAY_OUT}")
