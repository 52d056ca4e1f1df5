"""The problems that `clconv bench` and `clconv tune` work on."""

from functools import partial

import numpy as np

from ..blur import problems_of_blur
from ..core.element_types import FLOAT64, dtype_named
from ..core.errors import ArgumentError, DeviceError, UnsupportedError
from ..core.layout import DType, Layout, channels_last
from ..core.problem import Problem
from ..nn.settings import ConvSettings
from ..ops.conv.problem import ConvProblem
from ..planning.verifier import Verifier
from ..runtime.device import Device, capabilities_of, memory_of
from ..runtime.plan import Plan
from ..runtime.timing import device_seconds
from .layers import Layer

LAYER_TYPES = "float32", "float16", "bfloat16", "float64"
IMAGE_TYPES = "uint8", "uint16", "int16", *LAYER_TYPES


def chosen_type(name: str | None, allowed: tuple[str, ...]) -> DType:
    """The type of that name. The default is the first in `allowed`."""
    if name is not None and name not in allowed:
        raise ArgumentError(f"--dtype is {name!r}; use one of {', '.join(allowed)}")
    return dtype_named(name or allowed[0])


def layer_problem(
    layer: Layer, device: Device, dtype: DType, precision: str, *, channels_first: bool = False
) -> ConvProblem:
    """`forward_problem`, if the device can hold the layer."""
    _check_type(dtype, device)
    for shape in layer.input_shape, layer.weight_shape, layer.output_shape:
        memory_of(device).check_array(shape, dtype)
    return forward_problem(layer, dtype, precision, channels_first=channels_first)


def forward_problem(
    layer: Layer, dtype: DType, precision: str, *, channels_first: bool = False
) -> ConvProblem:
    """What a `Conv1d`, `Conv2d` or `Conv3d` with bias and ReLU makes of the layer."""
    weight, order = np.broadcast_to(np.zeros((), dtype), layer.weight_shape), channels_last(layer.rank + 2)
    settings = ConvSettings.check(weight, None, *layer.geometry, "relu", precision)
    layouts = {
        "input": Layout.dense(layer.input_shape, dtype, None if channels_first else order),
        "weight": Layout.dense(layer.weight_shape, dtype),
        "bias": Layout.dense((layer.out_channels,), dtype),
        "output": Layout.dense(layer.output_shape, dtype, order),
    }
    return settings.problem(layouts)


def image_layout(size: str, dtype: DType, device: Device) -> Layout:
    """What --image describes, if the device can hold it."""
    parts = size.lower().replace("×", "x").replace(",", "x").split("x")
    if len(parts) not in (2, 3) or not all(
        part.isdecimal() and len(part) < 11 and int(part) for part in parts
    ):
        raise ArgumentError(f"--image is {size!r}; give HEIGHTxWIDTH or HEIGHTxWIDTHxCHANNELS")
    image = Layout.dense(tuple(map(int, parts)), dtype)
    _check_type(dtype, device)
    memory_of(device).check_array(image.shape, dtype)
    return image


def blur_problems(
    size: str, dtype: DType, sigmas: list[float], radii: list[int], device: Device, precision: str
) -> list[Problem]:
    """Those that the blurs of an image of that size come down to."""
    image = image_layout(size, dtype, device)
    blurs = [problems_of_blur(image, device, sigma=sigma, precision=precision) for sigma in sigmas]
    blurs += [problems_of_blur(image, device, box_radius=radius, precision=precision) for radius in radii]
    return [problem for blur in blurs for problem in blur]


def _check_type(dtype: DType, device: Device) -> None:
    if dtype == FLOAT64 and not capabilities_of(device).has("float64"):
        raise UnsupportedError(f"{device.name} has no float64; use --dtype float32")


def checked_seconds(plan: Plan, verifier: Verifier, device: Device) -> float:
    operands = verifier.operands()
    packed = plan.pack(operands)
    if fault := verifier.fault(partial(plan.run, packed=packed)):
        raise DeviceError(f"the kernel {fault}")
    return device_seconds(device, partial(plan.run, operands, packed))
