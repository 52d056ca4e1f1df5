"""Puts clconv's session in onnxruntime's place."""

import sys
from types import TracebackType
from typing import Any

from ..core.errors import ArgumentTypeError, MissingExtraError
from ..graph.options import Options
from .session import InferenceSession

_NAME = "InferenceSession"


class Patch:
    """What `patch` returns. `undo()`, or the end of a `with` block, puts back what was there before."""

    def __init__(self, before: type, after: type) -> None:
        self._before, self._after = before, after
        _rebind(before, after)

    def undo(self) -> None:
        _rebind(self._after, self._before)

    def __enter__(self) -> "Patch":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.undo()


def patch(**options: Any) -> Patch:
    """Makes libraries that create an `onnxruntime.InferenceSession` get clconv's instead.

    `options` are `device`, `dtype` and `precision`, for every such session. It also reaches modules that have
    already imported the class by name. Sessions that exist stay as they are.
    """
    if unknown := options.keys() - {"device", "dtype", "precision"}:
        raise ArgumentTypeError(f"patch takes device, dtype and precision, not {', '.join(sorted(unknown))}")
    Options.checked(**options)  # a mistake shows here, and not deep inside a library
    try:
        import onnxruntime
    except ModuleNotFoundError:
        raise MissingExtraError(
            "Patching onnxruntime, whose other classes libraries still use,", "ocr"
        ) from None

    class Patched(InferenceSession):
        def __init__(self, *arguments: Any, **keywords: Any) -> None:
            super().__init__(*arguments, **(options | keywords))

        def __reduce_ex__(self, protocol: Any) -> Any:
            if type(self) is Patched:  # which pickle cannot find by name
                return object.__new__, (InferenceSession,), self.__getstate__()
            return super().__reduce_ex__(protocol)

    Patched.__name__ = Patched.__qualname__ = _NAME
    return Patch(onnxruntime.InferenceSession, Patched)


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
