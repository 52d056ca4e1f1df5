"""Times stacks of matrix products beside `torch.bmm`, which on a GPU runs under CUDA graphs.

    python benchmarks/matmul.py [--device cpu] [--modes float16 float32 tf32]

On a CPU in float32 the peer is the fastest of that, NumPy and onnxruntime.
Every timed result is checked against float64. A size reads stack x M x K x N.
"""

import argparse
from functools import partial

import numpy as np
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
from timing import geometric_mean, own_seconds


def in_onnxruntime(left, right, output):
    """A call of its FusedMatMul, which takes transposed operands as they lie, on bound arrays."""
    import onnxruntime
    from onnx import TensorProto, helper

    is_transposed = [not x.flags.c_contiguous for x in (left, right)]
    a, b = (x.swapaxes(1, 2) if flag else x for x, flag in zip((left, right), is_transposed, strict=True))
    flags = dict(zip(("transA", "transB"), map(int, is_transposed), strict=True))
    node = helper.make_node("FusedMatMul", ["a", "b"], ["y"], domain="com.microsoft", **flags)
    *inputs, result = (helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in "aby")
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(
        helper.make_graph([node], "product", inputs, [result]), opset_imports=opsets, ir_version=10
    )
    session = onnxruntime.InferenceSession(model.SerializeToString())
    binding = session.io_binding()
    binding.bind_cpu_input("a", a)
    binding.bind_cpu_input("b", b)
    binding.bind_ortvalue_output("y", onnxruntime.OrtValue.ortvalue_from_numpy(output))
    return partial(session.run_with_iobinding, binding)


def peer_seconds(problem, kind):
    dtype, device = getattr(torch, problem.dtype.name), "cuda" if kind == "gpu" else "cpu"
    left, right, output = (
        torch.randn(x.size, dtype=dtype, device=device).as_strided(x.shape, x.strides)
        for x in problem.operands().values()
    )
    torch.backends.cuda.matmul.allow_tf32 = problem.allows_tf32
    calls = [partial(torch.bmm, left, right, out=output)]
    if kind == "cpu" and dtype == torch.float32:
        arrays = left.numpy(), right.numpy(), output.numpy()
        calls += in_onnxruntime(*arrays), partial(np.matmul, *arrays)
    return min(peers.seconds(kind, call) for call in calls)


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
        ours = own_seconds(device, partial(plan.run, verifier.operands()), batches=3)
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
