"""OME and ImageJ recordings that were stopped early, from the file to the blurred file."""

import struct
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import tifffile
from scipy import ndimage

from clconv.cli import main
from clconv.core.errors import FileError
from clconv.pictures import formats
from clconv.pictures.model import Reading

#: Four time points of three slices of two channels.
PLANES = np.random.default_rng(0).integers(1, 60000, (24, 6, 7), np.uint16)
IMAGEJ = "ImageJ=1.54f\nimages=24\nchannels=2\nslices=3\nframes=4\nhyperstack=true\nspacing=0.5\n"


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def places(count):
    return [np.unravel_index(index, (4, 3, 2)) for index in range(count)]


def image(data, order="XYCZT"):
    planes = "".join(f'<Plane TheT="{t}" TheZ="{z}" TheC="{c}"/>' for t, z, c in places(24))
    return (
        f'<Image ID="Image:0" Name="Größe"><Pixels DimensionOrder="{order}" Type="uint16" SizeX="7" SizeY="6" '
        f'SizeZ="3" SizeC="2" SizeT="4"><Channel Name="a"/><Channel Name="b"/>{data}{planes}</Pixels></Image>'
    )


def ome(*images):
    namespace = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
    return f'<?xml version="1.0"?><!-- kept --><OME xmlns="{namespace}" UUID="urn:1">{"".join(images)}</OME>'


EACH_PLANE = "".join(
    f'<TiffData IFD="{i}" FirstT="{t}" FirstZ="{z}" FirstC="{c}"><UUID FileName="in.tif">urn:1</UUID></TiffData>'
    for i, (t, z, c) in enumerate(places(24))
)
DESCRIPTIONS = {
    "imagej": IMAGEJ,
    "ome": ome(image('<TiffData IFD="0" PlaneCount="24"/>')),
    "ome of all pages": ome(image("<TiffData/>")),
    "ome of each plane": ome(image(EACH_PLANE, "XYTZC")),
}


def record(description, planes, **options):
    with tifffile.TiffWriter("in.tif", ome=False, shaped=False) as tiff:
        for index, plane in enumerate(planes):
            tiff.write(plane, description=None if index else description.encode(), metadata=None, **options)


def cut(length):
    Path("in.tif").write_bytes(Path("in.tif").read_bytes()[:length])


def copy(source="in.tif", target="out.tif"):
    picture = formats.read(Path(source), Reading())
    formats.write(picture, Path(target), formats.by_suffix(Path(target)))
    return "\n".join(picture.notes)


def pages(path="out.tif"):
    with tifffile.TiffFile(path) as tiff:
        return np.stack([page.asarray() for page in tiff.pages])


@pytest.mark.parametrize("count", [1, 4, 12, 15])
@pytest.mark.parametrize("kind", DESCRIPTIONS)
def test_each_volume_is_blurred_as_far_as_it_goes(kind, count, capsys):
    record(DESCRIPTIONS[kind], PLANES[:count])
    assert main(["blur", "in.tif", "-o", "out.tif", "--sigma", "1,1,1", "--mode", "reflect"]) == 0
    assert f"note: the recording was stopped early: it holds {count} of 24 planes" in capsys.readouterr().err
    expected = PLANES[:count].astype(np.float64)
    for first in range(0, count, 6):
        for volume in (expected[first + channel : first + 6 : 2] for channel in (0, 1)):
            volume[...] = ndimage.gaussian_filter(volume, 1, truncate=3)
    np.testing.assert_allclose(pages(), expected, rtol=0, atol=0.53)


@pytest.mark.parametrize(("count", "axes", "shape"), [(12, "TZC", (2, 3, 2)), (4, "ZC", (2, 2)), (1, "", ())])
@pytest.mark.parametrize("kind", ["imagej", "ome", "ome of all pages"])
def test_the_output_describes_what_it_holds(kind, count, axes, shape, caplog):
    record(DESCRIPTIONS[kind], PLANES[:count])
    copy()
    caplog.clear()
    with tifffile.TiffFile("out.tif") as tiff:
        assert (tiff.series[0].kind, tiff.series[0].axes) == (kind.split()[0], f"{axes}YX")
        np.testing.assert_array_equal(tiff.asarray(), PLANES[:count].reshape(*shape, 6, 7), strict=True)
    assert not caplog.records
    assert copy("out.tif", "again.tif") == ""
    copy(target="out.npy")
    assert np.load("out.npy").squeeze().shape == (*shape, 6, 7)


def test_ome_lists_each_plane_of_an_incomplete_time_point_and_keeps_the_rest():
    record(ome(image(EACH_PLANE), image('<TiffData IFD="24" PlaneCount="24"/>')), PLANES[:9])
    copy()
    xml = tifffile.tiffcomment("out.tif")
    first, second = ElementTree.fromstring(xml).iterfind("{*}Image/{*}Pixels")
    assert [first.get(f"Size{axis}") for axis in "TZC"] == ["2", "3", "2"]
    for name, prefix in ("TiffData", "First"), ("Plane", "The"):
        found = [tuple(int(one.get(prefix + axis)) for axis in "TZC") for one in first.iterfind("{*}" + name)]
        assert found == places(9)
    assert [child.tag.split("}")[1] for child in second] == ["Channel", "Channel", "MetadataOnly"]
    assert ("Größe" in xml, "<!-- kept -->" in xml, xml.count('"out.tif"')) == (True, True, 9)


def test_imagej_becomes_a_plain_stack_where_its_axes_cannot_end():
    record(IMAGEJ, PLANES[:9])
    assert "plain stack" in copy()
    assert tifffile.tiffcomment("out.tif").split() == ["ImageJ=1.54f", "images=9", "spacing=0.5"]
    np.testing.assert_array_equal(tifffile.imread("out.tif"), PLANES[:9])


@pytest.mark.parametrize("options", [{}, {"byteorder": ">"}, {"truncate": True}])
def test_imagejs_block_of_planes_with_the_last_cut_off(options):
    table = np.tile(np.arange(256, dtype="u1"), (3, 1))
    metadata = {"axes": "TZCYX", "Labels": list(map(str, range(24))), "LUTs": [table] * 2}
    tifffile.imwrite("in.tif", PLANES.reshape(4, 3, 2, 6, 7), imagej=True, metadata=metadata, **options)
    with tifffile.TiffFile("in.tif") as tiff:
        start = tiff.pages.first.dataoffsets[0]
    if not options.get("truncate"):
        cut(start + PLANES.nbytes + 20)
        assert "only after its last plane" in copy()
        np.testing.assert_array_equal(pages(), PLANES)
    cut(start + PLANES[:13].nbytes - 1)
    assert "12 of 24 planes" in copy()
    with tifffile.TiffFile("out.tif") as tiff:
        np.testing.assert_array_equal(tiff.asarray(), PLANES[:12].reshape(2, 3, 2, 6, 7))
        assert tiff.imagej_metadata["Labels"] == metadata["Labels"][:12]
        np.testing.assert_array_equal(tiff.imagej_metadata["LUTs"], metadata["LUTs"])
    cut(start + 9)
    with pytest.raises(FileError, match="cut short before the end of its first plane"):
        copy()


def record_tags_last(description, planes):
    """As libtiff writes: a plane, then its tags, then their longer values. Gives where each page ends."""
    data, link, ends = bytearray(b"II*\0\0\0\0\0"), 4, []
    for index, plane in enumerate(planes):
        start, text = len(data), b"none\0\0" if index else description.encode() + b"\0"
        data += plane.tobytes()
        struct.pack_into("<I", data, link, len(data))
        link = len(data) + 2 + 8 * 12
        entries = [
            (256, 3, 1, 7),
            (257, 3, 1, 6),
            (258, 3, 3, link + 4),
            (262, 3, 1, 2),
            (270, 2, len(text), link + 10),
        ]
        entries += [(273, 4, 1, start), (277, 3, 1, 3), (279, 4, 1, plane.nbytes)]
        data += struct.pack("<H" + "HHII" * 8 + "I3H", 8, *np.ravel(entries), 0, 16, 16, 16)
        ends.append(len(data))
        data += text
    Path("in.tif").write_bytes(data)
    return ends


@pytest.mark.parametrize("step", [37, pytest.param(1, marks=pytest.mark.thorough)])
@pytest.mark.parametrize("layout", ["plain", "compressed strips", "tags last"])
@pytest.mark.parametrize("kind", ["imagej", "ome"])
def test_wherever_the_file_ends_its_whole_planes_are_kept(kind, layout, step):
    planes = PLANES[:4]
    if layout == "tags last":
        planes = np.stack([planes] * 3, axis=-1)
        ends = record_tags_last(DESCRIPTIONS[kind], planes)
    else:
        record(
            DESCRIPTIONS[kind],
            planes,
            **({} if layout == "plain" else {"compression": "zlib", "rowsperstrip": 2}),
        )
        with tifffile.TiffFile("in.tif") as tiff:
            ends = [page.dataoffsets[-1] + page.databytecounts[-1] for page in tiff.pages]
    for length in range(ends[-1], ends[1] - 60, -step):
        cut(length)
        found = [page.pixels.squeeze() for page in formats.read(Path("in.tif"), Reading()).pages]
        np.testing.assert_array_equal(found, planes[: sum(end <= length for end in ends)], f"{length} bytes")


def test_channels_that_share_a_page_are_not_taken_for_lost_planes():
    description = ome(image("<TiffData/>"))
    record(description, np.moveaxis(PLANES.reshape(12, 2, 6, 7), 1, -1), planarconfig="contig")
    assert "stopped early" not in copy()
    assert tifffile.tiffcomment("out.tif") == description


def test_an_absurd_promise_is_refused():
    record(IMAGEJ.replace("frames=4", "frames=99999999999"), PLANES[:2])
    with pytest.raises(FileError, match="promises 599,999,999,994 planes"):
        copy()
