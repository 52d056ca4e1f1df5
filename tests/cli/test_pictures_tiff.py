"""TIFF's many forms, read and written with no blur between."""

import struct

import numpy as np
import pytest
import tifffile
from PIL import Image

from clconv.core.errors import FileError
from clconv.pictures import formats
from clconv.pictures.model import Reading
from clconv.pictures.tiff import writer


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def copy(tmp_path):
    def run(source="in.tif", target="out.tif"):
        picture = formats.read(tmp_path / source, Reading())
        formats.write(picture, tmp_path / target, formats.by_suffix(tmp_path / target))
        return picture

    return run


def noise(*shape, dtype=np.uint16):
    return np.random.default_rng(0).uniform(0, 127, shape).astype(dtype)


def described(path):
    fields = "shape dtype photometric planarconfig extrasamples compression predictor tile description"
    with tifffile.TiffFile(path) as tiff:
        pages = [[getattr(page, field) for field in fields.split()] for page in tiff.pages]
        series = [(each.kind, each.axes, each.asarray().tolist()) for each in tiff.series]
        return tiff.byteorder, tiff.is_bigtiff, tiff.pages.first.resolution, pages, series


@pytest.mark.parametrize(
    ("shape", "dtype", "options"),
    [
        ((5, 7, 3), "u2", {"photometric": "rgb", "byteorder": ">", "compression": "lzw", "predictor": True}),
        ((3, 5, 7), "u1", {"photometric": "rgb", "planarconfig": "separate", "compression": "packbits"}),
        ((5, 7), "f4", {"compression": "zlib", "predictor": True, "bigtiff": True}),
        ((5, 7), "f2", {"resolution": ((1000, 3), (7, 2)), "resolutionunit": "centimeter"}),
        ((20, 40), "i4", {"tile": (16, 32), "compression": "zstd"}),
        ((5, 7), "u1", {"photometric": "miniswhite", "description": "Größe".encode(), "metadata": None}),
        ((5, 7, 4), "u1", {"photometric": "rgb", "extrasamples": ["assocalpha"]}),
        ((5, 7, 5), "u2", {"photometric": "rgb", "extrasamples": ["unspecified", "unassalpha"]}),
        ((5, 7, 6), "i2", {"photometric": "minisblack", "planarconfig": "contig"}),
        ((5, 7, 4), "u2", {"photometric": "separated"}),
        ((5, 7, 3), "u1", {"photometric": "cielab"}),
        ((2, 6, 5, 7), "u2", {"metadata": {"axes": "TZYX"}}),
        ((6, 5, 7), "u2", {}),
        ((6, 50, 70), "u2", {}),
        ((6, 5, 1), "u2", {"metadata": None}),
    ],
)
def test_a_tiff_comes_out_as_it_went_in(copy, shape, dtype, options):
    tifffile.imwrite("in.tif", noise(*shape, dtype=dtype), **options)
    assert copy().notes == []
    assert described("out.tif") == described("in.tif")


@pytest.mark.parametrize("options", [{"truncate": True}, {"volumetric": True, "tile": (16, 16)}])
def test_planes_behind_one_page_get_a_page_each(copy, options):
    tifffile.imwrite("in.tif", noise(5, 6, 7), metadata={"axes": "ZYX"}, **options)
    assert [stack.axes for stack in copy().stacks] == ["Z"]
    *_, pages, series = described("out.tif")
    assert (len(pages), series) == (5, described("in.tif")[-1])


def test_pages_of_different_sizes_and_types(copy):
    with tifffile.TiffWriter("in.tif") as tiff:
        tiff.write(noise(5, 7), description="first", metadata=None)
        tiff.write(noise(9, 2, 3, dtype="u1"), photometric="rgb", description="second", metadata=None)
    assert copy().notes == []
    assert described("out.tif") == described("in.tif")
    assert "only the first of 2" in copy(target="out.png").notes[0]


@pytest.mark.parametrize(
    ("array", "options", "expected"),
    [
        (np.array([[True, False]]), {"photometric": "miniswhite"}, [[0, 255]]),
        (np.uint8([[1, 15]]), {"bitspersample": 4}, [[17, 255]]),
        (np.uint8([[[50, 0, 20, 51]]]), {"photometric": "rgb", "extrasamples": [1]}, [[[250, 0, 100, 51]]]),
        (
            np.uint8([[2, 0]]),
            {"colormap": np.outer([1, 0, 1], np.arange(256) * 257).astype("u2")},
            [[[2, 0, 2], [0, 0, 0]]],
        ),
    ],
)
def test_stored_values_become_what_they_show(copy, array, options, expected):
    tifffile.imwrite("in.tif", array, **options)
    copy(target="out.png")
    with Image.open("out.png") as image:
        assert np.asarray(image).tolist() == expected
    copy()
    assert tifffile.imread("out.tif").shape == np.shape(expected)


@pytest.mark.parametrize(
    ("mode", "compression"), [("RGB", "jpeg"), ("YCbCr", "jpeg"), ("YCbCr", None), ("1", "group4")]
)
def test_other_codings_are_decoded(copy, mode, compression):
    colour = (255, 255, 255) if mode == "1" else (200, 100, 30)
    Image.new("RGB", (16, 16), colour).convert(mode).save("in.tif", compression=compression)
    copy()
    with Image.open("out.tif") as image:
        assert image.convert("RGB").getpixel((3, 3)) == pytest.approx(colour, abs=3)


@pytest.mark.parametrize("options", [{}, {"byteorder": ">"}, {"truncate": True}, {"compression": "zlib"}])
def test_imagej_keeps_axes_voxels_and_channels(copy, options):
    data, table = noise(2, 5, 3, 6, 7), np.tile(np.arange(256, dtype="u1"), (3, 1))
    metadata = {
        "axes": "TZCYX",
        "spacing": 2.5,
        "unit": "um",
        "Labels": list(map(str, range(30))),
        "LUTs": [table] * 3,
    }
    tifffile.imwrite(
        "in.tif", data, imagej=True, resolution=(1 / 0.13, 1 / 0.13), metadata=metadata, **options
    )
    picture = copy()
    assert picture.notes == []
    assert [(axes, pages.shape) for axes, pages in picture.stacks] == [("TZC", (2, 5, 3))]
    with tifffile.TiffFile("in.tif") as before, tifffile.TiffFile("out.tif") as after:
        np.testing.assert_equal(after.imagej_metadata, before.imagej_metadata)
        np.testing.assert_array_equal(after.asarray(), data, strict=True)
        assert after.pages.first.resolution == before.pages.first.resolution
        assert after.pages.first.resolutionunit == before.pages.first.resolutionunit
        assert (after.series[0].dataoffset is not None) == ("compression" not in options)
    assert "ImageJ metadata" in copy(target="out.npy").notes[0]
    np.testing.assert_array_equal(np.load("out.npy"), data)


def test_imagej_lookup_tables_colour_measurements(copy):
    table = np.outer([0, 1, 0], np.arange(256) * 256).astype("u2")
    tifffile.imwrite(
        "in.tif", noise(5, 6, 7, dtype="u1"), imagej=True, colormap=table, metadata={"axes": "ZYX"}
    )
    copy()
    assert described("out.tif") == described("in.tif")
    with tifffile.TiffFile("out.tif") as tiff:
        np.testing.assert_array_equal(tiff.pages.first.colormap, table)


@pytest.mark.parametrize("imagej", [False, True])
def test_files_past_the_classic_size(copy, monkeypatch, imagej):
    monkeypatch.setattr(writer, "_CLASSIC_BYTES", 100)
    tifffile.imwrite("in.tif", noise(5, 6, 7), imagej=imagej, metadata={"axes": "ZYX"})
    copy()
    with tifffile.TiffFile("out.tif") as tiff:
        assert (tiff.is_bigtiff, len(tiff.pages)) == ((False, 1) if imagej else (True, 5))
        np.testing.assert_array_equal(tiff.asarray(), noise(5, 6, 7))


def test_ome_keeps_every_series_and_its_xml(copy):
    with tifffile.TiffWriter("in.tif", ome=True) as tiff:
        metadata = {
            "axes": "CZYX",
            "PhysicalSizeZ": 0.5,
            "PhysicalSizeZUnit": "µm",
            "Channel": {"Name": ["a", "b"]},
        }
        tiff.write(noise(2, 5, 6, 7), metadata=metadata)
        tiff.write(noise(2, 4, 4, 3, dtype="u1"), photometric="rgb", metadata={"axes": "TYXS"})
    picture = copy()
    assert picture.notes == []
    assert [(axes, pages.shape) for axes, pages in picture.stacks] == [("CZ", (2, 5)), ("T", (2,))]
    assert described("out.tif") == described("in.tif")


def test_ome_points_at_the_new_file(copy):
    xml = (
        '<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06"><Image ID="Image:0">'
        '<Pixels DimensionOrder="XYZCT" Type="uint16" SizeX="7" SizeY="6" SizeZ="5" SizeC="1" SizeT="1">'
        '<TiffData><UUID FileName="in.tif">urn:uuid:1</UUID></TiffData></Pixels></Image></OME>'
    )
    tifffile.imwrite("in.tif", noise(5, 6, 7), description=xml, metadata=None)
    copy(target="R&D.tif")
    with tifffile.TiffFile("R&D.tif") as tiff:
        assert tiff.ome_metadata == xml.replace("in.tif", "R&amp;D.tif")
        assert tiff.series[0].axes == "ZYX"


def test_sharp_previews_and_unknown_tags_go_aloud(copy):
    with tifffile.TiffWriter("in.tif") as tiff:
        tiff.write(noise(8, 8), extratags=[(65000, "I", 1, 7)], metadata=None)
        tiff.write(noise(4, 4), subfiletype=1, metadata=None)
    notes = "\n".join(copy().notes)
    assert "previews" in notes
    assert "65000" in notes
    assert len(described("out.tif")[3]) == 1


@pytest.mark.parametrize("options", [{"ome": True}, {"metadata": None}])
def test_a_stack_that_has_lost_planes_and_has_no_description_is_an_error(copy, tmp_path, options):
    tifffile.imwrite("in.tif", noise(6, 30, 30), **options)
    (tmp_path / "in.tif").write_bytes((tmp_path / "in.tif").read_bytes()[:6000])
    with pytest.raises(FileError, match="cannot read this TIFF"):
        copy()


@pytest.mark.parametrize("big", [False, True])
def test_exif_keeps_its_types_and_text_through_tiff(copy, monkeypatch, big):
    monkeypatch.setattr(writer, "_CLASSIC_BYTES", 0 if big else 2**31)
    page = struct.pack(">HHHI4sHHIII", 2, 315, 2, 4, "Åa\0".encode(), 34665, 4, 1, 38, 0)
    camera = struct.pack(">HHHIIHHI4sIii", 2, 37377, 10, 1, 68, 37500, 7, 4, b"note", 0, 8, 3)
    Image.new("L", (8, 8)).save("in.jpg", exif=b"Exif\0\0MM\0*\0\0\0\x08" + page + camera)
    assert copy("in.jpg", "a.tif").notes == ["the camera's maker note is not kept"]
    assert copy("a.tif", "b.tif").notes + copy("b.tif", "out.jpg").notes == []
    with tifffile.TiffFile("b.tif") as tiff:
        assert tiff.is_bigtiff == big
        assert tiff.pages.first.tags["ExifTag"].value == {"ShutterSpeedValue": (8, 3)}
    with Image.open("out.jpg") as image:
        assert image.getexif().get_ifd(34665)[37377] == pytest.approx(8 / 3)
        assert "Åa".encode() in image.info["exif"]
        assert struct.pack("<HHI", 37377, 10, 1) in image.info["exif"]  # still a signed ratio
