"""Arrays that go through in tiles: too large for a buffer or for one launch, or on disk."""

import numpy as np
import pytest
import scipy.ndimage

import clconv
from clconv import ndimage
from clconv.filtering import apply
from clconv.runtime.device import restricted
from filter_references import MODES, assert_rounds_to, bell, random_array, separable

IMAGE = random_array((90, 130, 3), "float32")
EXPECTED = separable(IMAGE, [bell(2, 6)] * 2, "renormalize")
BUFFER_BYTES = 2**15


@pytest.fixture(scope="module")
def small(device):
    return restricted(device, max_buffer=BUFFER_BYTES)


@pytest.fixture
def tiles(monkeypatch):
    """The shape of each piece that reaches the device."""
    shapes, at_once = [], apply._at_once

    def recording(what, array, *arguments, **options):
        shapes.append(array.shape)
        return at_once(what, array, *arguments, **options)

    monkeypatch.setattr(apply, "_at_once", recording)
    return shapes


@pytest.mark.parametrize("mode", MODES)
def test_past_the_largest_buffer(mode, small, tiles):
    result = clconv.gaussian_blur(IMAGE, 2, mode=mode, cval=4, device=small)
    assert_rounds_to(result, separable(IMAGE, [bell(2, 6)] * 2, mode, 4))
    assert len(tiles) > 4
    assert max(map(np.prod, tiles)) * 4 <= BUFFER_BYTES


def test_a_slow_gpu_gets_short_launches(gpu, tiles):
    slow = restricted(gpu, kind="gpu", compute_units=1, clock_hz=1e5)
    assert_rounds_to(clconv.gaussian_blur(IMAGE, 2, device=slow, algorithm="two_pass"), EXPECTED)
    assert len(tiles) > 1


@pytest.mark.parametrize(
    ("name", "arguments", "options"),
    [
        ("correlate", [random_array((4, 3, 2), "float64")], {"origin": (-2, 1, 0), "mode": "wrap"}),
        ("uniform_filter", [(6, 5, 1)], {"origin": (2, -2, 0), "mode": ["mirror", "wrap", "nearest"]}),
        ("gaussian_laplace", [0.8], {"mode": ["wrap", "nearest"], "axes": (0, 1)}),
    ],
)
def test_ndimage(name, arguments, options, small):
    expected = getattr(scipy.ndimage, name)(IMAGE.astype(np.float64), *arguments, **options)
    assert_rounds_to(getattr(ndimage, name)(IMAGE, *arguments, **options, device=small), expected)


def test_in_place(small):
    image = IMAGE.copy()
    assert clconv.gaussian_blur(image, 2, out=image, device=small) is image
    assert_rounds_to(image, EXPECTED)


def test_a_memory_map_into_another_map_of_its_file(small, tmp_path, tiles):
    np.save(tmp_path / "image.npy", IMAGE)
    origin, target = (np.load(tmp_path / "image.npy", mmap_mode=mode) for mode in ("r", "r+"))
    clconv.gaussian_blur(origin, 2, out=target, device=small)
    target.flush()
    assert_rounds_to(np.load(tmp_path / "image.npy"), EXPECTED)
    assert len(tiles) > 4


def test_zarr_is_read_and_written_by_slices(small, tmp_path, monkeypatch):
    zarr = pytest.importorskip("zarr")
    origin = zarr.create_array(tmp_path / "in", data=IMAGE, chunks=(32, 48, 3))
    target = zarr.create_array(tmp_path / "out", shape=IMAGE.shape, dtype="float32", chunks=(40, 40, 3))
    monkeypatch.setattr(zarr.Array, "__array__", lambda *_, **__: pytest.fail("read whole"))
    assert clconv.gaussian_blur(origin, 2, out=target, device=small) is target
    assert_rounds_to(target[:], EXPECTED)
    assert_rounds_to(clconv.gaussian_blur(origin, 2), EXPECTED)
    clconv.gaussian_blur(origin, 2, out=zarr.open_array(tmp_path / "out" / ".." / "in"), device=small)
    assert_rounds_to(origin[:], EXPECTED)
    with pytest.raises(clconv.Error, match="read-only"):
        clconv.gaussian_blur(origin, 2, out=zarr.open_array(tmp_path / "out", mode="r"))
