"""Checks of any choice for a convolution's gradients, against PyTorch in float64."""

import numpy as np

import clconv
from clconv.nn.conv import _batched
from clconv.ops.conv.transposed.problem import TransposedProblem
from clconv.ops.conv.weight_gradient.problem import WeightGradientProblem
from clconv.runtime.device import capabilities_of
from clconv.runtime.plan import Plan
from convolutions import CANARY, error, random_case, surrounded


def torch_gradients(x, weight, upstream, stride=1, padding=((0, 0), (0, 0)), dilation=1, groups=1):
    """Of the input and of the weight."""
    import torch

    x, weight = (torch.tensor(np.array(a, np.float64), requires_grad=True) for a in (x, weight))
    padded = torch.nn.functional.pad(x, (*padding[1], *padding[0]))
    y = torch.nn.functional.conv2d(padded, weight, None, stride, 0, dilation, groups)
    return [
        g.numpy() for g in torch.autograd.grad(y, (x, weight), torch.tensor(np.array(upstream, np.float64)))
    ]


def weight_problem(case, x=None, gradient=None, output=None):
    plain = case.problem()
    layouts = _batched(x or plain.input), _batched(gradient or plain.output), output or plain.weight
    return WeightGradientProblem(*layouts, case.stride, case.padding, case.dilation, case.groups)


def input_problem(case, gradient=None, weight=None, output=None):
    plain, crop = case.problem(), (case.padding[0][0], case.padding[1][0])
    layouts = _batched(gradient or plain.output), weight or plain.weight, _batched(output or plain.input)
    return TransposedProblem(
        *layouts, case.stride, crop, case.dilation, case.groups, allows_tf32=plain.allows_tf32,
        weights_change=case.bias,
    )  # fmt: skip


def case_for(rng, algorithm, describe, device, tiny=False):
    """A random case that the algorithm takes, or None."""
    capabilities = capabilities_of(device)
    for _ in range(500):
        case = random_case(rng, tiny)
        is_possible = case.dtype != "float64" or capabilities.has("float64")
        if is_possible and algorithm.refusal(describe(case), capabilities) is None:
            return case
    return None


def check_gradient(of, case, algorithm, device, pick, change=lambda recipe: recipe):
    """Runs the candidate that `pick` takes from a list, on a poisoned output within canaries."""
    rng, dtype = np.random.default_rng(0), np.dtype(case.dtype)
    x, weight, upstream = (
        rng.standard_normal(shape).astype(dtype)
        for shape in (case.input_shape, case.weight_shape, case.output_shape)
    )
    gradients = torch_gradients(x, weight, upstream, case.stride, case.padding, case.dilation, case.groups)
    expected = gradients[of == "weight"]

    # NaN around an operand shows any read beyond it, even one that is multiplied by zero.
    around_upstream, upstream_view = surrounded(upstream, case.output_layout, device, np.nan)
    around_result, result_view = surrounded(
        np.full(expected.shape, np.nan, dtype), case.input_layout, device, CANARY
    )
    if of == "weight":
        around_x, x_view = surrounded(x, case.input_layout, device, np.nan)
        operands = {"input": x_view(around_x), "gradient": upstream_view(around_upstream)}
    else:
        operands = {"input": upstream_view(around_upstream), "weight": clconv.asarray(weight, device=device)}
    operands["output"] = result_view(around_result)
    problem = (weight_problem if of == "weight" else input_problem)(
        case, *(t._layout for t in operands.values())
    )

    capabilities = capabilities_of(device)
    assert algorithm.refusal(problem, capabilities) is None, f"{algorithm.name} refuses a layout: {case}"
    parameters = pick([candidate.parameters for candidate in algorithm.candidates(problem, capabilities)])
    plan = Plan(change(algorithm.recipe(problem, capabilities, parameters)), device)
    plan.run(operands)

    whole, label = around_result.numpy(), f"{algorithm.name} {parameters} on {case}"
    result = result_view(whole).copy()
    measured = error(result, expected) if expected.any() else np.abs(result).max()
    assert measured <= problem.tolerance, f"error {measured:.2e} from {label}"
    result_view(whole)[...] = CANARY
    assert (whole == dtype.type(CANARY)).all(), f"{label} wrote outside its output"
    plan.run(operands)
    assert np.array_equal(result_view(around_result.numpy()), result), f"{label} is not repeatable"

    # The tuner's own reference must agree too.
    points = [rng.integers(length, size=20) for length in expected.shape]
    hosts = {"input": x, "gradient": upstream} if of == "weight" else {"input": upstream, "weight": weight}
    np.testing.assert_allclose(problem.reference(hosts, points), expected[tuple(points)], atol=1e-9)
