"""What `image` does beyond the properties that all algorithms share."""

from dataclasses import replace

import numpy as np
import pytest

import clconv
from clconv.ops.conv.forward.gpu.image import Block, ImageConv
from clconv.runtime.device import capabilities_of, restricted
from convolutions import Case, check

GROUPED = Case(
    batch=2, in_channels=5, out_channels=7, groups=2, size=(3, 5), residual="full", activation="prelu"
)
DEPTHWISE = Case(in_channels=1, out_channels=1, groups=6, size=(4, 7), stride=(1, 2), dtype="float16")


@pytest.mark.kernels
@pytest.mark.oclgrind
@pytest.mark.parametrize(("case", "block"), [(GROUPED, Block(4, 2, 1)), (DEPTHWISE, Block(2, 1, 4))])
def test_slices_that_are_part_full(gpu, case, block):
    check(case, ImageConv(), gpu, block)


def test_an_image_may_just_fill_the_devices_limit(gpu):
    # Four slices of five columns, and four slices of nine taps.
    exact = replace(capabilities_of(gpu), max_image=(20, 36))
    assert ImageConv().refusal(GROUPED.problem(), exact) is None
    assert list(ImageConv().candidates(GROUPED.problem(), exact))
    assert "20×6 texels for the input" in ImageConv().refusal(
        GROUPED.problem(), replace(exact, max_image=(19, 36))
    )
    assert "8×36 texels for the weights" in ImageConv().refusal(
        GROUPED.problem(), replace(exact, max_image=(20, 35))
    )


def test_it_declines_what_exceeds_the_image_size(gpu):
    layer = clconv.Conv2d(
        np.ones((4, 4, 3, 3)), algorithm="image", device=restricted(gpu, max_image=(64, 64))
    )
    assert "image" in layer.algorithms(np.ones((2, 4, 32, 8), np.float32))
    with pytest.raises(NotImplementedError, match=r"8×96 texels.*at most 64×64"):
        layer(np.ones((3, 4, 32, 8), np.float32))
