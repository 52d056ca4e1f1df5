"""Dask arrays give lazy Dask arrays, with the same result at seams and at true borders."""

import os

import numpy as np
import pytest
import scipy.ndimage

import clconv
from clconv import ndimage
from filter_references import MODES, assert_rounds_to, bell, random_array, separable

da = pytest.importorskip("dask.array")
IMAGE = random_array((45, 64, 3), "float32")


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("chunks", [(20, 25, 2), (4, 64, 3)], ids=["uneven", "thinner than the halo"])
def test_seams_and_borders(mode, chunks):
    lazy = clconv.gaussian_blur(da.from_array(IMAGE, chunks), 2, mode=mode, cval=4)
    assert isinstance(lazy, da.Array)
    assert_rounds_to(lazy.compute(), separable(IMAGE, [bell(2, 6)] * 2, mode, 4))


def test_ndimage_with_a_mode_for_each_axis():
    options = {"size": (6, 5, 9), "origin": (2, -2, 0), "mode": ["mirror", "wrap", "reflect"]}
    lazy = ndimage.uniform_filter(da.from_array(IMAGE, (20, 25, 2)), **options)
    assert_rounds_to(lazy.compute(), scipy.ndimage.uniform_filter(IMAGE.astype(np.float64), **options))


def test_premultiply_sees_all_channels():
    image = random_array((20, 31, 4), "uint8")
    lazy = clconv.gaussian_blur(da.from_array(image, (10, 31, 1)), 2, premultiply=True)
    assert np.abs(lazy.compute().astype(int) - clconv.gaussian_blur(image, 2, premultiply=True)).max() <= 1


def test_nothing_is_computed_early_and_equal_calls_share_a_name():
    unreadable = da.map_blocks(
        lambda: pytest.fail("computed"), chunks=((50, 50),) * 2, meta=np.empty((0, 0), "u1")
    )
    first, again, other = (ndimage.gaussian_filter(unreadable, sigma, output="f4") for sigma in (1, 1, 1.01))
    assert (first.dtype, first.chunks) == (np.float32, unreadable.chunks)
    assert first.name == again.name != other.name


def test_mistakes_are_found_at_once():
    lazy = da.from_array(IMAGE, 20)
    with pytest.raises(clconv.Error, match="store"):
        clconv.box_blur(lazy, 1, out=np.empty_like(IMAGE))
    with pytest.raises(clconv.Error, match="compute_chunk_sizes"):
        clconv.box_blur(lazy[lazy[:, 0, 0] > 0], 1)
    with pytest.raises(clconv.Error, match="'magic' is unknown"):
        clconv.box_blur(lazy, 1, algorithm="magic")


@pytest.mark.thorough
def test_on_two_worker_processes():
    distributed = pytest.importorskip("distributed")
    expected = separable(IMAGE, [bell(2, 6)] * 2, "renormalize")
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=2, dashboard_address=None) as cluster,
        distributed.Client(cluster) as client,
    ):
        assert len(set(client.run(os.getpid).values()) - {os.getpid()}) == 2
        lazy = clconv.gaussian_blur(da.from_array(IMAGE, (15, 16, 3)), 2)
        for worker in client.nthreads():
            assert_rounds_to(client.compute(lazy, workers=[worker]).result(), expected)
        assert_rounds_to(lazy.compute(), expected)
