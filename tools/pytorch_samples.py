"""Runs PyTorch's own sample inputs for each of its operators on a device, and compares the results and the gradients.

    python tools/pytorch_samples.py --jobs 2
    python tools/pytorch_samples.py --mode single --dtype float64 --only 'pool|loss'

Run it for each new version of PyTorch, whose decompositions do not always equal its kernels. It needs the package
`expecttest`. An operator that clconv lacks runs in PyTorch, and so passes.
"""

import argparse
import multiprocessing
import random
import re
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

import clconv
from clconv.torch import eager, function
from clconv.torch.backend import checked_options
from clconv.torch.capture import capture
from clconv.torch.device_tensor import to_device
from clconv.torch.element_types import TYPES, is_dense_on_cpu
from clconv.torch.errors import NoGraphError
from clconv.torch.partition import Partition, Setting

_LEFT_OUT = re.compile(
    # The results are random, or uninitialised.
    r"rand|dropout|rrelu|bernoulli|multinomial|normal\b|uniform|cauchy|exponential|geometric|lowrank|fractional|empty|"
    r"resize|multi_head_attention|"
    # clconv has none of these.
    r"^(fft|linalg|signal|sparse|special)\.|svd|^lu|^qr|cholesky|jiterator|"
    # It reads its indices by their address, which a resident tensor lacks.
    r"tensor_split|"
    # As integers, these hang on the last bit of a power or a quotient.
    r"(lin|log)space\.tensor_overload"
)
#: PyTorch does not say which of equal elements these choose, so they get only samples without ties.
_UNSTABLE = "argsort", "kthvalue", "msort", "sort", "topk"
_TOLERANCES = {torch.float64: 1e-7, torch.float32: 1e-3, torch.float16: 1e-2, torch.bfloat16: 5e-2}
_MOST_ELEMENTS = 50_000


def in_pytorch(call, tensors):
    return call(*tensors)


def in_a_graph(call, tensors):
    """As inside an accelerated module."""
    options = checked_options(None, None, "highest")
    setting = Setting(options.program_cache(), options.dtype, False, False, lambda missing: None)
    return function.run(Partition(capture(call, tensors), tensors, setting), tensors)


def one_at_a_time(call, tensors):
    """As on resident tensors outside a module, where an operator and its gradient run apart."""
    eager.expect_new_operators(device := clconv.device())
    return call(*(to_device(x, device) for x in tensors))


MODES = {"graph": in_a_graph, "single": one_at_a_time}


def outcome(operator, sample, run):
    """The results, and then the gradients for seeded upstream ones."""
    leaves, structure = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
    places = [place for place, x in enumerate(leaves) if isinstance(x, torch.Tensor)]

    def call(*tensors):
        given = dict(zip(places, tensors, strict=True))
        x, args, kwargs = pytree.tree_unflatten([given.get(i, x) for i, x in enumerate(leaves)], structure)
        return [y for y in pytree.tree_leaves(operator.op(x, *args, **kwargs)) if isinstance(y, torch.Tensor)]

    tensors = [leaves[i].detach().clone().requires_grad_(leaves[i].requires_grad) for i in places]
    results, generator = run(call, tensors), torch.Generator().manual_seed(0)
    if differentiable := [y for y in results if y.requires_grad]:
        upstream = [torch.randn(y.shape, generator=generator).to(y.dtype) for y in differentiable]
        torch.autograd.backward(differentiable, upstream)
    gradients = [torch.zeros_like(x) if x.grad is None else x.grad for x in tensors if x.requires_grad]
    return [y.detach().cpu() for y in (*results, *gradients)]


def _whole(x):
    """Small whole numbers, which meet each operator's ties and kinks."""
    return (x.detach() / 3).round().requires_grad_(x.requires_grad) if x.is_floating_point() else x


def _is_usable(operator, sample, expected):
    given = [x for x in pytree.tree_leaves((sample.input, sample.args, sample.kwargs)) if torch.is_tensor(x)]
    if sample.kwargs.get("dropout_p") or (
        operator.name in _UNSTABLE and given[0].unique().numel() < given[0].numel()
    ):
        return False
    return all(
        x.dtype in TYPES and is_dense_on_cpu(x) and x.numel() <= _MOST_ELEMENTS for x in given + expected
    )


def _assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        tolerance = _TOLERANCES.get(theirs.dtype, 0)
        largest = float(theirs.double().nan_to_num(0, 0, 0).abs().max()) if theirs.numel() else 0
        torch.testing.assert_close(
            ours, theirs, rtol=tolerance, atol=tolerance * (largest + 1), equal_nan=True
        )


def checked(options, index):
    """The number of samples of one operator that were compared, and a line for each fault."""
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    operator, dtype, count, faults = op_db[index], getattr(torch, options.dtype), 0, []
    needs_gradients = dtype.is_floating_point and operator.supports_autograd
    samples = list(operator.sample_inputs("cpu", dtype, requires_grad=needs_gradients))
    random.Random(options.seed).shuffle(samples)
    for number, sample in enumerate(samples[: options.samples]):
        if number % 2:
            sample.input = pytree.tree_map_only(torch.Tensor, _whole, sample.input)
        try:
            expected = outcome(operator, sample, in_pytorch)
        except (RuntimeError, ValueError, TypeError, IndexError):
            continue  # the sample does not suit this type or these values
        for mode in options.mode if _is_usable(operator, sample, expected) else ():
            try:
                _assert_same(outcome(operator, sample, MODES[mode]), expected)
            except NoGraphError:  # a shape depends on values, so a module would run it one operator at a time
                continue
            except Exception as fault:
                faults.append(
                    f"{operator.full_name}, {mode}: {sample.summary()}: {' '.join(repr(fault).split())}"
                )
            count += 1
    return count, faults


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--mode", nargs="+", choices=MODES, default=list(MODES))
    parser.add_argument(
        "--dtype", choices=["float32", "float64", "int64", "uint8", "bool"], default="float32"
    )
    parser.add_argument("--only", default="", metavar="REGEX", help="of the operators' names")
    parser.add_argument("--samples", type=int, default=6, help="the most for each operator")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    chosen = [
        index
        for index, operator in enumerate(op_db)
        if re.search(options.only, operator.full_name)
        and not _LEFT_OUT.search(operator.full_name)
        and operator.supports_dtype(getattr(torch, options.dtype), "cpu")
    ]
    compared = failed = 0
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        for count, faults in pool.map(partial(checked, options), chosen):
            compared, failed = compared + count, failed + len(faults)
            for fault in faults:
                print(fault, flush=True)
    print(f"{len(chosen)} operators, {compared} comparisons, {failed} faults")
    sys.exit(bool(failed or not compared))


if __name__ == "__main__":
    main()
