"""Times stacks of matrix products beside `torch.bmm`, which on a GPU runs under CUDA graphs.

    python benchmarks/matmul.py [--device cpu] [--modes float16 float32 tf32]

Every timed result is checked against float64. A size reads stack x M x K x N.
"""

import argparse
from functools import partial

import torch

import clconv
import peers
from clconv.planning.building import build_all
from clconv.planning.ranking import ranked
from clconv.planning.verifier import Verifier
from clconv.runtime.device import capabilities_of, restricted
from clconv.runtime.plan import Plan
from modes import MODES
from products import PRODUCTS
from timing import device_seconds, geometric_mean


def peer_seconds(problem, kind):
    dtype, device = getattr(torch, problem.dtype.name), "cuda" if kind == "gpu" else "cpu"
    left, right, output = (
        torch.randn(x.size, dtype=dtype, device=device).as_strided(x.shape, x.strides)
        for x in problem.operands().values()
    )
    torch.backends.cuda.matmul.allow_tf32 = problem.allows_tf32
    return peers.seconds(kind, partial(torch.bmm, left, right, out=output))


def planned(product, mode, device):
    """The problem, its default choice and that one's recipe. A CPU takes a sixteenth of the stack."""
    if device.kind == "cpu":
        product = product._replace(stack=max(product.stack // 16, 1))
    problem = product.problem(mode.dtype, mode.precision)
    choice = ranked(problem, device, None)[0]
    return product, problem, choice, choice.recipe(problem, capabilities_of(device))


def report(rows, device):
    ratios = []
    for product, problem, choice, recipe in rows:
        plan, verifier = Plan(recipe, device), Verifier(problem, device)
        if fault := verifier.fault(plan.run):
            raise SystemExit(f"{choice} is wrong on {product}: {fault}")
        ours = device_seconds(device, partial(plan.run, verifier.operands()), batches=3)
        theirs = peer_seconds(problem, device.kind)
        ratios.append(theirs / ours)
        times = f"{ours * 1e6:11.1f}{theirs * 1e6:11.1f}{ratios[-1]:7.2f}"
        print(f"{product.name:22}{product!s:22}{times}  {choice}", flush=True)
    print(f"geometric mean {geometric_mean(ratios):.2f}, worst {min(ratios):.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", help="gpu, cpu, an index, or part of a name")
    parser.add_argument("--modes", nargs="+", choices=MODES, help="float32, and on a GPU float16 too")
    options = parser.parse_args()
    whole = clconv.device(options.device)
    names = options.modes or (["float16", "float32"] if whole.kind == "gpu" else ["float32"])
    devices = {name: restricted(whole, hide=MODES[name].hidden) for name in names}
    rows = {name: [planned(product, MODES[name], devices[name]) for product in PRODUCTS] for name in names}
    build_all([source for name in names for *_, recipe in rows[name] for source in recipe.sources], whole)
    for name in names:
        print(f"\n{whole.name}, {name}\n{'':44}{'clconv µs':>11}{'peer µs':>11}{'ratio':>7}")
        report(rows[name], devices[name])


if __name__ == "__main__":
    main()
