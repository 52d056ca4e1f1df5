"""Every separable algorithm against SciPy in float64.

A `Form` fixes what is compiled in. Within it sizes, borders and taps vary freely, and compile nothing.
"""

import itertools
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from clconv.core.layout import Layout, round_up
from clconv.ops.filter import elements
from clconv.ops.filter.axis import AxisFilter
from clconv.ops.filter.separable.problem import PlaneProblem
from clconv.planning.choice import choices
from clconv.runtime.device import capabilities_of
from clconv.runtime.plan import Plan
from clconv.runtime.tensor import Tensor, upload
from filter_references import MODES, assert_rounds_to, bell, exact_box, hard_array, magnitudes, separable
from hard_data import KINDS

thorough, kernels = pytest.mark.thorough, pytest.mark.kernels
CANARY = 77


class Form(NamedTuple):
    algorithm: str
    #: "bell", "box", or "any" for taps of either sign.
    taps: str
    dtype: str
    channels: int
    #: The least and the greatest radius.
    radii: tuple[int, int]
    #: Whether rows start and end on 16 bytes. Otherwise they lie anywhere.
    aligned: bool = False
    result: str | None = None

    def __str__(self):
        words = *self[:3], f"c{self.channels}", f"r{self.radii[1]}", "aligned" * self.aligned, self.result
        return "-".join(filter(None, words))


def forms(quick, more):
    return [pytest.param(form, id=str(form), marks=kernels) for form in quick] + [
        pytest.param(form, id=str(form), marks=thorough) for form in more
    ]


def padded(form, shape, dtype):
    """A layout with gaps after each row and plane, and the offset of its first element."""
    _, height, width, channels = shape
    unit = 16 // dtype.itemsize
    row = round_up(width * channels, unit) + unit + (not form.aligned)
    strides = row * height + 2 * unit, row, channels, 1
    return Layout(shape, strides, dtype, 16 if form.aligned else dtype.itemsize), 4 * unit + (
        not form.aligned
    )


def embedded(values, layout, offset, device, filler):
    memory = np.full(2 * offset + layout.extent[1], filler, layout.dtype)
    view(memory, layout, offset)[...] = values
    whole = upload(memory, device)
    return whole, Tensor(device, whole._buffer, layout, offset)


def view(memory, layout, offset):
    return np.lib.stride_tricks.as_strided(
        memory[offset:], layout.shape, np.array(layout.strides) * memory.itemsize
    )


def problem_of(form, size, radii, mode, seed=0):
    planes, height, width = size
    shape = planes, height, round_up(width, 16) if form.aligned else width, form.channels
    given, result = np.dtype(form.dtype), np.dtype(form.result or form.dtype)
    rng = np.random.default_rng(seed)

    def along(radius):
        if form.taps == "box":
            return AxisFilter.box(2 * radius + 1, mode)
        if form.taps == "bell":
            return AxisFilter.of(bell(radius / rng.uniform(2, 3), radius), mode)
        taps = rng.uniform(0.1 if mode == "renormalize" else -1, 1, 2 * radius + 1)
        return AxisFilter.of(1.2 * taps / np.abs(taps).sum(), mode)

    y, x = map(along, radii)
    exact = form.taps == "box" and given.kind in "iu" and given == result
    layouts = (padded(form, shape, dtype)[0] for dtype in (given, result))
    return PlaneProblem(*layouts, y, x, 9.0 * (mode == "constant"), exact)


def run(form, problem, choice, device, image):
    """The result, after a check that nothing else was written. NaN lies all around a float input."""
    offsets = [padded(form, one.shape, one.dtype)[1] for one in (problem.input, problem.output)]
    _, x = embedded(image, problem.input, offsets[0], device, np.nan if image.dtype.kind == "f" else CANARY)
    whole, y = embedded(CANARY, problem.output, offsets[1], device, CANARY)
    Plan(choice.recipe(problem, capabilities_of(device)), device).run({"input": x, "output": y})
    memory = whole.numpy()
    result = view(memory, problem.output, offsets[1]).copy()
    view(memory, problem.output, offsets[1])[...] = CANARY
    assert (memory == CANARY).all(), "wrote outside the output"
    return result


def check(form, problem, choice, device, seed=0, data="normal"):
    image = hard_array(problem.input.shape, form.dtype, data, seed)
    if image.dtype.kind == "f" and problem.output.dtype.kind == "f" and seed % 2:
        image.flat[seed % image.size] = np.nan
    result = run(form, problem, choice, device, image)
    mode, axes = problem.y.mode, (problem.y, problem.x)
    for found, plane in zip(result, image, strict=True):
        if problem.exact:
            np.testing.assert_array_equal(found, exact_box(plane, [a.radius for a in axes], mode, 9))
            continue
        # Both axes of one problem see the same fill, where SciPy would pad the first pass's result.
        rows, columns = (a.radius if mode == "constant" else 0 for a in axes)
        framed = np.pad(plane.astype(np.float64), [(rows,), (columns,), (0,)], constant_values=problem.fill)
        inside = np.s_[rows : rows + plane.shape[0], columns : columns + plane.shape[1]]
        expected, scale = (
            each(framed, [a.taps for a in axes], mode)[inside] for each in (separable, magnitudes)
        )
        assert_rounds_to(found, expected, 1020 if form.algorithm == "mma" else scale)


def typical_choices(form, device):
    typical = problem_of(form, (1, 300, 500), form.radii[1:] * 2, "reflect")
    return choices(typical, capabilities_of(device), form.algorithm)


def check_form(form, device, examples=12):
    choice, radius = typical_choices(form, device)[0], st.integers(*form.radii)
    sides = st.integers(1, 12) | st.integers(13, 150)
    sizes = st.tuples(st.integers(1, 2), sides, sides | st.integers(500, 1200))

    kinds = itertools.cycle(KINDS)

    @settings(max_examples=examples, phases=[Phase.generate])
    @given(sizes, st.tuples(radius, radius), st.sampled_from(MODES), st.integers(0, 2**20))
    def holds(size, radii, mode, seed):
        check(form, problem_of(form, size, radii, mode, seed), choice, device, seed, next(kinds))

    holds()
    # Large enough to have an inside, away from every border.
    large = problem_of(form, (1, 170, 1100), form.radii[1:] * 2, "renormalize")
    check(form, large, choice, device, 1, KINDS[len(str(form)) % len(KINDS)])


@pytest.mark.parametrize(
    "form",
    forms(
        [
            Form("fused", "bell", "uint8", 4, (1, 9)),
            Form("fused", "any", "float32", 1, (0, 20)),
            Form("box", "box", "uint8", 3, (1, 30)),
            Form("box", "box", "float32", 1, (1, 60)),
            Form("running_box", "box", "uint8", 3, (1, 200)),
        ],
        [
            Form("fused", "bell", "uint8", 3, (10, 40), aligned=True),
            Form("fused", "any", "int16", 2, (0, 6)),
            Form("fused", "any", "uint8", 5, (0, 4), result="float32"),
            Form("fused", "bell", "float16", 3, (1, 8)),
            Form("fused", "any", "float64", 1, (0, 9)),
            Form("fused", "bell", "float32", 1, (90, 200)),
            Form("two_pass", "bell", "uint16", 3, (1, 40)),
            Form("box", "box", "int16", 2, (1, 7)),
            Form("box", "box", "uint16", 1, (128, 140)),
            Form("box", "box", "uint8", 4, (1, 7), aligned=True),
            Form("running_box", "box", "int16", 5, (0, 40)),
            Form("running_box", "box", "uint16", 4, (128, 140)),
        ],
    ),
)
def test_cpu_kernels(form, cpu):
    check_form(form, cpu)


GPU_FORMS = forms(
    [
        Form("fused", "bell", "uint8", 4, (2, 2), aligned=True),
        Form("fused", "any", "float32", 1, (5, 6)),
        Form("two_pass", "any", "float32", 3, (1, 40)),
        Form("box", "box", "float32", 2, (1, 19)),
    ],
    [
        Form("fused", "box", "uint16", 3, (5, 5)),
        Form("fused", "box", "float32", 1, (9, 9), aligned=True),
        Form("fused", "any", "int16", 2, (1, 1), aligned=True),
        Form("fused", "bell", "float16", 1, (2, 2)),
        Form("fused", "any", "uint8", 1, (1, 1), result="float32"),
        Form("two_pass", "bell", "uint8", 4, (70, 170)),
        Form("two_pass", "any", "float64", 1, (1, 9)),
        Form("box", "box", "uint8", 3, (21, 100)),
        Form("box", "box", "uint16", 1, (128, 200)),
    ],
)


@pytest.mark.parametrize("form", GPU_FORMS)
def test_gpu_kernels(form, gpu):
    check_form(form, gpu)


@pytest.mark.parametrize(
    "form",
    forms(
        [Form("shuffle", "any", "float32", 1, (1, 1), aligned=True)],
        [
            Form("shuffle", "bell", "uint8", 4, (2, 2), aligned=True),
        ],
    ),
)
def test_shuffles(form, gpu):
    if not any(map(capabilities_of(gpu).has, ("ptx", "subgroup_shuffle"))):
        pytest.skip("the driver has no shuffles")
    check_form(form, gpu)


@thorough
def test_shuffles_without_the_relative_form(gpu, monkeypatch):
    limits = capabilities_of(gpu)
    if not limits.has("subgroup_shuffle"):
        pytest.skip("the driver has no cl_khr_subgroup_shuffle")
    features = limits.features - {"subgroup_shuffle_relative"}
    monkeypatch.setattr(gpu._backend, "capabilities", replace(limits, features=features))
    check_form(Form("shuffle", "any", "float32", 1, (1, 1)), gpu)


@pytest.mark.parametrize(
    "form",
    [
        pytest.param(Form("mma", "bell", "uint8", 1, (8, 8)), marks=thorough),
        pytest.param(Form("mma", "bell", "uint8", 3, (12, 16), aligned=True), marks=pytest.mark.slow),
        pytest.param(Form("mma", "box", "uint8", 4, (1, 8), aligned=True), marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_tensor_cores_in_emulation(form, emulated):
    check_form(form, emulated, examples=6)


@pytest.mark.nvidia
@pytest.mark.parametrize(
    "form",
    [
        Form("mma", "bell", "uint8", 4, (8, 8), aligned=True),
        Form("mma", "bell", "uint8", 3, (25, 32), aligned=True),
        Form("mma", "bell", "uint8", 1, (41, 48)),
        Form("mma", "bell", "uint8", 2, (9, 16)),
        Form("mma", "box", "uint8", 4, (25, 32)),
        Form("mma", "box", "uint8", 3, (1, 8)),
        Form("fused", "bell", "uint8", 3, (7, 8), aligned=True),
        Form("fused", "bell", "uint16", 4, (13, 16)),
        Form("fused", "bell", "float32", 1, (29, 32), aligned=True),
        Form("fused", "box", "uint8", 3, (3, 3)),
        Form("fused", "box", "float32", 1, (32, 32), aligned=True),
        Form("fused", "box", "float32", 3, (8, 8)),
        Form("shuffle", "bell", "float32", 1, (3, 3), aligned=True),
        Form("shuffle", "box", "uint8", 3, (1, 1)),
        Form("shuffle", "bell", "uint16", 3, (2, 2)),
        Form("shuffle", "box", "uint8", 4, (2, 2), aligned=True),
    ],
    ids=str,
)
def test_wide_kernels_on_nvidia(form, nvidia):
    check_form(form, nvidia)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "form"),
    [
        ("cpu", Form("fused", "bell", "uint8", 4, (1, 9))),
        ("cpu", Form("box", "box", "uint8", 3, (1, 9))),
        ("cpu", Form("running_box", "box", "uint8", 3, (1, 9))),
        ("gpu", Form("fused", "bell", "float32", 3, (1, 1))),
        ("gpu", Form("shuffle", "bell", "float32", 1, (1, 1))),
        ("gpu", Form("two_pass", "bell", "float32", 3, (1, 9))),
        ("gpu", Form("box", "box", "float32", 3, (21, 30))),
        ("nvidia", Form("mma", "bell", "uint8", 3, (8, 8), aligned=True)),
    ],
    ids=str,
)
def test_with_the_indices_of_a_huge_array(kind, form, request, monkeypatch):
    monkeypatch.setattr(elements, "index_type", lambda *layouts: elements.INT64)
    check_form(form, request.getfixturevalue(kind), examples=4)


@pytest.mark.slow
@pytest.mark.parametrize("form", [parameter.values[0] for parameter in GPU_FORMS], ids=str)
def test_every_gpu_candidate(form, gpu):
    for choice, data in zip(typical_choices(form, gpu), itertools.cycle(KINDS)):
        check(form, problem_of(form, (2, 70, 600), form.radii[1:] * 2, "renormalize"), choice, gpu, data=data)


@pytest.mark.oclgrind
@thorough
@pytest.mark.parametrize(
    ("kind", "form"),
    [
        ("cpu", Form("fused", "bell", "uint8", 4, (2, 2))),
        ("cpu", Form("box", "box", "uint8", 3, (2, 2))),
        ("cpu", Form("box", "box", "float32", 1, (5, 5))),
        ("cpu", Form("running_box", "box", "uint8", 3, (9, 9))),
        ("gpu", Form("fused", "bell", "uint8", 4, (2, 2), aligned=True)),
        ("gpu", Form("fused", "any", "float32", 1, (6, 6))),
        ("gpu", Form("two_pass", "any", "float32", 3, (9, 9))),
        ("gpu", Form("box", "box", "float32", 2, (21, 21))),
    ],
    ids=str,
)
def test_tiny_cases(kind, form, request):
    device = request.getfixturevalue(kind)
    problem = problem_of(form, (1, 9, 13), form.radii, "renormalize")
    check(form, problem, typical_choices(form, device)[0], device)
