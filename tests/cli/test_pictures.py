"""Reading and writing, with no blur between, against other readers."""

import io
import os
import stat
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms, ImageFile, ImageOps, ImageSequence, JpegImagePlugin, PngImagePlugin

from clconv.core.errors import FileError
from clconv.pictures import atomic, formats
from clconv.pictures.model import Reading

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
SUFFIXES = ["png", "jpg", "tif", "webp", "gif", "bmp", "npy"]


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)


@pytest.fixture
def copy(tmp_path):
    def run(source, target, **reading):
        picture = formats.read(tmp_path / source, Reading(**reading))
        formats.write(picture, tmp_path / target, formats.by_suffix(tmp_path / target))
        return "\n".join(picture.notes)

    return run


def noise(*shape, dtype=np.uint8, seed=0):
    return np.random.default_rng(seed).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def frames(path):
    """Each frame as RGBA with clear pixels blackened, and its duration."""
    found = []
    with Image.open(path) as image:
        for frame in ImageSequence.Iterator(image):
            pixels = np.asarray(frame.convert("RGBA"))
            found.append((pixels * (pixels[..., 3:] > 0), frame.info.get("duration")))
    return found


def opened(path):
    with open(path, "rb") as file:  # noqa: PTH123
        return Image.open(io.BytesIO(file.read()))


def png(width, height, bits, colour_type, *chunks):
    header = b"IHDR", struct.pack(">IIBBBBB", width, height, bits, colour_type, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        for kind, data in [header, *chunks, (b"IEND", b"")]
    )


@pytest.mark.parametrize("suffix", ["png", "tif", "webp", "bmp"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_lossless_formats_keep_every_value(copy, suffix, channels):
    Image.fromarray(noise(7, 5, channels).squeeze()).save("in.png")
    assert copy("in.png", f"out.{suffix}") == ""
    assert copy(f"out.{suffix}", f"again.{suffix}") == ""
    np.testing.assert_array_equal(frames(f"again.{suffix}")[0][0], frames("in.png")[0][0])


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_sixteen_bits_survive_png_tiff_and_npy(copy, tmp_path, channels):
    pixels = noise(7, 5, channels, dtype=np.uint16).squeeze()
    np.save("in.npy", pixels)
    assert copy("in.npy", "a.png") + copy("a.png", "b.tif") + copy("b.tif", "c.npy") == ""
    np.testing.assert_array_equal(
        imagecodecs.png_decode((tmp_path / "a.png").read_bytes()), pixels, strict=True
    )
    np.testing.assert_array_equal(tifffile.imread("b.tif"), pixels, strict=True)
    np.testing.assert_array_equal(np.load("c.npy"), pixels, strict=True)


@pytest.mark.parametrize(
    ("bits", "colour_type", "row", "key", "expected"),
    [
        (2, 0, b"\x1b", b"\0\2", [[0, 255], [85, 255], [170, 0], [255, 255]]),
        (16, 0, b"\1\2\1\3", b"\1\3", [[258, 65535], [259, 0]]),
        (8, 2, b"\1\2\3\1\2\4", b"\0\1\0\2\0\3", [[1, 2, 3, 0], [1, 2, 4, 255]]),
    ],
)
def test_a_colour_key_becomes_alpha(copy, tmp_path, bits, colour_type, row, key, expected):
    chunks = (b"tRNS", key), (b"IDAT", zlib.compress(b"\0" + row))
    (tmp_path / "in.png").write_bytes(png(len(expected), 1, bits, colour_type, *chunks))
    copy("in.png", "out.npy")
    assert np.load("out.npy").tolist() == [expected]


def test_png_keeps_gamma_chromaticity_and_text(copy):
    info = PngImagePlugin.PngInfo()
    info.add(b"gAMA", struct.pack(">I", 50000))
    info.add(b"cHRM", struct.pack(">8I", *range(10000, 90000, 10000)))
    info.add_text("Title", "Dawn", zip=True)
    info.add_itxt("Author", "Åsa 写真")
    Image.fromarray(noise(4, 4, 3)).save("in.png", pnginfo=info, dpi=(300, 150))
    assert copy("in.png", "out.png") == ""
    assert opened("out.png").info == opened("in.png").info
    assert "not kept in JPEG: the gamma and colour chunks, the text" in copy("in.png", "out.jpg")


@pytest.mark.parametrize("source", ["png", "jpg", "tif", "webp"])
@pytest.mark.parametrize("target", ["png", "jpg", "tif", "webp"])
def test_profile_and_exif_cross_formats(copy, source, target):
    exif = Image.Exif()
    exif.update({271: "Maker", 0x8769: {0x9003: "2020:01:02 03:04:05"}, 0x8825: {1: "N"}})
    Image.fromarray(noise(8, 8, 3)).save(f"in.{source}", icc_profile=PROFILE, exif=exif.tobytes())
    assert copy(f"in.{source}", f"out.{target}") == ""
    out = opened(f"out.{target}")
    assert out.info["icc_profile"] == PROFILE
    tags = out.getexif()
    assert (tags[271], tags.get_ifd(0x8769), tags.get_ifd(0x8825)) == ("Maker", exif[0x8769], exif[0x8825])


def test_bmp_keeps_a_profile_and_resolution(copy):
    Image.fromarray(noise(3, 5, 3)).save("in.png", icc_profile=PROFILE, dpi=(300, 100))
    assert copy("in.png", "out.bmp") + copy("out.bmp", "out.jpg") == ""
    assert opened("out.bmp").info["dpi"] == pytest.approx((300, 100), abs=0.1)
    assert (opened("out.jpg").info["icc_profile"], opened("out.jpg").info["dpi"]) == (PROFILE, (300, 100))


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_and_reset(copy, suffix, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(noise(6, 10, 3)).save(f"in.{suffix}", exif=exif.tobytes())
    upright = np.asarray(ImageOps.exif_transpose(opened(f"in.{suffix}")))
    copy(f"in.{suffix}", "out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), upright)
    copy(f"in.{suffix}", f"out.{suffix}")
    out = opened(f"out.{suffix}")
    assert out.getexif().get(274, 1) == 1
    assert out.size == ((6, 10) if orientation >= 5 else (10, 6))


def test_turning_swaps_resolution_and_resets_xmp(copy):
    exif = Image.Exif()
    exif.update({274: 6, 0x8769: {40962: 10, 40963: 6}})
    xmp = b'<d tiff:Orientation="6"><xmp:Thumbnails>sharp</xmp:Thumbnails></d>'
    Image.fromarray(noise(6, 10, 3)).save("in.jpg", exif=exif, xmp=xmp, dpi=(300, 100))
    copy("in.jpg", "out.jpg")
    out = opened("out.jpg")
    assert (out.info["dpi"], out.info["xmp"]) == ((100, 300), b'<d tiff:Orientation="1"></d>')
    assert out.getexif().get_ifd(0x8769) == {40962: 6, 40963: 10}


def test_the_exif_thumbnail_is_erased_and_nothing_moves(copy):
    first = struct.pack("<HHHIII", 1, 274, 3, 1, 1, 26)
    second = struct.pack("<HHHIIHHIII", 2, 513, 4, 1, 56, 514, 4, 1, 5, 0)
    exif = b"Exif\0\0II*\0\x08\0\0\0" + first + second + b"SHARPmaker note"
    Image.new("L", (8, 8)).save("in.jpg", exif=exif)
    copy("in.jpg", "out.jpg")
    out = opened("out.jpg")
    assert out.info["exif"][6 + 56 :] == b"\0\0\0\0\0maker note"
    assert out.getexif().get_ifd(-1) == {}


def test_damaged_exif_costs_only_itself(copy):
    Image.new("L", (8, 8), 77).save("in.jpg", exif=b"Exif\0\0nonsense")
    assert "EXIF data is damaged" in copy("in.jpg", "out.png")
    assert opened("out.png").getextrema() == (77, 77)


@pytest.mark.parametrize(
    ("quality", "subsampling", "progressive"), [(40, 2, False), (98, 0, True), (80, 1, False)]
)
def test_jpeg_keeps_its_encoding(copy, quality, subsampling, progressive):
    options = {"quality": quality, "subsampling": subsampling, "progressive": progressive, "comment": "Dawn"}
    Image.fromarray(noise(32, 32, 3)).save("in.jpg", **options)
    assert copy("in.jpg", "out.jpg") == ""
    before, after = opened("in.jpg"), opened("out.jpg")
    assert (after.quantization, after.info) == (before.quantization, before.info)
    assert JpegImagePlugin.get_sampling(after) == subsampling


def test_a_grainy_progressive_jpeg_outgrows_pillows_buffer(copy, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(ImageFile, "MAXBLOCK", 1 << 20)
        Image.fromarray(noise(400, 400, 3)).save("in.jpg", quality=100, subsampling=0, progressive=True)
    assert copy("in.jpg", "out.jpg") == ""
    np.testing.assert_allclose(np.asarray(opened("out.jpg"), int), opened("in.jpg"), atol=6)


def test_jpeg_keeps_stereo_views_and_drops_previews(copy):
    views = [Image.new("RGB", (16, 16), (level,) * 3) for level in (10, 200)]
    views[0].save("in.jpg", "MPO", save_all=True, append_images=[views[1], Image.new("RGB", (8, 8))])
    assert "previews" in copy("in.jpg", "out.jpg")
    assert [pixels[0, 0, 0] for pixels, _ in frames("out.jpg")] == [10, 200]


def test_cmyk_is_kept_or_converted_aloud(copy):
    Image.new("CMYK", (8, 8), (255, 0, 0, 51)).save("in.jpg", quality=100)
    assert copy("in.jpg", "out.jpg") + copy("in.jpg", "out.tif") == ""
    assert opened("out.jpg").getpixel((0, 0)) == opened("out.tif").getpixel((0, 0)) == (255, 0, 0, 51)
    assert "cannot hold CMYK" in copy("in.jpg", "out.png")
    assert opened("out.png").getpixel((0, 0)) == (0, 204, 204)


@pytest.mark.parametrize("lossless", [False, True])
def test_webp_stays_lossless_or_lossy(copy, tmp_path, lossless):
    Image.fromarray(noise(16, 16, 4)).save("in.webp", lossless=lossless)
    copy("in.webp", "out.webp")
    assert (b"VP8L" in (tmp_path / "out.webp").read_bytes()) == lossless
    np.testing.assert_array_equal(frames("out.webp")[0][0][..., 3], frames("in.webp")[0][0][..., 3])


@pytest.mark.parametrize("source", ["gif", "png", "webp"])
@pytest.mark.parametrize("target", ["gif", "png", "webp"])
def test_animations_keep_frames_timing_and_transparency(copy, source, target):
    pixels = np.zeros((3, 6, 9, 4), np.uint8)
    for index in range(3):
        pixels[index, 1:4, 3 * index : 3 * index + 2] = 200, 50 * index, 10, 255
    first, *rest = map(Image.fromarray, pixels)
    options = {"gif": {"disposal": 2, "loop": 2}, "png": {"loop": 3}, "webp": {"lossless": True, "loop": 3}}
    first.save(f"in.{source}", save_all=True, append_images=rest, duration=[30, 1500, 70], **options[source])
    assert copy(f"in.{source}", f"out.{target}") == ""
    found = frames(f"out.{target}")
    np.testing.assert_array_equal([frame for frame, _ in found], pixels)
    assert [duration for _, duration in found] == [30, 1500, 70]
    assert opened(f"out.{target}").info["loop"] == options[target]["loop"]


@pytest.mark.parametrize("target", ["gif", "png", "webp"])
def test_equal_frames_are_not_merged(copy, target):
    np.save("in.npy", np.full((4, 5, 6, 3), 9, np.uint8))
    assert "become frames" in copy("in.npy", f"out.{target}")
    assert [duration for _, duration in frames(f"out.{target}")] == [100] * 4


def test_a_gif_that_plays_once_still_does(copy):
    Image.new("L", (4, 4)).save(
        "in.gif", save_all=True, append_images=[Image.new("L", (4, 4), 9)], comment="hi"
    )
    copy("in.gif", "out.gif")
    assert "loop" not in opened("out.gif").info
    assert opened("out.gif").info["comment"] == b"hi"


def test_apng_frames_are_blended_and_disposed_of_in_sixteen_bits(copy, tmp_path):
    def control(number, width, left, dispose, blend):
        return b"fcTL", struct.pack(">5I2H2B", number, width, 1, left, 0, 1, 30, dispose, blend)

    def row(*values):
        return zlib.compress(b"\0" + struct.pack(f">{len(values)}H", *values))

    chunks = [(b"acTL", struct.pack(">II", 3, 0)), (b"IDAT", row(7, 65535, 8, 65535))]
    chunks += [control(0, 2, 0, 0, 0), (b"fdAT", b"\0\0\0\1" + row(1000, 65535, 2000, 65535))]
    chunks += [control(2, 1, 1, 2, 1), (b"fdAT", b"\0\0\0\3" + row(7000, 13107))]
    chunks += [control(4, 1, 0, 0, 0), (b"fdAT", b"\0\0\0\5" + row(5, 6))]
    (tmp_path / "in.png").write_bytes(png(2, 1, 16, 4, *chunks))
    assert copy("in.png", "out.png") == ""
    assert opened("out.png").info["default_image"]
    copy("out.png", "out.npy")
    expected = [
        [7, 65535, 8, 65535],
        [1000, 65535, 2000, 65535],
        [1000, 65535, 3000, 65535],
        [5, 6, 2000, 65535],
    ]
    assert np.load("out.npy").reshape(4, 4).tolist() == expected


@pytest.mark.parametrize(
    ("array", "target", "said", "expected"),
    [
        (np.uint16([[0, 257, 65535]]), "bmp", "8 bits a channel, not 16", [0, 1, 255]),
        (np.float32([[0, 0.25, np.nan]]), "png", "float32: 0 to 1 becomes 0 to 65535", [0, 16384, 0]),
        (np.int16([[-100, 0, 155]]), "bmp", "int16: -100 to 155 becomes 0 to 255", [0, 100, 255]),
        (np.uint8([[[0, 0]]]), "jpg", "laid on white", [255]),
        (np.uint8([[[1, 2, 3, 4, 5]]]), "png", "only 1 of its 5 channels", [1]),
        (np.uint8([[[[7]]], [[[9]]]]), "bmp", "only the first of 2", [7]),
    ],
)
def test_each_loss_is_said(copy, array, target, said, expected):
    np.save("in.npy", array)
    assert said in copy("in.npy", f"out.{target}")
    assert np.asarray(opened(f"out.{target}")).ravel().tolist() == expected


def test_gif_says_what_it_loses(copy):
    Image.fromarray(noise(40, 40, 4)).save("in.png", icc_profile=PROFILE)
    notes = copy("in.png", "out.gif")
    assert all(loss in notes for loss in ("ICC profile", "256 colours", "partial transparency"))


def test_a_side_too_long_for_the_format_is_refused(copy):
    np.save("in.npy", np.zeros((1, 20000), np.uint8))
    with pytest.raises(FileError, match="16383 pixels a side"):
        copy("in.npy", "out.webp")


@pytest.mark.parametrize("dtype", [">u2", "<f2", "i8", "f8"])
@pytest.mark.parametrize("shape", [(3, 5), (3, 5, 1), (3, 5, 7), (1, 3, 5, 2)])
def test_npy_keeps_shape_and_type(copy, dtype, shape):
    array = np.asfortranarray(noise(*shape).astype(dtype))
    np.save("in.npy", array)
    copy("in.npy", "out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), array, strict=True)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.array([[{}]]), "type object"),
        (np.zeros((2, 2), complex), "type complex"),
        (np.zeros(5), r"shape is \(5,\)"),
        (np.zeros((0, 3)), "no pixels"),
    ],
)
def test_an_array_that_is_no_picture_is_refused(copy, array, cause):
    np.save("in.npy", array)
    with pytest.raises(FileError, match=cause):
        copy("in.npy", "out.npy")


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("kept", [0.02, 0.4, 0.8])
def test_a_file_cut_short_is_an_error(copy, tmp_path, suffix, kept):
    np.save("in.npy", noise(3, 30, 30, 3))
    copy("in.npy", f"whole.{suffix}")
    data = (tmp_path / f"whole.{suffix}").read_bytes()
    (tmp_path / "cut").write_bytes(data[: int(kept * len(data))])
    with pytest.raises(FileError):
        copy("cut", "out.tif")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_the_limit_counts_every_frame(copy, suffix):
    count = 1 if suffix in ("jpg", "bmp") else 3
    np.save("in.npy", noise(count, 10, 20, 3))
    copy("in.npy", f"a.{suffix}")
    copy(f"a.{suffix}", "out.npy", max_pixels=200 * count)
    for limit in 200 * count - 1, 5:
        with pytest.raises(FileError, match="--max-pixels"):
            copy(f"a.{suffix}", "out.npy", max_pixels=limit)


def test_the_limit_holds_before_decoding(copy, tmp_path):
    (tmp_path / "in.png").write_bytes(png(60000, 60000, 8, 2, (b"IDAT", b"never read")))
    with pytest.raises(FileError, match="3,600,000,000 pixels"):
        copy("in.png", "out.png")


def test_real_files_are_copied_as_pillow_sees_them(copy, real_data):
    paths = [path for path in sorted((real_data / "images").rglob("*.*")) if path.suffix != ".gif"]
    assert len(paths) > 50
    for path in paths:
        target = "out.tif" if path.suffix in (".jpg", ".tif", ".tiff") else "out.png"
        copy(path, target)
        before, after = ImageOps.exif_transpose(opened(path)), opened(target)
        assert after.info.get("icc_profile") == before.info.get("icc_profile"), path
        if before.mode.startswith("I;16"):
            pixels = imagecodecs.imread(target)
            np.testing.assert_array_equal(np.atleast_3d(pixels)[..., 0], np.asarray(before), str(path))
        else:
            # Pillow's colour keys are right only at 8 bits.
            mode = "RGBA" if before.mode == "P" or "transparency" not in before.info else "RGB"
            np.testing.assert_array_equal(after.convert(mode), before.convert(mode), str(path))


def test_an_interrupted_write_leaves_the_old_file_alone(tmp_path):
    def interrupted():
        with atomic.replacing(tmp_path / "out") as file:
            file.write(b"half")
            raise KeyboardInterrupt

    (tmp_path / "out").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("out", b"old")]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and links")
def test_permissions_and_links_survive_the_rename(tmp_path):
    (tmp_path / "ordinary").touch()
    (tmp_path / "private").touch(0o640)
    (tmp_path / "link").symlink_to("private")
    for name in "new", "link":
        with atomic.replacing(tmp_path / name) as file:
            file.write(b"data")
    assert (tmp_path / "new").stat().st_mode == (tmp_path / "ordinary").stat().st_mode
    assert stat.S_IMODE((tmp_path / "private").stat().st_mode) == 0o640
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "private").read_bytes() == b"data"
