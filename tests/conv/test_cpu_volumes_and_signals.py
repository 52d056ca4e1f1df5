"""What random cases seldom reach in the CPU's kernels: each kind of tile and box of a volume, and long signals."""

from dataclasses import replace

import numpy as np
import pytest

import clconv
from clconv.core.capabilities import Capabilities
from clconv.ops.conv.forward import cpu as forward
from clconv.ops.conv.forward.cpu.winograd import CpuWinograd, Tiles, ToomCook, VolumeTiles
from clconv.ops.conv.weight_gradient.cpu import winograd as gradient
from clconv.ops.conv.weight_gradient.cpu.depthwise import CpuDepthwise
from clconv.ops.conv.weight_gradient.cpu.direct import Direct
from clconv.planning.choice import choices
from clconv.runtime.device import capabilities_of, restricted
from clconv.runtime.plan import Plan
from convolutions import Case, check, error, torch_conv
from gradients import check_gradient, weight_problem

thorough, slow = pytest.mark.thorough, pytest.mark.slow
ONE = (1, 1)


def volume(channels, size, taps, stride=(1, 1, 1), dilation=(1, 1, 1), **rest):
    return Case(1, *channels, size, taps, stride, ((1, 2), ONE, (2, 1)), dilation, **rest)


def signal(channels, length, taps, stride=1, dilation=1, **rest):
    padding = (0, 0), (taps // 2 * dilation, 1)
    return Case(1, *channels, (1, length), (1, taps), (1, stride), padding, (1, dilation), **rest)


#: A case, and the size of its tile.
TILED = {
    "a cube": (volume((16, 20), (11, 10, 13), (3, 3, 3), residual="full"), (4, 4, 4)),
    "two segments of taps": (signal((32, 20), 211, 11, dilation=5), (1, 6)),
    "planes in one vector": (volume((2, 16), (6, 15, 17), (3, 5, 4), (1, 2, 2), (2, 1, 1)), (1, 4, 4)),
    "strides and dilations": (volume((19, 8), (14, 9, 11), (4, 3, 2), (2, 2, 1), (2, 1, 3)), (3, 2, 5)),
    "planes as segments": (volume((21, 5), (10, 8, 9), (2, 3, 3), (3, 1, 1), input_layout="nchw"), (1, 5, 5)),
    "the depth alone": (volume((16, 16), (15, 3, 4), (3, 1, 1), dtype="float16", groups=2), (6, 1, 1)),
    "a long stride": (signal((5, 16), 300, 10, stride=5, output_layout="nchw"), (1, 6)),
    "the most taps": (signal((3, 4), 190, 47, stride=2, dtype="float64"), (1, 5)),
    "the longest transform": (signal((17, 9), 75, 7, dtype="bfloat16"), (1, 5)),
}


def marked(*marks):
    """The names in TILED, each with the next of the marks, and the rest with the last."""
    return [pytest.param(name, marks=marks[min(i, len(marks) - 1)]) for i, name in enumerate(TILED)]


def transformed(case, size):
    """The forward algorithm for a case, and its parameters."""
    is_classic = case.taps[-2:] == (3, 3) and case.stride[-2:] == ONE
    return CpuWinograd() if is_classic else ToomCook(), (Tiles if len(size) == 2 else VolumeTiles)(*size, 12)


@pytest.mark.kernels
@pytest.mark.parametrize("name", marked(thorough, (), (), thorough, slow))
def test_each_kind_of_tile(cpu, name):
    case, size = TILED[name]
    algorithm, tiles = transformed(case, size)
    check(case, algorithm, cpu, tiles)


@pytest.mark.kernels
@pytest.mark.parametrize("name", marked(thorough, thorough, thorough, slow))
def test_each_kind_of_tile_in_the_weight_gradient(cpu, name):
    case, size = TILED[name]
    tiles = (
        gradient.Tiles(*size, 64, 64) if len(size) == 2 else gradient.VolumeTiles(*size, 64, 64, 2, batch=4)
    )
    check_gradient("weight", case, gradient.Winograd(), cpu, lambda _: tiles)


@thorough
@pytest.mark.parametrize("length", [10, 23, 100])
def test_tiles_take_the_phases_of_a_dilation_in_turn(cpu, length):
    """There are fewer outputs than phases, then less than a tile in each phase, then several tiles."""
    case = signal((16, 16), length, 3, dilation=7)
    check(case, ToomCook(), cpu, Tiles(1, 4, 12))
    check_gradient("weight", case, gradient.Winograd(), cpu, lambda _: gradient.Tiles(1, 4, 64, 64))


@pytest.mark.parametrize("name", marked(thorough, thorough, slow))
def test_a_window_of_zeros_gives_zero_along_every_axis(cpu, name):
    """The data are single values, each in one channel, so tiles hold every mix of empty and other windows."""
    (case, size), rng = TILED[name], np.random.default_rng(0)
    is_set = rng.random(case.input_shape) < 0.7 / np.prod(case.weight_shape[1:])
    x = (rng.uniform(1, 300, case.input_shape) * is_set).astype(case.dtype)
    weight = rng.uniform(0.01, 0.1, case.weight_shape).astype(case.dtype)
    hosts = {"input": x, "weight": weight, "output": np.ones(case.output_shape, case.dtype)}
    operands = {name: clconv.asarray(array, device=cpu) for name, array in hosts.items()}
    problem = case.problem(**{name: tensor._layout for name, tensor in operands.items()})
    algorithm, tiles = transformed(case, size)
    Plan(algorithm.recipe(problem, capabilities_of(cpu), tiles), cpu).run(operands)
    expected = torch_conv(x, weight, None, *case.geometry)
    assert 0.1 < (expected == 0).mean() < 0.9
    np.testing.assert_array_equal(operands["output"].numpy() == 0, expected == 0)


@slow
@pytest.mark.parametrize(
    "case", [volume((96, 16), (12, 12, 12), (3, 3, 3)), signal((512, 16), 600, 7), signal((128, 16), 600, 12)]
)
def test_every_offered_tile_keeps_to_the_tolerance(cpu, case):
    rng = np.random.default_rng(0)
    x, weight = (rng.standard_normal(shape, np.float32) for shape in (case.input_shape, case.weight_shape))
    hosts = {"input": x, "weight": weight, "output": np.ones(case.output_shape, np.float32)}
    operands = {name: clconv.asarray(array, device=cpu) for name, array in hosts.items()}
    problem = case.problem(**{name: tensor._layout for name, tensor in operands.items()})
    expected, capabilities = torch_conv(x, weight, None, *case.geometry), capabilities_of(cpu)
    offered = {c.parameters[:-1]: c for c in choices(problem, capabilities) if hasattr(c.parameters, "width")}
    assert len(offered) > 1
    for choice in offered.values():
        Plan(choice.recipe(problem, capabilities), cpu).run(operands)
        assert error(operands["output"].numpy(), expected) <= problem.tolerance, choice


#: Volumes of many boxes, which are cut along every axis.
LARGE = volume((3, 4), (19, 37, 70), (3, 2, 3), (2, 1, 1), (1, 2, 1), precision="exact")
LARGE_DEPTHWISE = replace(LARGE, in_channels=1, out_channels=1, groups=48, stride=(1, 2, 1))


@thorough
@pytest.mark.parametrize(
    ("algorithm", "case"),
    [
        (forward.Direct(), LARGE),
        pytest.param(forward.Planar(), LARGE, marks=slow),
        (forward.CpuDepthwise(), LARGE_DEPTHWISE),
        pytest.param(forward.CpuDepthwise(), replace(LARGE_DEPTHWISE, input_layout="nchw"), marks=slow),
        pytest.param(forward.CpuDepthwise(), signal((1, 1), 900, 31, dilation=2, groups=32), marks=slow),
    ],
)
def test_many_boxes(cpu, algorithm, case):
    check(case, algorithm, restricted(cpu, compute_units=5))


@slow
@pytest.mark.parametrize(
    ("algorithm", "case"),
    [
        (Direct(), LARGE),
        (CpuDepthwise(), LARGE_DEPTHWISE),
        (CpuDepthwise(), signal((1, 1), 900, 31, groups=19)),
    ],
)
def test_many_boxes_in_the_weight_gradient(cpu, algorithm, case):
    check_gradient("weight", case, algorithm, restricted(cpu, compute_units=5), lambda found: found[0])


@pytest.mark.parametrize("cores", [2, 16])
@pytest.mark.parametrize(
    "case",
    [
        signal((80, 384), 3000, 3),
        signal((128, 128), 19200, 11, dilation=5),
        signal((512, 512), 3199, 3, stride=2),
        signal((64, 64), 16000, 2, dilation=512),
        signal((1, 512), 160000, 10, stride=5),
        signal((32, 1), 80000, 7),
        signal((1, 1), 1000000, 63),
        signal((1, 1), 4000, 31, groups=32),
        signal((128, 128), 19200, 11, precision="exact"),
    ],
)
def test_one_long_signal_gives_every_core_its_share(case, cores):
    device = Capabilities("cpu", cores, 2.5e9, 16, 32, 2**18, 8192, 2**33, (0, 0), frozenset())
    for problem in case.problem(), weight_problem(case):
        launch = choices(problem, device)[0].recipe(problem, device).launches[0]
        tasks = next(int(argument) for argument in launch.arguments if isinstance(argument, np.uint32))
        assert launch.groups == (cores,), problem
        assert tasks / (-(-tasks // cores) * cores) > 0.7, problem


@thorough
def test_a_batch_of_any_number_of_tiles_keeps_to_its_slab(cpu):
    """The GEMM's passes cover most numbers of tiles exactly, and round up the others."""
    for tiles in range(1, 14):
        check(signal((16, 64), 4 * tiles, 3), ToomCook(), cpu, Tiles(1, 4, 60))
