"""Stand-ins for the two multi-class hinge losses, whose decompositions in PyTorch differ from its kernels.

That of the multi-label loss counts the padding after a row's labels as class 0. And both give a gradient to a term that
is exactly zero.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch._decomp.decompositions import apply_loss_reduction
from torch.nn import _reduction, functional


def _named(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    is_legacy = size_average is not None or reduce is not None
    return _reduction.legacy_get_string(size_average, reduce, emit_warning=False) if is_legacy else reduction


def _in_rows(x: torch.Tensor) -> torch.Tensor:
    return x if x.ndim == 2 else x.reshape(1, -1)


def _hinge(x: torch.Tensor) -> torch.Tensor:
    return torch.where(x > 0, x, 0)


def _multi_margin_loss(
    input: torch.Tensor, target: torch.Tensor, p: int = 1, margin: float = 1.0, weight: torch.Tensor | None = None,
    size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean",
) -> torch.Tensor:  # fmt: skip
    reduction = _named(size_average, reduce, reduction)
    # This checks the arguments and finds the shape. Nothing reads its result, so it never reaches the device.
    shape = functional.multi_margin_loss(input.detach(), target, p, margin, weight, reduction=reduction).shape
    scores, labels = _in_rows(input), target.reshape(-1, 1)
    terms = _hinge(margin - scores.gather(1, labels) + scores) ** p
    terms = terms if weight is None else terms * weight.reshape(-1)[labels]
    losses = torch.where(torch.arange(scores.shape[1]) == labels, 0, terms).mean(1)
    loss: torch.Tensor = apply_loss_reduction(losses, _reduction.get_enum(reduction))
    return loss.reshape(shape)


def _multilabel_margin_forward(
    input: torch.Tensor, target: torch.Tensor, reduction: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """The loss, and a 1 for each class that is among its row's labels. The first -1 ends those."""
    shape = torch.ops.aten.multilabel_margin_loss_forward(input.detach(), target, reduction)[0].shape
    scores, labels = _in_rows(input), _in_rows(target)
    counts = (labels == -1).cumsum(1) == 0
    is_label = ((labels[:, :, None] == torch.arange(scores.shape[1])) & counts[:, :, None]).any(1)
    of_labels = scores.gather(1, torch.where(labels == -1, 0, labels))
    terms = _hinge(1 - of_labels[:, :, None] + scores[:, None])
    losses = torch.where(counts[:, :, None] & ~is_label[:, None], terms, 0).sum((1, 2)) / scores.shape[1]
    loss = apply_loss_reduction(losses, reduction).reshape(shape)
    return loss, is_label.to(input.dtype).reshape(target.shape)


def _multilabel_margin_loss(
    input: torch.Tensor, target: torch.Tensor, size_average: bool | None = None, reduce: bool | None = None,
    reduction: str = "mean",
) -> torch.Tensor:  # fmt: skip
    reduction = _named(size_average, reduce, reduction)
    return _multilabel_margin_forward(input, target, _reduction.get_enum(reduction))[0]


STAND_INS: dict[Any, Callable[..., Any]] = {
    functional.multi_margin_loss: _multi_margin_loss,
    functional.multilabel_margin_loss: _multilabel_margin_loss,
    torch.ops.aten.multilabel_margin_loss_forward.default: _multilabel_margin_forward,
}
