"""A check of any algorithm for attention's gradients, against PyTorch's derivative of a plain softmax in float64."""

from dataclasses import replace

import ml_dtypes
import numpy as np

from attention import (
    assert_within,
    data_for,
    expected_of,
    log_sum_exp_of,
    operands_for,
    picked,
    scores_of,
    summing_eps,
    surrounded,
)
from clconv.ops.attention.gradient.problem import AttentionGradientProblem
from clconv.runtime.device import capabilities_of
from clconv.runtime.plan import Plan
from clconv.runtime.tensor import view
from convolutions import CANARY, guarded_buffers

#: As in `attention.py`. The incoming gradient is sparse with "rising", and whole numbers of one sign with "offset".
KINDS = ("normal", "large", "offset", "rising", "hidden zeroed", "nan")
#: Each result, with the operand whose shape and layout it has.
RESULTS = {"output": "query", "key_gradient": "key", "value_gradient": "value"}


def derivatives(problem, data):
    import torch

    operands = [
        torch.tensor(
            np.broadcast_to(data[name], problem.operands()[name].shape).astype(np.float64), requires_grad=True
        )
        for name in RESULTS.values()
    ]
    query, key, value = operands
    scores = problem.scale * query @ key.mT + torch.tensor(np.asarray(data.get("bias", 0), np.float64))
    if problem.is_causal:
        scores = scores.where(torch.ones(scores.shape[-2:], dtype=bool).tril(), -torch.inf)
    is_hidden = (scores == -torch.inf).all(-1, keepdim=True)
    attended = (scores.where(~is_hidden, 0).softmax(-1) * ~is_hidden) @ value
    return [
        x.numpy()
        for x in torch.autograd.grad(attended, operands, torch.tensor(data["gradient"].astype(np.float64)))
    ]


def allowances(problem, data):
    """The error that each element of each result may have."""
    query, key, value, gradient, attended = (
        np.nan_to_num(data[name].astype(np.float64))
        for name in ("query", "key", "value", "gradient", "attended")
    )
    stored, summed = ml_dtypes.finfo(problem.dtype), 16 * summing_eps(problem)
    rounded, least = float(stored.eps), float(stored.smallest_subnormal) + 1e-29
    (scores, errors), (log_sum_exp, its_errors) = scores_of(problem, data), log_sum_exp_of(problem, data)
    weights, shares = (
        np.nan_to_num(np.exp(scores - log_sum_exp)),
        np.nan_to_num(errors + its_errors) + rounded + summed,
    )
    # Delta comes from the rounded output, and is subtracted from numbers that may be nearly equal to it.
    products = gradient * attended
    differences = gradient @ value.swapaxes(-1, -2) - products.sum(-1, keepdims=True)
    lost = summed * abs(gradient) @ abs(value).swapaxes(-1, -2) + (rounded + summed) * abs(products).sum(
        -1, keepdims=True
    )
    of_scores = problem.scale * ((weights * shares + least) * abs(differences) + weights * lost + least)
    of_weights = weights * shares + least
    found = (
        of_scores @ abs(key),
        of_scores.swapaxes(-1, -2) @ abs(query),
        of_weights.swapaxes(-1, -2) @ abs(gradient),
    )
    return [allowance + least for allowance in found]


def _inputs(rng, case, kind):
    forward, data = case.problem(kind), data_for(rng, case, kind)
    gradient = rng.standard_normal(case.shapes["output"])
    gradient = {"rising": gradient * (gradient > 1), "offset": np.rint(gradient) + 4}.get(kind, gradient)
    data["gradient"] = gradient.astype(case.dtype)
    data["attended"] = expected_of(forward, data)[0].astype(case.dtype)
    data["log_sum_exp"] = log_sum_exp_of(forward, data)[0].astype(forward.log_sum_exp.dtype)
    return data


def _operands(case, data, device):
    """The tensors; and for each result, the whole tensor around it with its view."""
    operands = operands_for(case, {name: data[name] for name in case.shapes if name != "output"}, device)[0]
    for name in "attended", "gradient", "log_sum_exp":
        operands[name] = view(*surrounded(data[name], case.layout_of("output"), device, np.nan))
    results = {
        name: surrounded(np.full(case.shapes[of], np.nan, case.dtype), case.layout_of(of), device, CANARY)
        for name, of in RESULTS.items()
    }
    return operands | {name: view(*pair) for name, pair in results.items()}, results


def gradient_problem(case, kind="normal", **layouts):
    """Without `layouts` it has dense ones."""
    given = {name: layouts[name] for name in (*case.shapes, "log_sum_exp") if name in layouts}
    forward = replace(case, has_log_sum_exp=True).problem(kind, **given)
    own = {name: layouts.get(name, forward.operands()[of]) for name, of in RESULTS.items()}
    forward = replace(forward, output=layouts.get("attended", forward.output))
    return AttentionGradientProblem(forward, layouts.get("gradient", forward.output), **own)


def check_gradients(case, algorithm, device, candidates=(0,), kinds=KINDS, seed=0):
    """Runs candidates on each kind of data, within canaries. Returns the algorithm's refusal, or else None."""
    rng, capabilities = np.random.default_rng(seed), capabilities_of(device)
    case = replace(case, mask=None, has_log_sum_exp=True)
    for kind in kinds:
        # Whether a NaN spreads through a hidden key depends on which tiles a kernel skips.
        if (kind == "nan" and case.is_causal) or (kind == "hidden zeroed" and not case.bias):
            continue
        with np.errstate(invalid="ignore"):
            data = _inputs(rng, case, kind)
            layouts = {name: x._layout for name, x in _operands(case, data, device)[0].items()}
            problem = gradient_problem(case, kind, **layouts)
            if refusal := algorithm.refusal(problem, capabilities):
                return refusal
            wanted = derivatives(problem.forward, data), allowances(problem.forward, data)
        for parameters in picked(candidates, algorithm, problem, capabilities):
            plan = Plan(algorithm.recipe(problem, capabilities, parameters), device)
            label = f"{algorithm.name} {parameters} on {kind} data, {case}"
            operands, results = _operands(case, data, device)
            with guarded_buffers(device, label):
                plan.run(operands)
            first = {name: around.numpy() for name, (around, _) in results.items()}
            if kind == "normal":
                plan.run(operands)
            for (name, (around, inner)), expected, allowed in zip(results.items(), *wanted, strict=True):
                whole = first[name]
                assert whole.tobytes() == around.numpy().tobytes(), f"{label} is not repeatable"
                assert_within(inner(whole), expected, allowed, f"the {name} of {label}")
                inner(whole)[...] = CANARY
                assert (whole == whole.dtype.type(CANARY)).all(), f"{label} wrote outside its {name}"
    return None
