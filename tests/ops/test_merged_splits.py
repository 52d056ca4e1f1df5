"""On NVIDIA's GPUs the splits of a long reduction merge within one launch. Elsewhere a CPU's driver plays one."""

import numpy as np
import pytest

from clconv.runtime.device import capabilities_of
from graphs import compiled
from hard_data import KINDS, draw
from stand_in_units import with_unit


@pytest.mark.thorough
@pytest.mark.parametrize(("shape", "axes"), [((2, 20_011, 24), (1,)), ((3, 200_004), (1,))])
def test_one_launch_gives_the_totals_of_all_splits(gpu, device, shape, axes):
    if device.kind == "gpu" and not capabilities_of(device).has("mma"):
        pytest.skip("this GPU takes two launches")
    nvidia = gpu if device.kind == "gpu" else with_unit(gpu, "mma", compute_units=20, max_group=64)

    def network(g, x):
        return *g.moments(x, axes), g.reduce("sum", x, axes), g.reduce("max", x, axes)

    program = compiled(nvidia, network, np.empty(shape, np.float32))
    assert [layer.launches for layer in program.layers] == [1]
    for kind in KINDS:  # each run relies on the one before to leave its counters at zero
        x = draw(np.random.default_rng(0), shape, kind)
        mean, variance, total, largest = program.run_on_host([x])
        exact, bound = x.astype(np.float64), 1e-6 * abs(x).sum(axes, np.float64, keepdims=True)
        assert (abs(total - exact.sum(axes, keepdims=True)) <= bound).all(), kind
        assert (abs(mean - exact.mean(axes, keepdims=True)) <= bound * mean.size / x.size).all(), kind
        np.testing.assert_allclose(variance, exact.var(axes, keepdims=True), 4e-6)
        np.testing.assert_array_equal(largest, x.max(axes, keepdims=True))
    np.testing.assert_array_equal(total, program.run_on_host([x])[2])
