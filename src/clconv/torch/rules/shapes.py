"""Operators that make, move or pick elements."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.errors import UnsupportedError
from ...graph import Value
from ...ops.indexing import tables
from .registry import Site, rule

_COPIES = "clone", "detach", "alias", "lift_fresh_copy", "lift_fresh"
_RESHAPES = "view", "_unsafe_view", "reshape", "squeeze", "unsqueeze", "_reshape_alias"
#: Operators that move no data, so the backward pass repeats them and does not save their results.
VIEWS = frozenset(
    {
        *_COPIES,
        *_RESHAPES,
        "permute",
        "t",
        "transpose",
        "expand",
        "slice",
        "select",
        "flip",
        "split_with_sizes",
        "repeat",
        "diagonal",
        "unfold",
    }
)


@rule(*_COPIES, "_to_copy")
def _same(site: Site, x: Value, **_: Any) -> Value:
    return x


@rule("copy")
def _copy(site: Site, target: Value, source: Any, non_blocking: bool = False) -> Value:
    return site.g.expand(source, site.shape)


@rule(*_RESHAPES)
def _reshape(site: Site, x: Value, *how: Any) -> Value:
    if site.dtype != x.dtype:
        raise UnsupportedError("to another type")
    return site.g.reshape(x, site.shape)


@rule("permute")
def _permute(site: Site, x: Value, dims: Sequence[int]) -> Value:
    return site.g.transpose(x, dims)


@rule("t", "transpose")
def _transpose(site: Site, x: Value, first: int = 0, second: int = -1) -> Value:
    axes = list(range(x.ndim))
    if axes:
        axes[first], axes[second] = axes[second], axes[first]
    return site.g.transpose(x, axes)


@rule("expand")
def _expand(site: Site, x: Value, size: Any, implicit: bool = False) -> Value:
    return site.g.expand(x, site.shape)


@rule("slice")
def _slice(site: Site, x: Value, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Value:
    return site.g.slice(x, [slice(None)] * (dim % x.ndim) + [slice(start, end, step)])


@rule("select")
def _select(site: Site, x: Value, dim: int, index: int) -> Value:
    return site.g.reshape(_slice(site, x, dim, index, index + 1 or None), site.shape)


@rule("flip")
def _flip(site: Site, x: Value, dims: Sequence[int]) -> Value:
    flipped = {dim % max(x.ndim, 1) for dim in dims}
    return site.g.slice(x, [slice(None, None, -1 if axis in flipped else 1) for axis in range(x.ndim)])


@rule("split_with_sizes")
def _split(site: Site, x: Value, sizes: Sequence[int], dim: int = 0) -> list[Value]:
    ends = np.cumsum(sizes).tolist()
    return [_slice(site, x, dim, end - size, end) for size, end in zip(sizes, ends, strict=True)]


@rule("cat")
def _cat(site: Site, parts: Sequence[Value], dim: int = 0) -> Value:
    present = [site.g.cast(part, site.dtype) for part in parts if part.size]
    return site.g.concat(present, dim) if present else _zeros(site)


@rule("stack")
def _stack(site: Site, parts: Sequence[Value], dim: int = 0) -> Value:
    """PyTorch's decomposition joins the parts along an old axis, which can keep them from being written in place."""
    shape = [1 if axis == dim % len(site.shape) else length for axis, length in enumerate(site.shape)]
    return _cat(site, [site.g.reshape(part, shape) for part in parts], dim)


@rule("constant_pad_nd")
def _pad(site: Site, x: Value, pad: Sequence[int], value: float = 0) -> Value:
    widths = list(zip(pad[::2], pad[1::2], strict=True))[::-1]
    return site.g.pad(x, [(0, 0)] * (x.ndim - len(widths)) + widths, "constant", value)


@rule("slice_scatter")
def slice_scatter(
    site: Site, base: Value, part: Value, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Value:
    if not part.size:
        return base
    axis = dim % base.ndim
    places = np.full(base.shape[axis], -1)
    places[start:end:step] = np.arange(part.shape[axis])
    scattered = site.g.resample(site.g.cast(part, base.dtype), {axis: tables.picking(places)})
    if (places >= 0).all() or (base.array is not None and not base.array.any()):
        return scattered
    return site.g.where((places >= 0).reshape(-1, *[1] * (base.ndim - axis - 1)), scattered, base)


@rule("select_scatter")
def _select_scatter(site: Site, base: Value, part: Value, dim: int, index: int) -> Value:
    shape = [1 if axis == dim % base.ndim else length for axis, length in enumerate(base.shape)]
    return slice_scatter(site, base, site.g.reshape(part, shape), dim, index, index + 1 or None)


@rule(
    "empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided", "zeros", "zeros_like",
    "new_zeros", "_efficientzerotensor",
)  # fmt: skip
def _zeros(site: Site, *_: Any, **__: Any) -> Value:
    return site.g.full(site.shape, 0, site.dtype)


@rule("ones", "ones_like", "new_ones")
def _ones(site: Site, *_: Any, **__: Any) -> Value:
    return site.g.full(site.shape, 1, site.dtype)


@rule("full", "full_like", "new_full", "fill", "scalar_tensor")
def _full(site: Site, *args: Any, **_: Any) -> Value:
    if isinstance(args[-1], Value):
        return site.g.expand(args[-1], site.shape)
    return site.g.full(site.shape, np.asarray(args[-1]).astype(site.dtype).item(), site.dtype)


@rule("arange")
def _arange(site: Site, *bounds: Any, **_: Any) -> Value:
    start, step = bounds[0] if len(bounds) > 1 else 0, bounds[2] if len(bounds) > 2 else 1
    if site.dtype.kind in "iu":
        start, step = int(start), int(step)
    return site.g.constant((start + step * np.arange(site.shape[0])).astype(site.dtype))
