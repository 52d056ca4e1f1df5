"""Puts clconv's session in onnxruntime's place."""

import sys
from collections.abc import Callable
from functools import partial
from types import TracebackType
from typing import Any

from ..core.errors import ArgumentTypeError, MissingExtraError
from ..graph.options import Options
from .session import OPTIONS

_NAME = "InferenceSession"


class Patch:
    """What `patch` returns. `undo()`, or the end of a `with` block, puts back what was there before."""

    def __init__(self, before: type, after: type, withdraw: Callable[[], None]) -> None:
        self._before, self._after, self._withdraw = before, after, withdraw
        _rebind(before, after)

    def undo(self) -> None:
        _rebind(self._after, self._before)
        self._withdraw()

    def __enter__(self) -> "Patch":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.undo()


def patch(*, fallback: bool = False, **options: Any) -> Patch:
    """Makes libraries that create an `onnxruntime.InferenceSession` get clconv's instead.

    `options` are `device`, `dtype` and `precision`, for every such session. With `fallback`, a model that clconv
    refuses goes to onnxruntime, with one warning. It also reaches modules that have already imported the class by
    name, and subclasses that are already defined. Sessions that exist stay as they are.
    """
    if unknown := options.keys() - set(OPTIONS):
        raise ArgumentTypeError(
            f"patch takes device, dtype, precision and fallback, not {', '.join(sorted(unknown))}"
        )
    if not isinstance(fallback, bool):
        raise ArgumentTypeError(f"fallback must be True or False, not {fallback!r}")
    Options.checked(**options)  # a mistake shows here, and not deep inside a library
    try:
        import onnxruntime
    except ModuleNotFoundError:
        raise MissingExtraError(
            "Patching onnxruntime, whose other classes libraries still use,", "ocr"
        ) from None
    from . import stand_ins

    settings = stand_ins.Settings(tuple(options.items()), fallback)
    stand_ins.active.append(settings)
    stand_in = stand_ins.new_stand_in(stand_ins.Original, settings)
    return Patch(onnxruntime.InferenceSession, stand_in, partial(stand_ins.withdraw, settings))


def _rebind(old: type, new: type) -> None:
    """Everywhere but in onnxruntime's inner modules, on which its existing sessions rely."""
    for name, module in list(sys.modules.items()):
        if not name.startswith(("onnxruntime.capi", "clconv.")):
            try:
                names = object.__getattribute__(module, "__dict__")  # a lazy module must not wake
            except AttributeError:
                continue
            if isinstance(names, dict) and names.get(_NAME) is old:
                names[_NAME] = new
