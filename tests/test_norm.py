import numpy as np
import pytest

import clconv
from clconv.core.activation import NAMED
from clconv.core.layout import Layout
from clconv.ops.norm.problem import NormProblem
from clconv.planning.choice import choices
from clconv.runtime.device import capabilities_of
from clconv.runtime.plan import Plan
from convolutions import CANARY, ROUNDS, error, torch_conv
from hard_data import KINDS, draw

TOLERANCE = {"float16": 1e-3, "float32": 3e-6, "float64": 1e-13}


def torch_norm(x, *terms, eps=1e-5):
    import torch

    arrays = (None if a is None else torch.tensor(np.array(a, np.float64)) for a in (x, *terms))
    return torch.nn.functional.batch_norm(*arrays, eps=eps).numpy()


def statistics(rng, channels, dtype=np.float32):
    mean, weight, bias = rng.standard_normal((3, channels)).astype(dtype)
    return mean, rng.uniform(0.2, 3, channels).astype(dtype), weight, bias


def surrounded(values, order, margin, step, device):
    """`values` within canaries, with its axes in `order`. Returns the tensor, and how to take the view."""
    index = (slice(1, -1), *(slice(margin, margin + n) for n in values.shape[1:]))

    def inner(whole):
        return whole.transpose(*np.argsort(order))[index][..., ::step]

    shape = len(values) + 2, *(n + 2 * margin for n in values.shape[1:])
    whole = np.full([shape[axis] for axis in order], CANARY, values.dtype)
    inner(whole)[...] = values
    return clconv.asarray(whole, device=device), inner


def check(device, shape, dtype, x_layout, y_layout, activation=None, candidate=0, kind="normal"):
    """Runs one candidate within canaries, and holds it and the reference to PyTorch."""
    rng = np.random.default_rng(0)
    x, terms = draw(rng, shape, kind, dtype), statistics(rng, shape[1], dtype)
    if kind == "offset":
        terms[0][...] += 100
    slopes = np.linspace(-1, 1, shape[1])
    record = clconv.activations.prelu(slopes) if activation == "prelu" else NAMED[activation or "relu"]
    expected = record.apply(torch_norm(x, *terms), slopes.reshape(-1, *[1] * (x.ndim - 2)))
    around_x, x_view = surrounded(x, *x_layout, device)
    around_y, y_view = (
        surrounded(np.full_like(x, np.nan), *y_layout, device) if y_layout else (around_x, x_view)
    )
    host = dict(zip(("mean", "variance", "weight", "bias"), terms, strict=True))
    operands = {name: clconv.asarray(term, device=device) for name, term in host.items()}
    operands |= {"input": x_view(around_x), "output": y_view(around_y)}
    problem = NormProblem(**{name: tensor._layout for name, tensor in operands.items()}, activation=record)
    found = choices(problem, capabilities_of(device))
    Plan(found[candidate % len(found)].recipe(problem, capabilities_of(device)), device).run(operands)

    whole = around_y.numpy()
    np.testing.assert_allclose(
        y_view(whole), expected, TOLERANCE[dtype], TOLERANCE[dtype], err_msg=str(problem)
    )
    assert error(problem.reference(host | {"input": x}, np.indices(shape)), expected) < 1e-14
    y_view(whole)[...] = CANARY
    assert (whole == x.dtype.type(CANARY)).all(), f"{problem} wrote outside its output"


@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(8 * ROUNDS))
@pytest.mark.parametrize("on", ["cpu", "gpu"])
def test_random_cases_match_pytorch(request, on, seed):
    device, rng = request.getfixturevalue(on), np.random.default_rng([on == "cpu", seed])

    def pick(*values):
        return values[rng.integers(len(values))]

    rank = 2 + seed % 4
    sizes = {2: (), 3: (1, 50, 2500), 4: (1, 7, 8, 37), 5: (2, 4, 9)}[rank]
    shape = pick(2, 3, 11), pick(1, 3, 8, 21, 48), *(pick(*sizes) for _ in range(rank - 2))
    first, last = tuple(range(rank)), (0, *range(2, rank), 1)

    def layout():
        return pick(first, last, last, tuple(rng.permutation(rank))), pick(0, 0, 0, 1, 4), pick(1, 1, 1, -1)

    dtype = pick("float32", "float16", "float64" if capabilities_of(device).has("float64") else "float32")
    x_layout = layout()
    activation = pick("leaky_relu", "prelu", pick(*NAMED))
    check(
        device,
        shape,
        dtype,
        x_layout,
        pick(x_layout, None, layout()),
        activation,
        rng.integers(99),
        KINDS[seed % len(KINDS)],
    )


@pytest.mark.oclgrind
@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1)])
@pytest.mark.parametrize("on", ["cpu", "gpu"])
def test_tiny_cases(request, on, order):
    check(request.getfixturevalue(on), (3, 3, 12), "float32", (order, 0, 1), None, "prelu", candidate=2)


def test_host_arrays_and_tensors_agree_with_pytorch():
    rng = np.random.default_rng(0)
    x, (mean, var, weight, bias) = (
        rng.standard_normal((2, 5, 6, 7), np.float32),
        statistics(rng, 5, np.float64),
    )
    assert error(clconv.batch_norm(x, mean, var), torch_norm(x, mean, var)) < 1e-6
    assert (
        error(clconv.batch_norm(x, list(mean), var, None, bias), torch_norm(x, mean, var, None, bias)) < 1e-6
    )
    tensor = clconv.asarray(x)
    result = clconv.batch_norm(tensor, clconv.asarray(mean), var, weight, eps=0.5, out=tensor)
    assert result is tensor
    assert error(tensor.numpy(), torch_norm(x, mean, var, weight, eps=0.5)) < 1e-6
    squared = clconv.batch_norm(x, mean, var, activation=clconv.Activation("(x > 0) * x * x"))
    assert error(squared, np.maximum(torch_norm(x, mean, var), 0) ** 2) < 1e-6


def test_large_statistics_cost_no_digits():
    noise = np.random.default_rng(0).standard_normal((2, 3, 40), np.float32)
    x, mean, var = noise + 10000, np.full(3, 10000.0), np.full(3, 0.7)
    assert error(clconv.batch_norm(x, mean, var), torch_norm(x, mean, var)) < 1e-6
    x, mean, var = (noise * 1000).astype(np.float16), np.zeros(3), np.full(3, 1e6)  # beyond float16
    assert error(clconv.batch_norm(x, mean, var), torch_norm(x, mean, var)) < 1e-3


def test_the_tuners_problem_survives_negative_variances():
    x, terms = Layout.dense((2, 3), np.dtype("f4")), Layout.dense((3,), np.dtype("f4"))
    problem = NormProblem(x, x, terms, terms, activation=clconv.Activation("x * x"))
    operands = {name: np.full(layout.shape, -6.0) for name, layout in problem.operands().items()}
    assert np.isfinite(problem.for_tuning().reference(operands, np.indices((2, 3)))).all()
    assert problem.for_tuning().tuning_key() == problem.tuning_key()


def test_an_empty_batch_gives_an_empty_result():
    result = clconv.batch_norm(np.zeros((0, 3, 4), np.uint8), np.zeros(3), np.ones(3))
    assert (result.shape, result.dtype) == ((0, 3, 4), np.float32)


@pytest.mark.parametrize(
    ("shape", "arguments", "kind", "message"),
    [
        ((3,), {}, ValueError, r"not \(3,\)"),
        ((1, 3, 1, 1, 1, 1), {}, ValueError, "up to three more axes"),
        ((2, 4), {}, ValueError, r"running_mean must have shape \(4,\).*not \(3,\)"),
        ((2, 3), {"bias": np.ones((3, 1))}, ValueError, r"bias must have shape \(3,\)"),
        ((2, 3), {"running_var": None}, TypeError, "running_var.*None"),
        ((2, 3), {"eps": -1}, ValueError, "eps"),
        ((2, 3), {"eps": "1"}, TypeError, "eps"),
        ((2, 3), {"activation": clconv.activations.prelu([1, 2])}, ValueError, "2 slopes"),
    ],
)
def test_bad_arguments_are_named(shape, arguments, kind, message):
    with pytest.raises(kind, match=message) as caught:
        clconv.batch_norm(
            np.zeros(shape, "f4"), **{"running_mean": [0] * 3, "running_var": [1] * 3, **arguments}
        )
    assert isinstance(caught.value, clconv.Error)


def test_out_may_overlap_the_input_only_by_being_it():
    x = np.zeros((4, 3), np.float32)
    with pytest.raises(ValueError, match="overlaps the input"):
        clconv.batch_norm(x[1:], np.zeros(3), np.ones(3), out=x[:-1])


@pytest.mark.parametrize("is_affine", [True, False])
def test_folding_gives_the_same_layer(is_affine):
    rng = np.random.default_rng(0)
    x, weight = rng.standard_normal((2, 3, 5, 6)), rng.standard_normal((4, 3, 2, 3))
    bias, terms = rng.standard_normal(4) if is_affine else None, statistics(rng, 4)[: 4 if is_affine else 2]
    expected = torch_norm(torch_conv(x, weight, bias), *terms, eps=0.1)
    assert error(torch_conv(x, *clconv.fold_batch_norm(weight, bias, *terms, eps=0.1)), expected) < 1e-14


def test_folding_rounds_once_and_leaves_tensors_on_their_device(device):
    rng = np.random.default_rng(0)
    weight, terms = rng.standard_normal((50, 9)).astype(np.float16), statistics(rng, 50)
    exact = clconv.fold_batch_norm(weight.astype(np.float64), None, *terms)
    for folded, wanted in zip(
        clconv.fold_batch_norm(clconv.asarray(weight), None, *terms), exact, strict=True
    ):
        assert folded.device is device
        np.testing.assert_array_equal(folded.numpy(), wanted.astype(np.float16), strict=True)


def test_folding_refuses_what_it_cannot_represent():
    weight = np.full((2, 3), 1000, np.float16)
    with pytest.raises(ValueError, match="too large for float16"):
        clconv.fold_batch_norm(weight, None, [0, 0], [1, 0])
    with pytest.raises(ValueError, match="in channel 1"):
        clconv.fold_batch_norm(weight, None, [0, 0], [1, -1])
    with pytest.raises(ValueError, match=r"mean must have shape \(2,\)"):
        clconv.fold_batch_norm(weight, None, [0, 0, 0], [1, 1])


@pytest.mark.slow
def test_more_than_two_billion_elements():
    x = np.zeros((1, 1, 2**31 + 77), np.float16)
    x[..., -1] = 4
    clconv.batch_norm(x, [1], [4], eps=0, out=x)
    assert x[0, 0, -1] == 1.5
    assert (x[0, 0, -2:0:-4099] == -0.5).all()


def test_folding_warns_when_float16_loses_the_weights():
    with pytest.warns(UserWarning, match="float16 loses their digits"):
        clconv.fold_batch_norm(np.full((2, 3), 0.003, np.float16), None, np.zeros(2), np.full(2, 1e8))
