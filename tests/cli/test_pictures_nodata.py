"""`clconv blur` on rasters with missing pixels."""

import math

import numpy as np
import pytest
import tifffile
from PIL import Image

from clconv.cli import main
from filter_references import assert_rounds_to, bell, separable

thorough = pytest.mark.thorough
TERRAIN = 100 + np.add.outer(np.arange(32), np.arange(48))
HOLES = np.zeros(TERRAIN.shape, bool)
HOLES[:16, 16:32] = HOLES[20, 5] = True
LEAST = float(np.finfo(np.float32).min)


@pytest.fixture
def blur(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        assert main(["blur", *line.split()]) == status
        return capsys.readouterr().err

    return run


def save(pixels, tag, **options):
    tifffile.imwrite("in.tif", pixels, extratags=[(42113, "s", 0, tag, True)], **options)


def holed(value, dtype):
    return np.where(HOLES, np.array(value, dtype), TERRAIN.astype(dtype))


def written():
    with tifffile.TiffFile("out.tif") as tiff:
        return tiff.asarray(), [page.aspage().tags.valueof(42113) for page in tiff.pages]


def assert_blurred(found, value):
    totals, weights = (separable(one, [bell(1, 3)] * 2, "constant") for one in (TERRAIN * ~HOLES, ~HOLES))
    np.testing.assert_array_equal(found[HOLES], np.array(value, found.dtype))
    assert_rounds_to(found[~HOLES], totals[~HOLES] / weights[~HOLES])


@pytest.mark.parametrize(
    ("dtype", "value", "tag"),
    [
        ("float32", -9999, "-9999"),
        ("float32", -9999, " -9999,0 "),
        ("float32", LEAST, "-3.4028234663852886e+38"),
        ("float32", LEAST, "-3.40282e+38"),
        pytest.param("float32", math.nan, "nan", marks=thorough),
        pytest.param("float32", math.nan, "1.#QNAN", marks=thorough),
        pytest.param("int16", 32767, "32767", marks=thorough),
        pytest.param("uint8", 0, "0", marks=thorough),
        pytest.param("uint64", 2**64 - 1, "18446744073709551615", marks=thorough),
    ],
)
def test_the_tag_is_heeded_and_kept(blur, dtype, value, tag):
    save(holed(value, dtype), tag)
    assert blur("in.tif -o out.tif --sigma 1") == ""
    found, (kept,) = written()
    assert_blurred(found, value)
    np.testing.assert_equal((int if found.dtype.kind in "iu" else float)(kept), value)


def test_the_flag_replaces_the_tag(blur):
    save(holed(-1, "float32"), "-9999")
    assert "replaces its own nodata value, -9999" in blur("in.tif -o out.tif --sigma 1 --nodata -1")
    assert_blurred(written()[0], -1)
    assert written()[1] == ["-1"]
    save(holed(-1, "float32"), "-1")
    blur("in.tif -o out.tif --sigma 1 --nodata none")
    assert_rounds_to(written()[0], separable(holed(-1, "float32"), [bell(1, 3)] * 2, "renormalize"))
    assert written()[1] == [None]
    np.save("in.npy", holed(-1, "float32"))
    blur("in.npy -o out.npy --sigma 1 --nodata -1")
    assert_blurred(np.load("out.npy"), -1)


@pytest.mark.parametrize("sigma", ["1", "1,1,1"])
def test_a_stack_that_is_tagged_once(blur, sigma):
    save(np.stack([holed(-9999, "float32")] * 5), "-9999")
    blur(f"in.tif -o out.tif --sigma {sigma}")
    for plane in written()[0]:
        assert_blurred(plane, -9999)
    assert written()[1] == ["-9999"] * 5


def test_the_tiles_that_a_sparse_file_leaves_out_are_nodata(blur):
    tiles = list(holed(LEAST, "float32").reshape(2, 16, 3, 16).swapaxes(1, 2).reshape(6, 16, 16))
    tiles[1] = None
    save(iter(tiles), repr(LEAST), shape=TERRAIN.shape, dtype="float32", tile=(16, 16), compression="zlib")
    blur("in.tif -o out.tif --sigma 1")
    assert_blurred(written()[0], LEAST)


def test_another_format_scales_the_valid_values_alone(blur):
    save(holed(-9999, "float32"), "-9999")
    notes = blur("in.tif -o out.png --sigma 0")
    assert all(
        words in notes for words in ("100 to 178 becomes", "nodata pixels become 0", "the nodata value")
    )
    with Image.open("out.png") as image:
        assert_rounds_to(np.asarray(image), np.where(HOLES, 0, (TERRAIN - 100) / 78 * 65535))


def test_a_palettes_nodata_becomes_transparent(blur):
    save(holed(7, "uint8"), "7", colormap=np.outer([1, 0, 1], np.arange(256) * 257).astype("u2"))
    assert "nodata pixels become transparent" in blur("in.tif -o out.tif --sigma 0")
    found, tags = written()
    np.testing.assert_array_equal(found[..., 3], 255 * ~HOLES)
    assert tags == [None]


def test_values_that_cannot_be_meant_are_named(blur):
    save(TERRAIN.astype(np.uint8), "-9999")
    assert "uint8 cannot hold the nodata value -9999" in blur("in.tif -o out.tif --sigma 0")
    assert written()[1] == ["-9999"]
    assert "--nodata is 'void'" in blur("in.tif -o out.tif --sigma 1 --nodata void", status=1)
    save(TERRAIN.astype(np.uint8), "void")
    assert "GDAL_NODATA tag is 'void'" in blur("in.tif -o out.tif --sigma 1", status=1)
