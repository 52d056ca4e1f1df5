"""Times fused attention beside PyTorch's `scaled_dot_product_attention`, with the fastest of its back ends.

    python benchmarks/attention.py [--device cpu] [--dtype float16] [--backward]

Every timed result is checked against float64. The heads lie side by side in each row, as a linear layer leaves them.
With `--backward`, each time is that of a forward and a backward pass together.
"""

import argparse
import warnings
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import clconv
import peers
from clconv.core.element_types import dtype_named
from clconv.core.layout import Layout
from clconv.ops.attention.gradient.problem import AttentionGradientProblem
from clconv.ops.attention.problem import AttentionProblem
from clconv.planning.building import build_all
from clconv.planning.choice import choices
from clconv.planning.verifier import Verifier
from clconv.runtime.device import capabilities_of
from clconv.runtime.plan import Plan
from timing import geometric_mean, own_seconds


class Case(NamedTuple):
    #: On a GPU. A CPU takes a sixteenth, and at least one.
    batch: int
    heads: int
    queries: int
    keys: int
    size: int
    has_bias: bool = False
    is_causal: bool = False


CASES = {
    "ViT-B": Case(32, 12, 197, 197, 64),
    "Whisper-tiny": Case(4, 6, 1500, 1500, 64),
    "Swin-T, first stage": Case(4096, 3, 49, 49, 32, has_bias=True),
    "DETR's encoder": Case(8, 8, 850, 850, 32),
    "SegFormer": Case(8, 1, 16384, 256, 64),
    "Stable Diffusion": Case(2, 8, 4096, 4096, 40),
    "The same, with text": Case(2, 8, 4096, 77, 40),
    "One small image": Case(1, 12, 197, 197, 64),
    "Causal": Case(4, 16, 2048, 2048, 128, is_causal=True),
}
TRAINING_CASES = {"ViT-S": Case(128, 6, 197, 197, 64), **CASES}
_BACKENDS = SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION


def problem_of(case, dtype):
    batch, heads, queries, keys, size, has_bias, is_causal = case
    query, key = (Layout.dense((batch, heads, n, size), dtype, (0, 2, 1, 3)) for n in (queries, keys))
    bias = Layout.dense((batch, heads, queries, keys), dtype)
    bias = bias._replace(strides=(0, *bias.strides[1:])) if has_bias else None
    return AttentionProblem(query, key, key, query, size**-0.5, bias, is_causal=is_causal)


def training_problems(case, dtype):
    backward = AttentionGradientProblem.of(problem_of(case, dtype))
    return backward.forward, backward


def _both_passes(attend, operands, gradient):
    with torch.enable_grad():
        leaves = [x.detach().requires_grad_() for x in operands]
        return torch.autograd.grad(attend(*leaves), leaves, gradient)


def peer_seconds(case, dtype, kind, has_backward):
    random = partial(torch.randn, dtype=getattr(torch, dtype), device="cuda" if kind == "gpu" else "cpu")
    lengths = case.queries, case.keys, case.keys
    operands = [random(case.batch, n, case.heads, case.size).transpose(1, 2) for n in lengths]
    bias = random(1, case.heads, case.queries, case.keys) if case.has_bias else None
    attend = partial(
        torch.nn.functional.scaled_dot_product_attention, attn_mask=bias, is_causal=case.is_causal
    )
    gradient = torch.randn_like(operands[0])
    call = partial(_both_passes, attend, operands, gradient) if has_backward else partial(attend, *operands)
    times = []
    for backend in _BACKENDS:
        with sdpa_kernel(backend), warnings.catch_warnings(action="ignore"), suppress(RuntimeError):
            times.append(peers.seconds(kind, call))  # a back end that does not take the case raises
    return min(times)


def checked_seconds(problem, choice, device):
    plan, verifier = Plan(choice.recipe(problem, capabilities_of(device)), device), Verifier(problem, device)
    if fault := verifier.fault(plan.run):
        raise SystemExit(f"{choice} is wrong on {problem.tuning_key()}: {fault}")
    return own_seconds(device, partial(plan.run, verifier.operands()))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", help="gpu, cpu, an index, or part of a name")
    parser.add_argument("--dtype", help="float16 on a GPU and float32 on a CPU, by default")
    parser.add_argument("--backward", action="store_true", help="time both passes of training")
    options = parser.parse_args()
    device = clconv.device(options.device)
    capabilities, is_gpu = capabilities_of(device), device.kind == "gpu"
    dtype = options.dtype or ("float16" if is_gpu else "float32")
    cases = TRAINING_CASES if options.backward else CASES
    cases = {name: c if is_gpu else c._replace(batch=max(c.batch // 16, 1)) for name, c in cases.items()}
    passes = training_problems if options.backward else lambda *arguments: [problem_of(*arguments)]
    chosen = {
        name: {problem: choices(problem, capabilities)[0] for problem in passes(case, dtype_named(dtype))}
        for name, case in cases.items()
    }
    recipes = [choice.recipe(p, capabilities) for own in chosen.values() for p, choice in own.items()]
    build_all([source for recipe in recipes for source in recipe.sources], device)

    print(f"{device.name}, {dtype}\n{'':22}{'clconv µs':>11}{'peer µs':>11}{'ratio':>7}")
    ratios = []
    for name, own in chosen.items():
        ours = sum(checked_seconds(problem, choice, device) for problem, choice in own.items())
        theirs = peer_seconds(cases[name], dtype, device.kind, options.backward)
        ratios.append(theirs / ours)
        last = list(own.values())[-1]
        print(f"{name:22}{ours * 1e6:11.1f}{theirs * 1e6:11.1f}{ratios[-1]:7.2f}  {last}", flush=True)
    print(f"geometric mean {geometric_mean(ratios):.2f}, worst {min(ratios):.2f}")


if __name__ == "__main__":
    main()
