"""Decides whether a candidate's output is right, without downloading all of it.

A sample of points is compared with the float64 reference. A kernel scans the rest on the device. The candidate runs
twice, into buffers filled with different poison bytes, which shows elements that are unwritten, written out of bounds
or not repeatable. Where the result is far from an earlier candidate's, the reference says which of the two is wrong.

A thorough verifier compares every element with the reference, if the problem is small enough for that.
"""

import time
from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np

from ..core import access, source
from ..core.capabilities import Capabilities
from ..core.comparison import Expected, disagreement, distance
from ..core.element_types import ELEMENT_TYPES, c_name, is_float
from ..core.layout import Array, Layout, ceil_div, round_up
from ..core.lower_limits import limits_for_plain_work
from ..core.problem import Problem
from ..core.recipe import Argument, Launch, Operand, Recipe, longs
from ..runtime.device import Device, capabilities_of
from ..runtime.fallback import Attempt, first_working_plan
from ..runtime.tensor import Tensor, empty, upload
from ..runtime.trial import POISON, placement
from .operands import random_operands, within_poison
from .reference import Reference

Run: TypeAlias = Callable[[Mapping[str, Tensor]], object]

_SAMPLED_POINTS = 512
_SECOND_POISON = 0x5A
_SUSPECTS = 16
#: A right kernel stays far within each element's allowance: few of its errors pass an eighth of that.
_USUAL_ERROR, _UNUSUAL_SHARE = 1 / 8, 0.1
_GROUP = 128


class Verifier:
    """Runs candidates on one set of random inputs, and checks every result that they write."""

    def __init__(self, problem: Problem, device: Device, *, is_thorough: bool = False) -> None:
        problems, layouts = {"output": problem, **problem.other_results()}, problem.operands()
        self._device, self._layouts = device, {name: layouts[name] for name in problems}
        inputs = random_operands({name: one for name, one in layouts.items() if name not in problems}, device)
        self._inputs = inputs.device
        self._checks = {
            name: _ResultCheck(one, inputs.host, device, is_thorough) for name, one in problems.items()
        }
        #: The wall time of the latest single run.
        self.run_seconds = 0.0

    @property
    def counterexamples(self) -> int:
        """The points at which a passed candidate turned out wrong. After a new one, all must be verified again."""
        return sum(check.counterexamples.shape[1] for check in self._checks.values())

    def operands(self) -> dict[str, Tensor]:
        """The inputs, and results of their own, for packing and timing."""
        return self._inputs | self._poisoned_results(POISON)

    def fault(self, run: Run) -> str | None:
        """What is wrong with the results that `run` writes, or None."""
        first, second = self._results(run, POISON), self._results(run, _SECOND_POISON)
        for name, check in self._checks.items():
            if fault := check.fault(first[name], second[name]):
                return fault if name == "output" else f"{fault}, in its {name}"
        return None

    def _poisoned_results(self, poison: int) -> dict[str, Tensor]:
        return {name: within_poison(layout, self._device, poison) for name, layout in self._layouts.items()}

    def _results(self, run: Run, poison: int) -> dict[str, Tensor]:
        results = self._poisoned_results(poison)
        self._device.synchronize()
        start = time.perf_counter()
        run(self._inputs | results)
        self._device.synchronize()
        self.run_seconds = time.perf_counter() - start
        return results


class _ResultCheck:
    """Checks one result, which is the output of `problem`, for candidate after candidate."""

    def __init__(
        self, problem: Problem, inputs: Mapping[str, Array], device: Device, is_thorough: bool
    ) -> None:
        self._problem, self._device, self._is_thorough = problem, device, is_thorough
        self._layout = layout = problem.operands()["output"]
        self._offset, self._length = placement(layout)
        is_cpu = capabilities_of(device).kind == "cpu"
        self._work_items = _GROUP if is_cpu else min(2**15, round_up(self._length // 64, _GROUP))
        self._reference = Reference(problem, inputs, device)
        whole = self._reference.whole() if is_thorough else None
        #: The sample, or None if every element is compared.
        self._points: Array | None = None
        if whole:
            self._expected = whole.within_range(layout.dtype)
        else:
            self._points = _sample(layout, np.random.default_rng(1))
            self._expected = self._at(self._points)
        self._trusted: Tensor | None = None
        #: Points at which a candidate that had passed turned out wrong.
        self.counterexamples: Array = np.empty((len(layout.shape), 0), np.int64)

    def fault(self, first: Tensor, second: Tensor) -> str | None:
        """What is wrong with the result, as two runs left it in buffers with different poison, or None."""
        findings = empty(self._device, (self._work_items, 4), np.dtype(np.int64))
        trusted = first if self._trusted is None else self._trusted
        scanned = {"first": first, "second": second, "trusted": trusted, "findings": findings}
        self._launch(
            "scan", scanned, self._work_items, self._length, ceil_div(self._length, self._work_items)
        )
        untouched, unsteady, distances, places = findings.numpy().T
        unwritten = int(untouched.sum()) - (self._length - self._layout.size)
        if unwritten > 0:
            return f"left {unwritten:,} of {self._layout.size:,} outputs unwritten"
        if unwritten < 0:
            return f"wrote {-unwritten:,} elements outside its output"
        if unsteady.any():
            return f"gave {unsteady.sum():,} outputs that differ from run to run"
        found = first.numpy() if self._points is None else self._fetch(first, self._points)
        if fault := self._bias(found) or disagreement(found, self._expected, self._points):
            return fault
        if self._points is None:
            return None
        distances = distances.astype(np.int32).view(np.float32)
        farthest = np.argsort(-distances)[:_SUSPECTS]
        suspects = self._points_at(places[farthest[distances[farthest] > self._reference.least_allowance]])
        return self._judge(first, np.hstack([self.counterexamples, suspects]))

    def _bias(self, found: Array) -> str | None:
        """Finds an error that is too large on the whole, though it may be small at each element."""
        values, allowance = self._expected
        # The reference is not rounded, so an integer output may be off by a half.
        rounding = self._reference.rounding
        misses = np.maximum(distance(found, values) - rounding, 0)
        if self._is_thorough:  # a norm says little of a user's own taps or expression
            share = float(np.mean(misses > _USUAL_ERROR * (allowance - rounding)))
            is_biased = share > _UNUSUAL_SHARE + 1 / found.size
            return f"strays from the reference at {share:.0%} of its outputs" if is_biased else None
        # A few outputs may all be near zero by chance, so a small output's error is measured against at least 1.
        norm = max(float(np.linalg.norm(values[np.isfinite(values)])), float(self._layout.size < 64))
        error, tolerance = float(np.linalg.norm(misses)), self._problem.tolerance
        return (
            None
            if error <= tolerance * norm
            else f"has an error of {error / (norm or 1):.1e}, over {tolerance:.1e}"
        )

    def _judge(self, output: Tensor, points: Array) -> str | None:
        """Compares single points with the reference, both in this output and in the trusted earlier one."""
        if points.size:
            expected = self._at(points)
            if self._trusted is not None:
                missed = distance(self._fetch(self._trusted, points), expected.values) > expected.allowance
                if missed.any():
                    self.counterexamples = np.hstack([self.counterexamples, points[:, missed]])
                    self._trusted = None
            if fault := disagreement(self._fetch(output, points), expected, points):
                return fault
        if self._trusted is None:
            self._trusted = output
        return None

    def _at(self, points: Array) -> Expected:
        expected = self._reference.at(points)
        return expected.within_range(self._layout.dtype) if self._is_thorough else expected

    def _fetch(self, output: Tensor, points: Array) -> Array:
        count = points.shape[1]
        places = upload(np.array(self._layout.strides, np.int64) @ points, self._device)
        found = empty(self._device, (count,), self._layout.dtype)
        self._launch("gather", {"x": output, "places": places, "found": found}, count, count)
        return found.numpy()

    def _points_at(self, places: Array) -> Array:
        """The indices of the elements at those offsets in an output's buffer."""
        layout = self._layout
        rest = places - (self._offset + layout.extent[0])
        points = np.zeros((len(layout.shape), len(places)), np.int64)
        for axis in layout.order:
            length, stride = layout.shape[axis], layout.strides[axis]
            if length > 1:
                steps = np.clip(rest // abs(stride), 0, length - 1)
                points[axis], rest = steps if stride > 0 else length - 1 - steps, rest - steps * abs(stride)
        return points

    def _launch(self, kernel: str, operands: dict[str, Tensor], work_items: int, *numbers: int) -> None:
        arguments: tuple[Argument, ...] = *map(Operand, operands), *longs(*numbers)
        work = f"checking results of {self._layout.dtype}"

        def attempt(limits: Capabilities) -> Attempt:
            # A power of two, so that it divides the scan's work-items.
            group = 1 if limits.kind == "cpu" else min(1 << limits.max_group.bit_length() - 1, _GROUP)
            text = _kernel_source(self._layout, limits.kind)
            return Attempt(
                work, Recipe((Launch(text, kernel, arguments, (ceil_div(work_items, group),), (group,)),))
            )

        limits = capabilities_of(self._device)
        first_working_plan(lambda: map(attempt, limits_for_plain_work(limits)), operands, self._device, work)


def _kernel_source(layout: Layout, kind: str) -> str:
    dtype = layout.dtype
    value = access.load(dtype, f"(const global {c_name(dtype)} *)(p)", index="i")
    if not is_float(dtype):
        value = f"(long){value}"
    first, second = (f"0x{bytes([byte] * 8).hex()}ul" for byte in (POISON, _SECOND_POISON))
    return (
        access.extensions(dtype)
        + f"typedef {ELEMENT_TYPES[dtype].bits_name} bits_t;\n#define VALUE(p, i) ({value})\n"
        + source.defines(COALESCED=kind == "gpu", FIRST_POISON=first, SECOND_POISON=second)
        + source.include(__file__, "verifier.cl")
    )


def _sample(layout: Layout, rng: "np.random.Generator") -> Array:
    """Random points, with one row of indices for each axis. Bugs gather at the edges, so those are drawn often."""
    if layout.size <= _SAMPLED_POINTS:
        return np.indices(layout.shape, np.int64).reshape(len(layout.shape), layout.size)
    last = np.array(layout.shape, np.int64)[:, None] - 1
    size = len(layout.shape), _SAMPLED_POINTS
    draw = rng.random(size)
    draw[:, :2] = 0, 1
    return np.select([draw < 0.1, draw > 0.9], [0, last], rng.integers(0, last, size, endpoint=True))
