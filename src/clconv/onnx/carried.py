"""The values that the host carries from one segment of a model to the next."""

from collections.abc import Sequence
from typing import Self, TypeAlias

import numpy as np

from ..core.errors import ArgumentError
from ..core.layout import Array, DType, Shape
from ..graph.builder.varying import MOST_LENGTHS
from ..graph.ir import order_of
from ..runtime.device import Device
from ..runtime.tensor import Tensor, copy_into, download, empty, host_empty, upload


class Item:
    """A tensor, on the device or on the host. Its contents never change."""

    __slots__ = ("_uploaded", "data", "dtype", "is_known", "order", "varies")

    def __init__(
        self, data: Tensor | Array, dtype: DType, order: Shape | None = None, *, is_known: bool = False,
        varies: Sequence[bool] = (),
    ) -> None:  # fmt: skip
        #: `dtype` is the model's. In a float16 run, `data` may be narrower. None as the `order` is C order.
        self.data, self.dtype, self.order = data, dtype, order
        #: Whether a graph takes it as a constant or as symbols, and not as an input. Its data is then on the host.
        self.is_known = is_known
        #: Whether each length, or each element if it is known, is likely to be another in the next run.
        self.varies = varies
        self._uploaded = data if isinstance(data, Tensor) else None

    @classmethod
    def on_host(cls, array: Array, varies: Sequence[bool] = ()) -> Self:
        """A few integers or bools are known, since they may decide a shape or a branch."""
        is_known = array.dtype.kind in "iub" and 0 < array.size <= MOST_LENGTHS
        return cls(array, array.dtype, is_known=is_known, varies=varies)

    @classmethod
    def on_device(cls, tensor: Tensor, dtype: DType, varies: Sequence[bool] = ()) -> Self:
        return cls(tensor, dtype, order_of(tensor._layout), varies=varies)

    @classmethod
    def read_back(cls, array: Array) -> Self:
        return cls(array, array.dtype, is_known=True, varies=(True,) * array.size)

    @property
    def shape(self) -> Shape:
        return self.data.shape

    def tensor(self, device: Device) -> Tensor:
        if self._uploaded is None:
            self._uploaded = upload(np.asarray(self.data), device)
        return self._uploaded

    def numpy(self) -> Array:
        """A new array of the model's type, in C order. It waits for the device."""
        array = host_empty(self.shape, self.dtype)
        if isinstance(self.data, Tensor):
            download(array, self.data)
        else:
            array[...] = self.data
        return array

    def number(self) -> int:
        """Its single element."""
        return int((self.numpy() if isinstance(self.data, Tensor) else self.data).item())


#: A tensor, or a sequence of them.
Carried: TypeAlias = Item | tuple[Item, ...]


def joined(items: Sequence[Item], axis: int, device: Device, *, is_new_axis: bool) -> Item:
    """Concatenates or stacks them by one copy each, so that their number makes no new plan."""
    if not items:
        raise ArgumentError("cannot concatenate nothing")
    if not is_new_axis:  # as in Concat, an empty vector goes with any shape
        items = [x for x in items if x.shape != (0,)] or items
    rank, dtype = len(items[0].shape) + is_new_axis, items[0].dtype
    if not -rank <= axis < rank:
        raise ArgumentError(f"a tensor with {rank} axes has no axis {axis}")
    axis %= rank
    shapes = [(*x.shape[:axis], 1, *x.shape[axis:]) if is_new_axis else x.shape for x in items]
    if len({(len(shape), shape[:axis], shape[axis + 1 :]) for shape in shapes}) > 1:
        raise ArgumentError(
            f"cannot join shapes {list(dict.fromkeys(x.shape for x in items))[:8]} along axis {axis}"
        )
    varies = [index == axis for index in range(rank)]
    if not any(isinstance(x.data, Tensor) for x in items):
        parts = [np.reshape(x.data, shape) for x, shape in zip(items, shapes, strict=True)]
        return Item(np.concatenate(parts, axis), dtype, varies=varies)
    length = sum(shape[axis] for shape in shapes)
    whole, start = empty(device, (*shapes[0][:axis], length, *shapes[0][axis + 1 :]), dtype), 0
    for item, shape in zip(items, shapes, strict=True):
        place = start if is_new_axis else slice(start, start + shape[axis])
        copy_into(whole[(*[slice(None)] * axis, place)], item.tensor(device))
        start += shape[axis]
    return Item(whole, dtype, varies=varies)
