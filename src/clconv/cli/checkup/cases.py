"""Lists the cases that a device can run, checks each against its reference, and times it."""

import math
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from ...core.comparison import Expected, disagreement
from ...core.element_types import ELEMENT_TYPES, dtype_named, is_float
from ...core.layout import Array
from ...core.problem import Problem, refusal_of
from ...ops.attention.gradient.problem import AttentionGradientProblem
from ...ops.attention.problem import AttentionProblem
from ...ops.conv.problem import ConvProblem
from ...ops.conv.transposed.problem import TransposedProblem
from ...ops.conv.weight_gradient.problem import WeightGradientProblem
from ...ops.matmul.problem import MatmulProblem
from ...planning import planner
from ...planning.checking import wrong_result
from ...planning.operands import random_operands, within_poison
from ...planning.ranking import ranked
from ...planning.verifier import Verifier
from ...runtime.call import asarray
from ...runtime.device import Device, caches_of, capabilities_of
from ...runtime.fallback import known_failure
from ...runtime.timing import device_seconds
from .jobs import JOBS, Job
from .records import Case, Family, Outcome, Speed, Status
from .samples import SAMPLES, Sample

#: The samples have their plain size on a device of up to this many multiply-adds a second.
_BASE_RATE = 3e11
_LARGEST_SCALE = 32
#: A call that takes this long is timed well enough by a single run.
_LONG_SECONDS = 0.01
#: A tolerance bounds the root mean square of errors. One element of a job may be off by this many times more.
_OUTLIER = 16
#: An integer is rounded from a float, which may itself be a little off.
_INTEGER_ALLOWANCE = 0.51


def listed(device: Device, may_run_kernels: bool = True) -> list[Case]:
    """Each default, and each other algorithm of the registries on the first sample that it takes.

    Finding the defaults may time a matrix unit. Without `may_run_kernels`, every algorithm counts as another.
    """
    limits, cases, covered = capabilities_of(device), list[Case](), set[tuple[type, str, str]]()
    problems = [
        (sample, dtype, sample.problem(device, dtype_named(dtype), _scale(device)))
        for sample in SAMPLES
        for dtype in sample.dtypes
        if dtype != "float64" or limits.has("float64")
    ]
    for sample, dtype, problem in problems:
        if sample.runs_default:
            cases.append(Case(sample.family, sample.title, dtype))
        if sample.runs_default and may_run_kernels:
            covered.add((type(problem), dtype, ranked(problem, device)[0].algorithm.name))
    for sample, dtype, problem in problems:
        for algorithm in problem.algorithms() if sample.runs_others else ():
            key = type(problem), dtype, algorithm.name
            if key not in covered and refusal_of(algorithm, problem, limits) is None:
                cases.append(Case(sample.family, sample.title, dtype, algorithm.name))
                covered.add(key)
    cases += [Case(job.family, job.title, dtype) for job in JOBS for dtype in job.dtypes]
    return sorted(cases, key=lambda case: list(Family).index(Family(case.family)))


def check(case: Case, device: Device) -> Outcome:
    """Runs the kernels that a call would, and compares their results with the reference, whatever is known of them."""
    work = _work_of(case, device)
    if isinstance(work, Job):
        return _verdict(_job_fault(work, case.dtype, device))
    plan = planner.plan_for(work, device, case.algorithm)
    fault = Verifier(work, device, is_thorough=True).fault(plan.run)
    choice, _ = planner.choose(work, device, case.algorithm)
    if not fault and _scale(device) > 1:  # of so large an output, only a sample may have been compared
        fault = wrong_result(work, choice, device, choice.algorithm.recipe)
    return _verdict(fault)._replace(kernel=str(choice), passed_over=tuple(_passed_over(work, case, device)))


def speed(case: Case, device: Device) -> Speed:
    work = _work_of(case, device)
    call: Callable[[], object]
    if isinstance(work, Job):
        x = asarray(_input(work, case.dtype, device), device=device)
        call = run = work.start(x)
        multiply_adds, nbytes = work.multiply_adds * len(x), x.nbytes + sum(y.nbytes for y in run())
    else:
        plan, layouts = planner.plan_for(work, device, case.algorithm), work.operands()
        operands = random_operands(layouts, device).device | {
            "output": within_poison(layouts["output"], device)
        }
        call = partial(plan.run, operands, plan.pack(operands))
        multiply_adds, nbytes = _multiply_adds(work), sum(layout.nbytes for layout in layouts.values())
    seconds = min(_waited_for(call, device) for _ in range(2))
    if seconds < _LONG_SECONDS:
        seconds = device_seconds(device, call, batch_seconds=0.002, batches=3)
    if multiply_adds:
        return Speed(seconds, flops=2 * multiply_adds / seconds)
    return Speed(seconds, bytes_per_second=nbytes / seconds)


def _waited_for(call: Callable[[], object], device: Device) -> float:
    device.synchronize()
    start = time.perf_counter()
    call()
    device.synchronize()
    return time.perf_counter() - start


def _scale(device: Device) -> int:
    """The factor by which work grows, so that a fast device has enough of it to show its speed."""
    factor = max(capabilities_of(device).fma_rate / _BASE_RATE, 1)
    return min(1 << int(math.log2(factor)), _LARGEST_SCALE)


def _work_of(case: Case, device: Device) -> Problem | Job:
    caches = caches_of(device)
    for cache in caches.plans, caches.choices, caches.chosen_kernels:
        cache.forget_all()  # or the choice would depend on the cases that this process ran before
    everything: tuple[Sample | Job, ...] = *SAMPLES, *JOBS
    found = next(each for each in everything if (each.family, each.title) == (case.family, case.title))
    return found if isinstance(found, Job) else found.problem(device, dtype_named(case.dtype), _scale(device))


def _verdict(fault: str | None) -> Outcome:
    return Outcome(Status.wrong, f"it {fault}") if fault else Outcome(Status.right)


def _passed_over(problem: Problem, case: Case, device: Device) -> Iterator[str]:
    limits = capabilities_of(device)
    for choice in ranked(problem, device, case.algorithm):
        if not (failure := known_failure(choice.recipe(problem, limits), device)):
            return
        yield f"{choice} {failure.reason}"


def _multiply_adds(problem: Problem) -> int:
    """Zero for work other than products."""
    if isinstance(problem, TransposedProblem):
        return problem.input.size * math.prod(problem.weight.shape[1:])
    if isinstance(problem, WeightGradientProblem):
        return problem.forward.multiply_adds
    if isinstance(problem, AttentionGradientProblem):
        return problem.forward.multiply_adds * 5 // 2
    return problem.multiply_adds if isinstance(problem, ConvProblem | MatmulProblem | AttentionProblem) else 0


def _input(job: Job, dtype: str, device: Device) -> Array:
    rng, shape = np.random.default_rng(0), (job.shape[0] * _scale(device), *job.shape[1:])
    if is_float(np.dtype(dtype)):
        return rng.standard_normal(shape, np.float32).astype(dtype)
    return rng.integers(0, 256, shape).astype(dtype)


def _job_fault(job: Job, dtype: str, device: Device) -> str | None:
    x = _input(job, dtype, device)
    results = [y.numpy() for y in job.start(asarray(x, device=device))()]
    for found, wanted in zip(results, job.reference(x.astype(np.float64)), strict=True):
        if job.is_exact:
            expected = Expected(wanted.astype(found.dtype))
        elif is_float(found.dtype):
            size = np.sqrt(np.mean(wanted**2)) + abs(wanted)
            expected = Expected(wanted, _OUTLIER * ELEMENT_TYPES[found.dtype].tolerance * size)
        else:
            expected = Expected(wanted, _INTEGER_ALLOWANCE)
        if fault := disagreement(found, expected):
            return fault
    return None
