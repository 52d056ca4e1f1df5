"""`InferenceSession`: onnxruntime's interface on clconv's graph engine."""

import copy
import difflib
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..core.element_types import FLOAT16
from ..core.errors import ArgumentError, ArgumentTypeError
from ..core.layout import Array
from ..graph import LayerTime, Program
from ..graph.options import Options
from ..runtime.device import Device, DeviceSpec
from ..runtime.tensor import Tensor
from .feeds import checked_feed, checked_outputs
from .io_binding import IOBinding, as_ort_value
from .last_call import LastCall
from .loading import check_float64, load
from .metadata import ModelMetadata, NodeArg
from .overflow import warn_of_overflow
from .overrides import run_overrides
from .programs import Programs
from .runner import SegmentedProgram
from .tracing import TracedRun

#: Libraries look for the second to learn that a session takes arrays in host memory.
PROVIDERS = "OpenCLExecutionProvider", "CPUExecutionProvider"
#: clconv's own keywords. Any other is ignored, as in onnxruntime, unless it is this near to one of them.
OPTIONS, _MISSPELT = ("device", "dtype", "precision"), 0.82


class InferenceSession:
    """Runs an ONNX model, in the place of `onnxruntime.InferenceSession`.

    `path_or_bytes` is a file's path, or its contents. Weights that were added to `sess_options` replace the
    model's. Its other settings, `providers`, `provider_options` and unknown keywords are accepted and ignored.

    `dtype="float16"` or `"bfloat16"` runs a float32 model in that type, and its inputs and outputs stay float32.
    `precision="exact"` allows only plain sums and folds nothing into weights, and `"high"` allows TF32.

    A model with unsupported parts raises here, and the message names them all. Kernels are compiled by the first
    run. Threads may share a session, and it can be pickled.
    """

    _watches_overflow: bool
    #: The latest that ran a small program, for which the checks and the search would take a third of the time.
    _last_call: LastCall | None
    #: Libraries read this, `_providers` and `_provider_options` from onnxruntime's sessions. It is None for bytes.
    _model_path: str | None = None

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: Any = None,
        providers: Any = None,
        provider_options: Any = None,
        *,
        device: DeviceSpec = None,
        dtype: DTypeLike | None = None,
        precision: str = "highest",
        **ignored: Any,
    ) -> None:
        for name in ignored:
            if near := difflib.get_close_matches(name, OPTIONS, cutoff=_MISSPELT):
                raise ArgumentTypeError(f"InferenceSession has no argument named {name!r}; write {near[0]}")
        if isinstance(path_or_bytes, str | os.PathLike):
            self._model_path = os.fspath(path_or_bytes)
        if getattr(sess_options, "enable_profiling", False):
            vars(self)["run"] = TracedRun(self.run, sess_options.profile_file_prefix)
        self._options = Options.checked(device, dtype, precision)
        self._model = load(path_or_bytes, sess_options)
        self._sess_options = sess_options
        self._start()

    @property
    def device(self) -> Device:
        """Where it runs."""
        return self._options.device

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        """The named outputs, or all for None, given an array for each input's name.

        They are NumPy arrays. If an input is a `Tensor`, they are `Tensor`s, and the call waits only for
        values that decide a shape or a branch. Of `run_options`, only active LoRA adapters count.
        """
        if run_options is not None:
            input_feed = self._with_adapters(input_feed, run_options)
        last_call = self._last_call
        if last_call and (outputs := last_call.outputs(output_names, input_feed)) is not None:
            return outputs
        names, feed = checked_outputs(self._model, output_names), self._checked(input_feed)
        program, arrays = self._programs.prepared(names, feed)
        if any(isinstance(array, Tensor) for array in arrays):
            return list(program.run(arrays))
        outputs = program.run_on_host(arrays)
        if self._watches_overflow:
            self._watches_overflow = not warn_of_overflow(names, outputs, map(np.asarray, arrays))
        elif isinstance(program, Program) and program.staging:
            self._last_call = LastCall.of(program, output_names, feed, self._model.settings)
        return outputs

    def run_async(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object], user_data: Any, run_options: Any = None,
    ) -> None:  # fmt: skip
        """Runs in a thread, which then calls `callback(outputs, user_data, error)`. Without one, `error` is "".

        It copies the inputs before it returns, so they may be changed at once. Python does not exit before the
        callback has run.
        """
        names = checked_outputs(self._model, output_names)
        feed = {
            name: array.copy() if isinstance(array, Tensor) else array.copy("K")
            for name, array in self._checked(self._with_adapters(input_feed, run_options)).items()
        }

        def work() -> None:
            try:
                outputs, failure = self.run(names, feed), ""
            except Exception as error:  # whatever it is, the caller is waiting for the callback
                outputs, failure = [], str(error) or repr(error)
            callback(outputs, user_data, failure)

        threading.Thread(target=work, daemon=False).start()

    def profile(self, input_feed: Mapping[str, Any]) -> list[LayerTime]:
        """The device's time for each fused layer, in running order.

        A row has `label` (the node's name), `operator`, `shape`, `algorithm`, `launches` and `seconds`.
        """
        program, arrays = self._prepared(None, input_feed)
        return list(program.profile(arrays))

    def tune(
        self, input_feed: Mapping[str, Any], *, budget: float = 10.0, limit: int | None = None,
        progress: Callable[[int, int], object] | None = None,
    ) -> None:  # fmt: skip
        """Finds the fastest kernels for inputs of these shapes, and remembers them on disk.

        Each distinct layer gets `budget` seconds, for at most `limit` candidates. `progress` is called with the
        layers done and their total.
        """
        try:
            self._programs.tune(self._checked(input_feed), budget, limit, progress)
        finally:
            self._last_call = None

    def get_inputs(self) -> list[NodeArg]:
        """The `name`, `type` and `shape` of each input that a feed must hold."""
        return copy.deepcopy([x.described for x in self._model.inputs.values() if not x.is_optional])

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The weights that a feed may replace."""
        return copy.deepcopy([x.described for x in self._model.inputs.values() if x.is_optional])

    def get_outputs(self) -> list[NodeArg]:
        """The `name`, `type` and `shape` of each output, as the model declares them."""
        return copy.deepcopy([self._model.outputs[name] for name in self._model.body.outputs])

    def get_modelmeta(self) -> ModelMetadata:
        """The model's producer, description and `custom_metadata_map`."""
        return copy.deepcopy(self._model.metadata)

    def get_providers(self) -> list[str]:
        """The same on every device. It ends with "CPUExecutionProvider", as onnxruntime's always does."""
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """No provider has any."""
        return copy.deepcopy(self._provider_options)

    @cached_property
    def _providers(self) -> list[str]:
        return list(PROVIDERS)

    @cached_property
    def _provider_options(self) -> dict[str, dict[str, str]]:
        return {name: {} for name in PROVIDERS}

    def get_session_options(self) -> Any:
        """The `sess_options` that were passed."""
        return self._sess_options

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        """Ignored, as the constructor's `providers` are."""

    def disable_fallback(self) -> None:
        """Ignored: a session never changes its provider."""

    def enable_fallback(self) -> None:
        """Ignored too. `patch(fallback=True)` is what sends a refused model to onnxruntime."""

    def io_binding(self) -> IOBinding:
        """An empty binding for `run_with_iobinding`."""
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        """Runs on the bound inputs, and waits until the bound outputs are written."""
        if not isinstance(iobinding, IOBinding):
            raise ArgumentTypeError("iobinding must come from this session's io_binding()")
        iobinding._run(self, run_options)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """As `run`, but it gives `onnxruntime.OrtValue`s."""
        return list(map(as_ort_value, self.run(output_names, input_dict_ort_values, run_options)))

    def end_profiling(self) -> str:
        """With `sess_options.enable_profiling`, writes each run's time to a file and returns its name. Else ""."""
        traced = vars(self).get("run")
        return vars(self).pop("run").write() if isinstance(traced, TracedRun) else ""

    def get_profiling_start_time_ns(self) -> int:
        """When the profile began, or 0 without one."""
        return getattr(self.run, "start_ns", 0)

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self) | {"_sess_options": None}  # onnxruntime's cannot be pickled
        del state["_programs"], state["_watches_overflow"], state["_last_call"]
        state.pop("run", None)  # and the profile that they asked for stays behind
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start()

    def _with_adapters(self, input_feed: Any, run_options: Any) -> Any:
        """The feed, with the weights of the active LoRA adapters. They can replace only optional inputs."""
        optional = tuple((name, x.dtype) for name, x in self._model.inputs.items() if x.is_optional)
        if not optional or not isinstance(input_feed, Mapping):
            return input_feed
        return {**input_feed, **run_overrides(run_options, optional)}

    def _checked(self, input_feed: Any) -> dict[str, Tensor | Array]:
        feed = checked_feed(self._model, input_feed, run_type=self._options.dtype)
        for name, array in feed.items():
            if isinstance(array, Tensor) and array.device is not self.device:
                raise ArgumentError(
                    f"the input {name!r} is on {array.device!r}, but the session runs on {self.device!r}; "
                    "move it with clconv.asarray(tensor, device=session.device)"
                )
        return feed

    def _prepared(
        self, output_names: Any, input_feed: Any
    ) -> tuple[Program | SegmentedProgram, list[Tensor | Array]]:
        """The program for this kind of feed, and its inputs."""
        return self._programs.own(checked_outputs(self._model, output_names), self._checked(input_feed))

    def _start(self) -> None:
        """Makes what a pickle leaves out."""
        check_float64(self._model, self.device)
        self._programs = Programs(self._model, self._options)
        self._watches_overflow, self._last_call = self._options.dtype == FLOAT16, None
