"""Operators that take indices, labels or positions, forward and backward, against PyTorch in float64."""

import itertools
from functools import partial

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn import functional  # noqa: E402

import clconv.torch  # noqa: E402
from clconv.torch import eager  # noqa: E402
from hard_data import draw  # noqa: E402
from networks_to_train import Applying, assert_close, assert_same_step, each_case, pair  # noqa: E402

#: Every case takes an array `x` of this shape, and indices `i` from 0 to 3 with repeats.
SHAPE, INDICES = (4, 5, 6), torch.tensor([[3, 0, 3], [1, 3, 0]])
WEIGHTS = [0.5, 2, 0, 1, 3]


def assigned(x, index, value):
    y = x.clone()
    y[index] = value
    return y


def cross_entropy(weight=None, **options):
    """With a label for each of the last axis's places too."""
    return lambda x, i: functional.cross_entropy(x[:2, :, :3], i, weight and x.new_tensor(weight), **options)


def by_element(i):
    """Indices (2, 3, 3), for the operators that take one for each element."""
    return (i[:, :, None] + i[:1, None]) % 4


def padded_labels(i):
    """Rows of six with two labels, a repeated label, and none. What follows a -1 does not count."""
    return i.new_tensor([[3, 1, -1, 2, 0, 0], [5, 5, 2, -1, -1, -1], [-1, 0, 0, 0, 0, 0]])


def whole(x):
    """Whole numbers with the gradient of `x`. They make ties, and terms that are exactly zero."""
    return x.detach().round() + (x - x.detach())


HINGE_LOSSES = (
    lambda x, i: functional.multilabel_margin_loss(x[0, :3], padded_labels(i), reduction="none"),
    lambda x, i: functional.multilabel_margin_loss(whole(x[1, :3]), padded_labels(i)),
    lambda x, i: functional.multi_margin_loss(whole(x[0, :3]), i[0], reduction="sum"),
    lambda x, i: functional.multi_margin_loss(x[0, :3, :5], i[1], 2, 0.5, x.new_tensor(WEIGHTS)),
)

#: What CI runs.
COMMON = {
    "indexing": (
        lambda x, i: functional.embedding(i, x[:, 0], padding_idx=1), lambda x, i: x[i - 4, 1],
        lambda x, i: assigned(x[:, 0], i[0, :2], x[:2, 1]),
    ),
    "cross entropy": (cross_entropy(weight=WEIGHTS, ignore_index=1),),
}  # fmt: skip
RARE = {
    "reading": (
        lambda x, i: x[:, i], lambda x, i: x[i, :, i[0] - 6], lambda x, i: x[:, i[:, :1], i],
        lambda x, i: x[[0, 2], -1],
        lambda x, i: x.index_select(2, i[0]), lambda x, i: x.gather(1, by_element(i)), lambda x, i: x.take(-i),
        lambda x, i: x[:2].gather(1, i[..., None].repeat(1, 1, 6)), lambda x, i: x[i[:0]],
        lambda x, i: functional.embedding(i.int(), x[0], scale_grad_by_freq=True),
    ),
    "writing": (
        lambda x, i: assigned(x, (i[1], slice(None), i[1] - 5), x[0, :, 0]), lambda x, i: assigned(x, x > 0, 2.0),
        lambda x, i: x.index_put((i, i[0]), x[0, :3], accumulate=True),
        lambda x, i: assigned(x, x[..., 0] > 0, x[0, 0]),
        lambda x, i: assigned(x, (slice(None), x[0] > 0), x[:, :1, 0].detach()),
        lambda x, i: assigned(x[:2, :3], i == 3, x[0, :3].detach()), lambda x, i: x.masked_scatter(x[0] > 0, x * 2),
        lambda x, i: x.index_add(1, i[0], x[:, :3], alpha=2), lambda x, i: x.index_copy(2, i[1], x[..., :3]),
        lambda x, i: x.index_fill(0, -i[0], 7), lambda x, i: x.index_fill(-1, i[0], x[0, 0, 0]),
        lambda x, i: (x * 2).index_fill_(1, i[0], x[1, 1, 1]),
    ),
    "scattering": (
        lambda x, i: x.scatter(0, i[1, :, None, None].expand(3, 5, 6), x[1:] * 2),
        lambda x, i: x.scatter(1, i[None], 5),
        lambda x, i: x.scatter_add(2, by_element(i), x[:2, :3, :3]), lambda x, i: functional.one_hot(i, 5),
        *(
            lambda x, i, how=how, own=own: x.scatter_reduce(1, by_element(i), x[2:, :3, 3:], how, include_self=own)
            for how, own in [("mean", True), ("mean", False), ("amax", False), ("amin", True), ("sum", False)]
        ),
        lambda x, i: x.detach().scatter_reduce(1, by_element(i), x.detach(), "prod"),
    ),
    "labels": (
        cross_entropy(), cross_entropy(reduction="none", weight=WEIGHTS),
        cross_entropy(reduction="sum", ignore_index=0),
        cross_entropy(label_smoothing=0.1, weight=WEIGHTS, ignore_index=3),
        lambda x, i: functional.cross_entropy(x[:3, 0], torch.where(i[0] == 0, -100, i[0]), label_smoothing=0.2),
        lambda x, i: functional.cross_entropy(x, x.flip(0).softmax(1), x.new_tensor(WEIGHTS)),
        lambda x, i: functional.cross_entropy(x[:2].reshape(2, 5, 3, 1, 2), i[..., None, None].expand(2, 3, 1, 2)),
        lambda x, i: functional.nll_loss(x[0, 0], i[0, 0]), lambda x, i: functional.multi_margin_loss(x[0, :3], i[0]),
    ),
    "hinge losses": HINGE_LOSSES,
    "losses": (
        lambda x, i: functional.binary_cross_entropy(x[0].sigmoid(), x[1].detach().sigmoid(), x[2].detach().abs()),
        lambda x, i: functional.binary_cross_entropy_with_logits(x[0], x[1].sigmoid(), pos_weight=x[2, 0].detach()),
        *(
            lambda x, i, loss=loss: loss(x[0], x[1])
            for loss in (
                functional.l1_loss, functional.smooth_l1_loss, functional.huber_loss, functional.cosine_similarity,
                functional.poisson_nll_loss, functional.pairwise_distance, torch.cdist, partial(torch.cdist, p=1),
            )
        ),
        lambda x, i: functional.kl_div(x[0].log_softmax(1), x[1].softmax(1), reduction="batchmean"),
        lambda x, i: functional.cosine_embedding_loss(x[0, :3], x[1, :3], i[0].clamp(max=1) * 2 - 1),
        lambda x, i: functional.triplet_margin_loss(x[0], x[1], x[2]),
    ),
    "ordering": (
        lambda x, i: x.topk(2, 1), lambda x, i: x.sort(descending=True), lambda x, i: i.argsort(stable=True),
        lambda x, i: x.kthvalue(2), lambda x, i: x.median(), lambda x, i: x.median(0), lambda x, i: x.cummax(1),
        lambda x, i: torch.bucketize(x.detach(), x[0, 0].detach().sort().values), lambda x, i: x.cumsum(0),
        lambda x, i: x.detach().cumprod(2), lambda x, i: x[:3].repeat_interleave(i[0], 0, output_size=6),
    ),
    "patterns": (
        lambda x, i: x.roll((1, -8), (0, 2)), lambda x, i: x.roll(7), lambda x, i: x.diagonal(-1, 2, 0),
        lambda x, i: x.diagonal_scatter(x[:, 0, :4] * 2, 2, 1, 2), lambda x, i: x.unfold(1, 3, 2),
        lambda x, i: functional.unfold(x, (2, 3), (2, 1), 1, (1, 2)), lambda x, i: x.tril(1) + x.triu(2),
        lambda x, i: functional.fold(x.reshape(2, 10, 6), (4, 7), (2, 5), (2, 1), 0),
        lambda x, i: (x * 2).as_strided((3, 4), (7, 2), 5), lambda x, i: x.repeat_interleave(2, 1),
    ),
    "pools with indices": (
        lambda x, i: functional.max_pool2d(x.round(), 3, 2, 1, ceil_mode=True, return_indices=True),
        lambda x, i: functional.max_unpool2d(*functional.max_pool2d(x, 2, return_indices=True), 2),
        lambda x, i: functional.adaptive_max_pool3d(x[None], (3, 2, 4)),
        lambda x, i: functional.adaptive_max_pool1d(x, 4, return_indices=True),
        lambda x, i: functional.max_pool3d(x[None], (2, 3, 2), (1, 2, 3), (1, 0, 1), (2, 1, 2), return_indices=True),
        lambda x, i: functional.max_pool2d(x.detach().log().nan_to_num(-torch.inf), 2, 1, 1, return_indices=True)[1],
    ),
    "functions": (
        lambda x, i: torch.atan2(x, x[0]) + x.erfc() + x.exp2() + x.hypot(x[1]) + x.copysign(x[2]),
        lambda x, i: x.fmax(x[0].log()).fmin(x[1].sqrt().detach()).detach(), lambda x, i: (x * 0).signbit(),
        lambda x, i: x.abs().log2() + x.abs().log10() + torch.ldexp(x, i[0, 0]), lambda x, i: x.logcumsumexp(1),
        lambda x, i: x.detach().log().sign(), lambda x, i: x.sgn() + x,
        lambda x, i: torch.arange(2.1, -2.9, -1.0, dtype=torch.int32),
        lambda x, i: (i << i) + (-i >> 30 * i),
    ),
}  # fmt: skip


@each_case(COMMON, RARE)
def test_operators_match_pytorch(name):
    torch.manual_seed(0)
    parts = (COMMON | RARE)[name]
    assert_same_step(Applying(*parts), torch.randn(SHAPE, dtype=torch.float64), INDICES)


@pytest.mark.parametrize(
    ("rank", "mode", "padding", "aligns"),
    [
        pytest.param(
            *case, marks=pytest.mark.thorough if case == (2, "bilinear", "zeros", False) else pytest.mark.slow
        )
        for case in itertools.product(
            (2, 3), ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection"), (False, True)
        )
        if case[:2] != (3, "bicubic")
    ],
)
def test_grid_sample_matches_pytorch(rank, mode, padding, aligns):
    """Half of the points lie on a binary grid, and so on elements, on ties and on the borders."""
    torch.manual_seed(0)
    x = torch.randn(2, 5, *(2, 4, 5)[-rank:], dtype=torch.float64)
    grid = 1.5 * torch.randn(2, *(2, 6, 7)[-rank:], rank, dtype=torch.float64)
    grid[0] = (grid[0] * 4).round() / 4
    sample = partial(functional.grid_sample, mode=mode, padding_mode=padding, align_corners=aligns)
    assert_same_step(Applying(sample), x, grid)


@pytest.mark.slow
@pytest.mark.parametrize("size", [(2, 3, 4, 5), (2, 1, 3, 1, 4)])
def test_spatial_transformers_match_pytorch(size):
    def transformed(aligns, x, theta):
        return functional.grid_sample(x, functional.affine_grid(theta, size, aligns), align_corners=aligns)

    torch.manual_seed(0)
    x, theta = (
        torch.randn(shape, dtype=torch.float64) for shape in (size, (2, len(size) - 2, len(size) - 1))
    )
    assert_same_step(Applying(*(partial(transformed, aligns) for aligns in (False, 1 not in size))), x, theta)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_embeddings_gradient_is_exact_for_whole_numbers_however_often_a_row_repeats(dtype):
    rng = np.random.default_rng(0)
    tokens = torch.from_numpy(np.minimum(rng.zipf(1.5, 3000), 499))
    upstream = torch.from_numpy(draw(rng, (3000, 5), "whole") + 1)
    expected = torch.zeros(500, 5).index_add(0, tokens, upstream).index_fill(0, torch.tensor(2), 0)
    model = clconv.torch.accelerate(nn.Embedding(500, 5, padding_idx=2, dtype=dtype))
    model(tokens).backward(upstream.to(dtype))
    assert torch.equal(model.weight.grad, expected.to(dtype))


#: An operator on 4 rows, its lowest valid index, and its highest.
BOUNDED = {
    "embedding": (lambda x, i: functional.embedding(i, x), 0, 3),
    "index": (lambda x, i: x[i], -4, 3),
    "two indices": (lambda x, i: x.T[i * 0, i], -4, 3),
    "index_select": (lambda x, i: x.index_select(0, i), 0, 3),
    "gather": (lambda x, i: x.gather(0, i[None]), 0, 3),
    "scatter": (lambda x, i: x.scatter(0, i[:, None], 1.0), 0, 3),
    "index_put": (lambda x, i: assigned(x, i, 1.0), -4, 3),
    "index_add": (lambda x, i: x.index_add(0, i, x[:2]), 0, 3),
    "one_hot": (lambda x, i: functional.one_hot(i, 4), 0, 3),
    "cross entropy": (lambda x, i: functional.cross_entropy(x.T, i), 0, 3),
    "probability": (lambda x, i: functional.binary_cross_entropy(i / 3, x[0] * 0), 0, 3),
}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=pytest.mark.thorough if name == "index" else pytest.mark.slow)
        for name in BOUNDED
    ],
)
def test_an_index_out_of_range_raises_what_pytorch_does(name):
    function, lowest, highest = BOUNDED[name]
    (original, model), x = pair(Applying(function)), torch.arange(8.0).reshape(4, 2)
    for index in lowest - 1, highest + 1, 2**40, -(2**40):
        with pytest.raises((IndexError, RuntimeError)) as expected:
            original(x, torch.tensor([0, index]))
        with pytest.raises(expected.type, match=r"out of bounds|between 0 and 1") as found:
            model(x, torch.tensor([0, index]))[0].tolist()
        assert isinstance(found.value, clconv.Error)
    valid = torch.tensor([lowest, highest])
    torch.testing.assert_close(model(x, valid), original(x, valid))


#: Faults that PyTorch's kernels find and its tracing does not. Broadcasting or a cast would hide them.
MISFITS = {
    "does not fit": lambda x, i: x.index_put((i[0, :1] > 0,), x[0]),
    "do not broadcast": lambda x, i: x[:, :1].index_put((x[:, 0, 0] > 0,), x[:1, :3]),
    "indices ask for": lambda x, i: x.index_add(0, i[0], x[:3, :1]),
    "takes integers": lambda x, i: x.index_put((i[0] / 2,), x[0]),
}


@pytest.mark.slow
@pytest.mark.parametrize("fault", MISFITS)
def test_indices_and_values_that_do_not_fit_are_refused(fault):
    (original, model), x = pair(Applying(MISFITS[fault])), torch.ones(SHAPE)
    with pytest.raises((IndexError, RuntimeError)):
        original(x, INDICES)
    with pytest.raises(clconv.Error, match=fault):
        model(x, INDICES)


#: What a training loop does to a resident model's result. PyTorch's own operators then arrive one at a time.
OUTSIDE = {
    "cross entropy": (cross_entropy(weight=WEIGHTS), lambda x, i: functional.cross_entropy(x[0, :3], i[0])),
    "resizing": (
        lambda x, i: functional.interpolate(x[None], (7, 4), mode="bilinear"),
        lambda x, i: functional.interpolate(x[None], (3, 4), mode="bicubic", antialias=True),
        lambda x, i: functional.interpolate(x[None, None], scale_factor=1.7),
        lambda x, i: functional.interpolate((x[None].sigmoid() * 255).byte(), (7, 4), mode="bilinear").double(),
        lambda x, i: functional.pad(x, (2, -1), "reflect"), lambda x, i: functional.pad(x, (1, 0, 3, 2), "replicate"),
    ),
    "indexing": (
        lambda x, i: x[:, i], lambda x, i: x.topk(2).values, lambda x, i: functional.embedding(i, x[0]),
        lambda x, i: functional.grid_sample(x[None], x[None, ..., :2], align_corners=True),
        lambda x, i: functional.softshrink(x),
    ),
    "attention": (lambda x, i: functional.scaled_dot_product_attention(*[9 * x[None]] * 3),),
    # The gradient of each gets PyTorch's indices, and not the taps that it gets inside a module.
    "max pools": (
        lambda x, i: functional.max_pool2d(x, 3, 1, 1), lambda x, i: functional.max_pool3d(x[None], 2, ceil_mode=True),
        lambda x, i: functional.adaptive_max_pool2d(x, (1, 3)), lambda x, i: functional.adaptive_max_pool1d(x, 4),
    ),
}  # fmt: skip


def assert_same_outside(parts):
    x, passes = torch.randn(SHAPE, dtype=torch.float64), []
    for model in pair(nn.Linear(6, 6).double(), resident=True):
        results = [part(model(x), INDICES) for part in parts]
        sum((y * y).sum() for y in results).backward()
        passes.append([y.detach().cpu() for y in (*results, model.weight.grad)])
    for expected, found in zip(*passes, strict=True):
        assert_close(found, expected, 1e-9)


@each_case(["max pools"], [name for name in OUTSIDE if name != "max pools"])
def test_single_operators_run_on_the_device(name, monkeypatch):
    monkeypatch.setattr(eager, "on_host", lambda func, *_, **__: pytest.fail(f"{func} ran in PyTorch"))
    assert_same_outside(OUTSIDE[name])


@pytest.mark.slow
def test_hinge_losses_match_pytorch_outside_a_module():
    assert_same_outside(HINGE_LOSSES)


@pytest.mark.slow
def test_a_max_pool_runs_in_a_function_that_is_left_to_python():
    layers = nn.Conv2d(4, 3, 1), Applying(torch.compiler.disable(nn.MaxPool2d(2).forward))
    assert_same_step(nn.Sequential(*layers).double(), torch.randn(SHAPE, dtype=torch.float64))
