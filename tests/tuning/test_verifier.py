"""The tuner's operands, and the faults that it must find."""

import numpy as np
import pytest

from clconv.core.layout import Layout
from clconv.planning import tuner
from clconv.planning.operands import random_operands
from clconv.planning.verifier import Verifier, _sample
from clconv.runtime.device import capabilities_of
from clconv.runtime.plan import Plan
from tuning.toy import ODD_PLACE, PLAIN, Knobs, Mirror, Toy, toy

FLOAT, BYTE = np.dtype(np.float32), np.dtype(np.uint8)
OUTPUTS = {
    "dense": PLAIN,
    "reversed, with gaps": Layout(PLAIN.shape, (-2, 700), FLOAT, 4),
    "bytes": Layout(PLAIN.shape, (215, -1), BYTE, 1),
}


@pytest.mark.parametrize(
    "layout",
    [
        Layout.dense((3, 5, 7), FLOAT, (1, 2, 0)),
        Layout((4, 6, 5), (0, -11, 2), np.dtype(np.float16), 2),
        Layout((40, 9), (1, 1), np.dtype(np.int16)),
        Layout((), (), np.dtype(np.int64), 8),
        Layout((50, 3), (3, -1), np.dtype(bool), 1),
        Layout.dense((5, 70, 61, 63), BYTE, (0, 2, 3, 1)),
    ],
    ids=["transposed", "broadcast and reversed", "sliding windows", "no axes", "bool", "large"],
)
def test_operands_are_seeded_and_alike_on_both_sides(device, layout):
    first, second = (random_operands({"x": layout, "output": PLAIN}, device) for _ in range(2))
    host, tensor = first.host["x"], first.device["x"]
    assert tensor._layout == layout
    assert np.gcd(tensor._offset * layout.dtype.itemsize, 16) == layout.alignment
    np.testing.assert_array_equal(tensor.numpy(), host, strict=True)
    np.testing.assert_array_equal(second.host["x"], host)
    for axis, stride in enumerate(layout.strides):
        assert (np.roll(host, 1, axis) != host).any() == bool(stride)


def test_a_large_operand_takes_little_room_on_the_host(device):
    host = random_operands({"x": Layout.dense((16, 64, 56, 56), FLOAT, (0, 2, 3, 1))}, device).host["x"]
    low, high = np.lib.array_utils.byte_bounds(host)
    assert high - low < host.nbytes / 10
    assert abs(host.mean()) < 0.02
    assert abs(host.std() - 1) < 0.02


def test_the_odd_place_is_not_sampled():
    assert ODD_PLACE not in set(zip(*_sample(PLAIN, np.random.default_rng(1)), strict=True))


@pytest.mark.kernels
@pytest.mark.parametrize("kind", ["cpu", "gpu"])
@pytest.mark.parametrize("output", OUTPUTS)
def test_one_bad_element_is_found(request, kind, output):
    device, output = request.getfixturevalue(kind), OUTPUTS[output]
    problem = Toy((), PLAIN._replace(dtype=output.dtype), output, tolerance=1e-5 * (output.dtype == FLOAT))
    verifier = Verifier(problem, device)

    def fault(flaw):
        return verifier.fault(
            Plan(Mirror().recipe(problem, capabilities_of(device), Knobs(1, flaw)), device).run
        )

    assert fault("none") is None
    assert fault("skip") == "left 1 of 63,300 outputs unwritten"
    assert fault("stray") == "wrote 1 elements outside its output"
    assert "differ from run to run" in fault("unsteady")
    assert "has an error of" in fault("biased")
    assert fault("wrong_once").endswith(f"at {ODD_PLACE}")
    assert fault("none") is None


def test_a_stray_nan_is_found_with_nothing_to_compare(device, clock):
    report = tuner.tune(toy((1, "nan_once")), device)
    assert report.winner is None
    assert report.default.failure.startswith("gave nan for")


def test_a_default_that_is_wrong_between_the_samples_is_found_out(device, clock):
    report = tuner.tune(toy((2, "wrong_once"), (1, "wrong_once"), 50), device)
    assert [trial.choice.parameters.speed for trial in report.failures] == [2, 1]
    assert report.winner.choice.parameters == Knobs(50)
