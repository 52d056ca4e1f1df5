"""Decides whether a candidate's output is right, without downloading all of it.

A sample of points is compared with the float64 reference. A kernel scans the rest on the device. The candidate runs
twice, into buffers filled with different poison bytes, which shows elements that are unwritten, written out of bounds
or not repeatable. Where the result is far from an earlier candidate's, the reference says which of the two is wrong.
"""

import math
import time
from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np

from ..core import access, source
from ..core.element_types import ELEMENT_TYPES, c_name, is_float
from ..core.layout import Array, Layout, ceil_div, round_up
from ..core.problem import Problem
from ..core.recipe import Argument, Launch, Operand, Recipe, longs
from ..runtime.device import Device, capabilities_of
from ..runtime.plan import Plan
from ..runtime.tensor import Tensor, empty, upload
from .operands import POISON, placement, random_operands, within_poison

Run: TypeAlias = Callable[[Mapping[str, Tensor]], object]

_SAMPLED_POINTS = 512
_SECOND_POISON = 0x5A
#: Tolerances bound the root mean square. One point this many times further out is no rounding error.
_OUTLIER = 64
_SUSPECTS = 16


class Verifier:
    def __init__(self, problem: Problem, device: Device) -> None:
        self._problem, self._device = problem, device
        self._layout = layout = problem.operands()["output"]
        self._operands = random_operands(problem.operands(), device)
        self._is_rounded = layout.dtype.kind in "iu"
        self._offset, self._length = placement(layout)
        capabilities = capabilities_of(device)
        self._source = _kernel_source(layout, capabilities.kind)
        self._group_size = 1 if capabilities.kind == "cpu" else min(capabilities.max_group, 128)
        work_items = (
            64 if capabilities.kind == "cpu" else min(2**15, round_up(self._length // 64, self._group_size))
        )
        self._work_items = round_up(work_items, self._group_size)
        self._scan = self._plan(
            "scan", ("first", "second", "trusted", "findings"), self._work_items,
            self._length, ceil_div(self._length, self._work_items),
        )  # fmt: skip
        self._points = _sample(layout, np.random.default_rng(1))
        self._expected = self._reference(self._points)
        finite = self._expected[np.isfinite(self._expected)]
        # A few outputs may all be near zero by chance, so a small output's error is measured against at least 1.
        self._norm = max(float(np.linalg.norm(finite)), float(layout.size < 64))
        self._typical = self._norm / math.sqrt(max(finite.size, 1))
        self._fetch_sample = self._fetcher(self._points)
        self._trusted: Tensor | None = None
        #: Points at which a candidate that had passed turned out wrong. After a new one, all must be verified again.
        self.counterexamples: Array = np.empty((len(layout.shape), 0), np.int64)
        #: The wall time of the latest single run.
        self.run_seconds = 0.0

    def operands(self) -> dict[str, Tensor]:
        """The inputs, and an output of their own, for packing and timing."""
        return self._operands.device | {"output": within_poison(self._layout, self._device)}

    def fault(self, run: Run) -> str | None:
        """What is wrong with the output that `run` writes, or None."""
        first, second = self._output(run, POISON), self._output(run, _SECOND_POISON)
        findings = empty(self._device, (self._work_items, 4), np.dtype(np.int64))
        trusted = first if self._trusted is None else self._trusted
        self._scan.run({"first": first, "second": second, "trusted": trusted, "findings": findings})
        untouched, unsteady, distances, places = findings.numpy().T
        unwritten = int(untouched.sum()) - (self._length - self._layout.size)
        if unwritten > 0:
            return f"left {unwritten:,} of {self._layout.size:,} outputs unwritten"
        if unwritten < 0:
            return f"wrote {-unwritten:,} elements outside its output"
        if unsteady.any():
            return f"gave {unsteady.sum():,} outputs that differ from run to run"
        misses = _distance(self._fetch_sample(first), self._expected)
        # The reference is not rounded, so an integer output may be off by a half.
        error = float(np.linalg.norm(np.maximum(misses - 0.5 * self._is_rounded, 0)))
        if not error <= self._problem.tolerance * self._norm:
            return f"has an error of {error / (self._norm or 1):.1e}, over {self._problem.tolerance:.1e}"
        distances = distances.astype(np.int32).view(np.float32)
        farthest = np.argsort(-distances)[:_SUSPECTS]
        suspects = self._points_at(places[farthest[distances[farthest] > self._allowance(0.0)]])
        return self._judge(first, np.hstack([self.counterexamples, suspects]))

    def _judge(self, output: Tensor, points: Array) -> str | None:
        """Compares single points with the reference, both in this output and in the trusted earlier one."""
        if points.size:
            expected, fetch = self._reference(points), self._fetcher(points)
            allowed = self._allowance(np.nan_to_num(np.abs(expected), posinf=0))
            if self._trusted is not None:
                missed = _distance(fetch(self._trusted), expected) > allowed
                if missed.any():
                    self.counterexamples = np.hstack([self.counterexamples, points[:, missed]])
                    self._trusted = None
            found = fetch(output)
            for i in np.flatnonzero(_distance(found, expected) > allowed):
                return f"gave {found[i]:.6g} for {expected[i]:.6g} at {tuple(points[:, i].tolist())}"
        if self._trusted is None:
            self._trusted = output
        return None

    def _allowance(self, magnitude: Array | float) -> Array | float:
        return _OUTLIER * self._problem.tolerance * (self._typical + magnitude) + 0.5 * self._is_rounded

    def _output(self, run: Run, poison: int) -> Tensor:
        output = within_poison(self._layout, self._device, poison)
        self._device.synchronize()
        start = time.perf_counter()
        run(self._operands.device | {"output": output})
        self._device.synchronize()
        self.run_seconds = time.perf_counter() - start
        return output

    def _reference(self, points: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(self._problem.reference(self._operands.host, tuple(points)), np.float64)

    def _fetcher(self, points: Array) -> Callable[[Tensor], Array]:
        count = points.shape[1]
        places = upload(np.array(self._layout.strides, np.int64) @ points, self._device)
        plan = self._plan("gather", ("x", "places", "found"), count, count)

        def fetch(output: Tensor) -> Array:
            found = empty(self._device, (count,), self._layout.dtype)
            plan.run({"x": output, "places": places, "found": found})
            return found.numpy().astype(np.float64)

        return fetch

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

    def _plan(self, kernel: str, operands: tuple[str, ...], work_items: int, *numbers: int) -> Plan:
        arguments: tuple[Argument, ...] = *map(Operand, operands), *longs(*numbers)
        launch = Launch(
            self._source, kernel, arguments, (ceil_div(work_items, self._group_size),), (self._group_size,)
        )
        return Plan(Recipe((launch,)), self._device)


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


def _sample(layout: Layout, rng: np.random.Generator) -> Array:
    """Random points, with one row of indices for each axis. Bugs gather at the edges, so those are drawn often."""
    if layout.size <= _SAMPLED_POINTS:
        return np.indices(layout.shape, np.int64).reshape(len(layout.shape), layout.size)
    last = np.array(layout.shape, np.int64)[:, None] - 1
    size = len(layout.shape), _SAMPLED_POINTS
    draw = rng.random(size)
    draw[:, :2] = 0, 1
    return np.select([draw < 0.1, draw > 0.9], [0, last], rng.integers(0, last, size, endpoint=True))


def _distance(found: Array, expected: Array) -> Array:
    """Zero where both are the same NaN or infinity, and infinite where only one is."""
    with np.errstate(invalid="ignore"):
        distance = np.nan_to_num(np.abs(found - expected), nan=np.inf, posinf=np.inf)
    return np.where((found == expected) | (np.isnan(found) & np.isnan(expected)), 0, distance)
