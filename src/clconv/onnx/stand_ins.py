"""The classes that stand in for onnxruntime's `InferenceSession` and its subclasses. Only `patch` imports this.

A stand-in derives from both libraries' sessions, and passes each call to a plain clconv session that it holds. So a
subclass's own attributes, such as `device` or `_model`, cannot collide with clconv's. Where it holds none, because
the model went to onnxruntime, the call goes to onnxruntime's method.
"""

import inspect
import warnings
from abc import ABCMeta
from collections.abc import Callable
from functools import cache, cached_property, wraps
from typing import Any, ClassVar, NamedTuple

import onnxruntime
from onnxruntime.capi import onnxruntime_inference_collection as originals

from ..core.errors import UnsupportedError
from .files import ModelError
from .overrides import changed
from .session import OPTIONS, PROVIDERS, InferenceSession

Original: Any = originals.InferenceSession


class Settings(NamedTuple):
    """The arguments of one `patch`."""

    options: tuple[tuple[str, Any], ...]
    falls_back: bool


#: Those of the patches in force, of which the last counts.
active: list[Settings] = []


def withdraw(settings: Settings) -> None:
    """Two patches may have equal settings, and one may be undone twice."""
    active[:] = [other for other in active if other is not settings]


class _StandIn(InferenceSession, Original):  # type: ignore[misc]
    _clconv_settings: ClassVar[Settings]
    #: Set in each class that is made here: the class that the program asked for.
    _clconv_replaces: ClassVar[type]
    _clconv_session: InferenceSession | None = None

    def __init__(
        self, path_or_bytes: Any, sess_options: Any = None, providers: Any = None, provider_options: Any = None,
        **keywords: Any,
    ) -> None:  # fmt: skip
        if not isinstance(
            self, _StandIn
        ):  # a subclass has called this by name, for a session from before the patch
            Original.__init__(self, path_or_bytes, sess_options, providers, provider_options, **keywords)
            return
        settings = self._clconv_settings
        options = dict(settings.options) | {name: keywords.pop(name) for name in OPTIONS if name in keywords}
        try:
            session = InferenceSession(path_or_bytes, sess_options, **options)
        except (UnsupportedError, ModelError) as refusal:
            if not settings.falls_back:
                raise
            providers, provider_options = _without_ours(providers, provider_options)
            _fall_back(self, refusal, path_or_bytes, sess_options, providers, provider_options, **keywords)
            return
        _save_optimised(path_or_bytes, sess_options, keywords)
        self._clconv_session = session
        # Libraries read these from onnxruntime's sessions.
        self._sess_options = session._sess_options = sess_options or onnxruntime.SessionOptions()
        self._model_path = session._model_path
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._inputs_meta, self._outputs_meta = session.get_inputs(), session.get_outputs()
        self._model_meta = session.get_modelmeta()

    @cached_property
    def device(self) -> Any:
        """Unlike a property, a subclass may assign to this."""
        if self._clconv_session is None:
            raise AttributeError("this session runs in onnxruntime, and so has no clconv device")
        return self._clconv_session.device

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Pickle cannot find the classes that are made here by name."""
        replaced = vars(type(self)).get("_clconv_replaces")
        if replaced is Original and self._clconv_session:
            return object.__new__, (InferenceSession,), self._clconv_session.__getstate__()
        if replaced and type(self).__reduce__ is object.__reduce__:
            return _blank, (replaced, self._clconv_settings), self.__getstate__()
        return super().__reduce_ex__(protocol)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_sess_options": None, "_model_bytes": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if "_clconv_session" not in state:  # an earlier release's pickle, with the session's own state
            self._clconv_session = object.__new__(InferenceSession)
            self._clconv_session.__setstate__(state)


def _forwarded(name: str) -> Callable[..., Any]:
    @wraps(getattr(_StandIn, name))
    def method(self: Any, *arguments: Any, **keywords: Any) -> Any:
        session = getattr(self, "_clconv_session", None)
        if session is None:
            return getattr(Original, name)(self, *arguments, **keywords)
        if not hasattr(session, name):
            raise UnsupportedError(
                f"clconv's sessions have no {name}, which concerns onnxruntime's own engine; "
                "make this session outside clconv.onnx.patch()"
            )
        return getattr(session, name)(*arguments, **keywords)

    return method


for _name, _ in inspect.getmembers(_StandIn, inspect.isfunction):
    if not _name.startswith("_"):
        setattr(_StandIn, _name, _forwarded(_name))


def _save_optimised(model: Any, options: Any, keywords: dict[str, Any]) -> None:
    """Has onnxruntime write the file that `options` ask for. Its own tools make sessions only for that.

    Libraries that keep the file as a cache load it the next time. So it is written only in forms that clconv reads.
    """
    path = getattr(options, "optimized_model_filepath", "")
    if not path or path.lower().endswith(".ort"):
        return
    level = min(
        options.graph_optimization_level, onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED, key=int
    )
    with changed(options, {"graph_optimization_level": level, "enable_profiling": False}):
        Original(model, options, ["CPUExecutionProvider"], **keywords)


def _fall_back(session: Any, refusal: Exception, *arguments: Any, **keywords: Any) -> None:
    """Makes it a session of onnxruntime's, and of the class that the program asked for."""
    try:
        Original.__init__(session, *arguments, **keywords)
    except Exception as error:  # onnxruntime's errors have no base class of their own
        if isinstance(refusal, ModelError):  # the model is damaged or absent, which clconv says more plainly
            raise refusal from error
        raise
    session._clconv_session = None
    session.__class__ = vars(type(session)).get("_clconv_replaces", type(session))
    reason = str(refusal).partition(". Either ")[0]  # the ways out have been taken
    warnings.warn(
        f"onnxruntime runs {session._model_path or 'this model'} in clconv's place: {reason}", stacklevel=3
    )


def _without_ours(providers: Any, options: Any) -> tuple[Any, Any]:
    """Libraries copy one session's providers to the next, and onnxruntime does not know clconv's."""
    if not isinstance(providers, list | tuple):
        return providers, options
    kept = [n for n, x in enumerate(providers) if (x[0] if isinstance(x, tuple) else x) != PROVIDERS[0]]
    has_one_each = isinstance(options, list | tuple) and len(options) == len(providers)
    return [providers[n] for n in kept], [options[n] for n in kept] if has_one_each else options


class _AnySession(ABCMeta):
    def __instancecheck__(cls, instance: Any) -> bool:
        """Under a patch, onnxruntime's own sessions are still instances of `onnxruntime.InferenceSession`."""
        is_base = vars(cls).get("_clconv_replaces") is Original
        return isinstance(instance, Original) if is_base else super().__instancecheck__(instance)


def new_stand_in(replaced: type, settings: Settings) -> type:
    """For onnxruntime's class or a subclass of it. A subclass comes first, so its `super()` is clconv's session."""
    names = {
        "_clconv_settings": settings, "_clconv_replaces": replaced, "__qualname__": replaced.__qualname__,
        "__module__": __name__ if replaced is Original else replaced.__module__,
    }  # fmt: skip
    if replaced is Original:
        return _AnySession(replaced.__name__, (_StandIn,), names)
    return type(replaced.__name__, (replaced, _StandIn), names)


_stand_in_for = cache(new_stand_in)


def _blank(replaced: type, settings: Settings) -> Any:
    return object.__new__(_stand_in_for(replaced, settings))


def _new_session(cls: type, *arguments: Any, **keywords: Any) -> Any:
    is_reached = active and cls is not Original and not issubclass(cls, _StandIn)
    return _blank(cls, active[-1]) if is_reached else object.__new__(cls)


def _new_binding(cls: type, session: Any = None, *arguments: Any, **keywords: Any) -> Any:
    """optimum calls `onnxruntime.IOBinding(session)`, and not the session's method."""
    is_ours = isinstance(getattr(session, "_clconv_session", session), InferenceSession)
    return session.io_binding() if is_ours else object.__new__(cls)


# These reach subclasses without changing them or their existing objects. They stay for good, since CPython cannot give
# a class its default `__new__` back, and they do nothing but under a patch or for a session of clconv's.
Original.__new__ = staticmethod(_new_session)
originals.IOBinding.__new__ = staticmethod(_new_binding)
