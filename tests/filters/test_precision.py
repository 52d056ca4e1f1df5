"""`precision=` of the filters."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.ndimage

import clconv
from clconv import ndimage
from clconv.core.layout import Layout
from clconv.ops.filter.axis import AxisFilter
from clconv.ops.filter.separable.gpu.mma import Banded
from clconv.ops.filter.separable.problem import PlaneProblem
from clconv.runtime.device import capabilities_of
from filter_references import bell, hard_array, separable

on_each_kind = pytest.mark.parametrize("kind", ["cpu", "gpu"])
WHOLE = hard_array((40, 70), "float32", "whole") * 1001
LINEAR = [name for name in ndimage.__all__ if getattr(ndimage, name).__module__ == "clconv.ndimage.linear"]


@pytest.mark.parametrize("name", [*LINEAR, "gaussian_blur", "box_blur", "separable_filter"])
def test_every_filter_reads_it(name):
    function = getattr(ndimage if name in ndimage.__all__ else clconv, name)
    taps = {
        "correlate": [[1]],
        "convolve": [[1]],
        "correlate1d": [1],
        "convolve1d": [1],
        "separable_filter": [1],
    }
    with pytest.raises(clconv.Error, match="precision must be 'exact'"):
        function(WHOLE, *([] if name == "laplace" else [taps.get(name, 1)]), precision="best")


@on_each_kind
@pytest.mark.parametrize("precision", ["exact", "highest", "high"])
def test_dense_filters_are_plain_sums(precision, each_kind):
    image, window = WHOLE.copy(), hard_array((5, 4), "float64", "whole", 1)
    image[9, 9], image[30, 40], image[31, 41] = np.nan, np.inf, np.inf
    result = ndimage.correlate(image, window, precision=precision, device=each_kind)
    np.testing.assert_array_equal(result, scipy.ndimage.correlate(image.astype(np.float64), window))


@pytest.mark.thorough
@pytest.mark.kernels
@on_each_kind
@pytest.mark.parametrize("algorithm", [None, "fused", "two_pass", "box"])
@pytest.mark.parametrize("mode", ["reflect", "renormalize"])
def test_an_exact_box_is_a_sum_and_a_correctly_rounded_division(mode, algorithm, each_kind):
    image = WHOLE.copy()
    image[20, 20] = np.inf
    padding = "constant" if mode == "renormalize" else mode
    totals, counts = (separable(one, [np.ones(7)] * 2, padding) for one in (image, np.ones(image.shape)))
    result = clconv.box_blur(image, 3, mode=mode, precision="exact", algorithm=algorithm, device=each_kind)
    np.testing.assert_array_equal(result, (totals / counts).astype(np.float32))


def test_exact_taps_are_not_folded_onto_a_short_axis():
    """All five taps meet the one element, and infinity minus infinity is NaN."""
    result = ndimage.correlate1d(np.float32([np.inf]), [2, -1, 1, 1, 1], mode="nearest", precision="exact")
    assert np.isnan(result).all()


def test_tensor_cores_are_refused_since_they_round_the_taps(device):
    limits = capabilities_of(device)
    limits = replace(limits, kind="gpu", features=limits.features | {"mma"})
    layout, taps = Layout.dense((1, 64, 64, 4), np.dtype(np.uint8)), AxisFilter.of(bell(3, 8), "reflect")
    problem = PlaneProblem(layout, layout, taps, taps)
    assert "precision='exact'" in Banded().refusal(replace(problem, plain_sums=True), limits)
    assert "precision" not in (Banded().refusal(problem, limits) or "")
