"""Checks of any choice for a convolution's gradients, against PyTorch in float64."""

from dataclasses import replace

import numpy as np

from clconv.core.ranks import canonical_strides
from clconv.core.window import with_transposed_size
from clconv.ops.conv.transposed.problem import TransposedProblem
from clconv.ops.conv.weight_gradient.problem import WeightGradientProblem
from clconv.runtime.device import capabilities_of
from clconv.runtime.plan import Plan
from convolutions import (
    CANARY,
    TILE,
    TILED,
    assert_sums,
    data_for,
    factors_for,
    kinds_for,
    largest_nearby,
    layout_for,
    padded_conv,
    random_case,
    run_within_canaries,
    surrounded,
)


def torch_gradients(x, weight, upstream, stride=1, padding=((0, 0), (0, 0)), dilation=1, groups=1):
    """Of the input and of the weight."""
    import torch

    x, weight = (torch.tensor(np.array(a, np.float64), requires_grad=True) for a in (x, weight))
    y = padded_conv(x, weight, None, stride, padding, dilation, groups)
    return [
        g.numpy() for g in torch.autograd.grad(y, (x, weight), torch.tensor(np.array(upstream, np.float64)))
    ]


def weight_problem(case, x=None, gradient=None, output=None):
    plain = case.problem()
    layouts = (
        canonical_strides(x or plain.input),
        canonical_strides(gradient or plain.output),
        output or plain.weight,
    )
    return WeightGradientProblem(*layouts, plain.windows, case.groups, plain.is_exact)


def input_problem(case, gradient=None, weight=None, output=None):
    plain = case.problem()
    windows = with_transposed_size(plain.windows, plain.out_size, plain.in_size)
    layouts = (
        canonical_strides(gradient or plain.output),
        weight or plain.weight,
        canonical_strides(output or plain.input),
    )
    return TransposedProblem(
        *layouts, windows, case.groups, allows_tf32=plain.allows_tf32,
        is_exact=plain.is_exact, weights_change=case.bias,
    )  # fmt: skip


def case_for(rng, algorithm, describe, device, tiny=False, rank=2):
    """A random case that the algorithm takes, or None."""
    capabilities = capabilities_of(device)
    for _ in range(5000):
        case = random_case(rng, tiny, rank)
        is_possible = case.dtype != "float64" or capabilities.has("float64")
        if is_possible and algorithm.refusal(describe(case), capabilities) is None:
            return replace(case, output_layout=layout_for(algorithm, case.output_layout))
    return None


def check_gradient(of, case, algorithm, device, pick):
    """Runs the candidate that `pick` takes from a list on each kind of data, within canaries."""
    rng, dtype, plan = np.random.default_rng(0), np.dtype(case.dtype), None
    capabilities, is_weight = capabilities_of(device), of == "weight"
    # The gradient is a sum of products of two arrays: "input", which holds the hard data, and the other.
    if is_weight:
        shape, layout, other_name, other_shape = (
            case.input_shape,
            case.input_layout,
            "gradient",
            case.output_shape,
        )
    else:
        shape, layout, other_name, other_shape = (
            case.output_shape,
            case.output_layout,
            "weight",
            case.weight_shape,
        )

    def reference(data, other):
        if is_weight:
            return torch_gradients(data, np.zeros(case.weight_shape), other, *case.geometry)[1]
        return torch_gradients(np.zeros(case.input_shape), other, data, *case.geometry)[0]

    for kind in kinds_for(case, device):
        data = data_for(rng, shape, kind, dtype)
        other = factors_for(rng, other_shape, kind, dtype, np.prod(other_shape) / other_shape[1])
        expected = reference(data, other)

        # NaN around an operand shows any read beyond it, even one that is multiplied by zero.
        around_data, data_view = surrounded(data, layout, device, np.nan)
        operands = {"input": data_view(around_data)}
        if is_weight:
            around_other, other_view = surrounded(other, case.output_layout, device, np.nan)
            operands[other_name] = other_view(around_other)
        else:
            operands[other_name] = case.weight_tensor(other, device)
        around_result, result_view = surrounded(
            np.full(expected.shape, np.nan, dtype), case.input_layout, device, CANARY
        )
        operands["output"] = result_view(around_result)

        if plan is None:
            problem = (weight_problem if is_weight else input_problem)(
                case, *(t._layout for t in operands.values())
            )
            assert algorithm.refusal(problem, capabilities) is None, (
                f"{algorithm.name} refuses a layout: {case}"
            )
            parameters = pick([found.parameters for found in algorithm.candidates(problem, capabilities)])
            plan = Plan(algorithm.recipe(problem, capabilities, parameters), device)
            label = f"{algorithm.name} {parameters}"

            # The tuner's own reference must agree too.
            points = [rng.integers(length, size=20) for length in expected.shape]
            own = problem.reference({"input": data, other_name: other}, points)
            np.testing.assert_allclose(own, expected[tuple(points)], atol=1e-9)
        result = run_within_canaries(
            plan, operands, around_result, result_view, f"{label} on {case}", twice=kind == "normal"
        )

        magnitudes = reference(np.abs(data), np.abs(other))
        if is_weight and algorithm.name in TILED:  # the transforms mix all the taps
            nearby = largest_nearby(data, [TILE * stride for stride in case.stride])
            magnitudes = reference(nearby, np.abs(other)).max(tuple(range(2, data.ndim)), keepdims=True)
        elif not is_weight and case.precision != "exact":  # any phase may go to a tiled algorithm
            nearby = largest_nearby(data, [TILE * dilation for dilation in case.dilation])
            is_occupied = reference(np.abs(data), np.ones(other.shape)) > 0  # else the sum is exactly zero
            magnitudes = is_occupied * reference(nearby, largest_nearby(other, case.taps))
        assert_sums(result, expected, magnitudes, case, kind, label)
    return plan
