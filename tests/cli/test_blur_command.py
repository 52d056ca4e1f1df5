"""`clconv blur` from end to end, against SciPy in float64."""

import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps
from scipy import ndimage

from clconv.cli import main
from clconv.pictures import batch


class Result(NamedTuple):
    status: int
    lines: list[str]


@pytest.fixture
def blur(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)

    def run(*arguments):
        status = main(["blur", *map(str, arguments)])
        printed = capsys.readouterr()
        assert printed.out == ""
        return Result(status, printed.err.splitlines())

    return run


def noise(*shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def gaussian(array, sigmas):
    """With the edges renormalised."""
    options = {"sigma": sigmas, "radius": [int(np.ceil(3 * sigma)) for sigma in sigmas], "mode": "constant"}
    total = ndimage.gaussian_filter(array.astype(np.float64), **options)
    return total / ndimage.gaussian_filter(np.ones(array.shape), **options)


def assert_rounded(found, exact):
    assert found.shape == exact.shape
    np.testing.assert_allclose(found, exact, rtol=0, atol=0.53)


def save(name, pixels=None):
    Path(name).parent.mkdir(exist_ok=True)
    Image.fromarray(noise(12, 17, 3) if pixels is None else pixels).save(name)


def names(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def test_sixteen_bit_colour(blur):
    pixels = noise(12, 17, 3, dtype=np.uint16)
    Path("in.png").write_bytes(imagecodecs.png_encode(pixels))
    assert blur("in.png", "-o", "new/folder/out.PNG", "--sigma", 1) == (0, [])
    assert_rounded(imagecodecs.imread("new/folder/out.PNG"), gaussian(pixels, (1, 1, 0)))


def test_box_and_mode(blur):
    save("in.bmp")
    assert blur("in.bmp", "-o", "out.bmp", "--box", "1,2", "--mode", "wrap") == (0, [])
    exact = ndimage.uniform_filter(noise(12, 17, 3).astype(float), (3, 5, 1), mode="wrap")
    assert_rounded(imagecodecs.imread("out.bmp"), exact)


@pytest.mark.parametrize("target", ["out.png", "out.tif", "out.webp"])
def test_transparent_pixels_lend_no_colour(blur, target):
    inside = np.hypot(*np.mgrid[-10:11, -10:11]) < 6
    save("in.png", np.where(inside[..., None], np.uint8([255, 0, 0, 255]), np.uint8([0, 255, 0, 0])))
    assert blur("in.png", "-o", target, "--sigma", 1) == (0, [])
    pixels = imagecodecs.imread(target)
    assert_rounded(pixels[..., 3], gaussian(inside * 255, (1, 1)))
    assert (pixels[pixels[..., 3] > 0][:, :3] == (255, 0, 0)).all()


@pytest.mark.parametrize("kind", ["npy", "separated", "assocalpha", "unspecified"])
def test_a_fourth_channel_that_is_not_straight_alpha_weights_nothing(blur, kind):
    pixels, suffix = noise(12, 17, 4), "npy" if kind == "npy" else "tif"
    if kind == "npy":
        np.save("in.npy", pixels)
    else:
        options = (
            {"photometric": kind} if kind == "separated" else {"photometric": "rgb", "extrasamples": [kind]}
        )
        tifffile.imwrite("in.tif", pixels, **options)
    assert blur(f"in.{suffix}", "-o", f"out.{suffix}", "--sigma", 1) == (0, [])
    assert_rounded(
        (np.load if kind == "npy" else tifffile.imread)(f"out.{suffix}"), gaussian(pixels, (1, 1, 0))
    )


def test_alpha_weights_colours_and_not_data_channels(blur):
    pixels = noise(12, 17, 5)
    tifffile.imwrite("in.tif", pixels, photometric="rgb", extrasamples=["unspecified", "unassalpha"])
    assert blur("in.tif", "-o", "out.tif", "--sigma", 1) == (0, [])
    exact = gaussian(pixels, (1, 1, 0))
    exact[..., :3] = gaussian(pixels[..., :3] * pixels[..., 4:].astype(float), (1, 1, 0)) / exact[..., 4:]
    assert_rounded(tifffile.imread("out.tif"), exact)


def test_lab_is_averaged_across_neutral(blur):
    signed = noise(12, 17, 3).view(np.int8) & np.int8([127, -1, -1])
    tifffile.imwrite("in.tif", signed.view(np.uint8), photometric="cielab")
    assert blur("in.tif", "-o", "out.tif", "--sigma", 1) == (0, [])
    assert_rounded(tifffile.imread("out.tif").view(np.int8), gaussian(signed, (1, 1, 0)))


@pytest.mark.parametrize("dtype", [np.int8, np.uint32])
def test_other_integers_keep_their_type(blur, dtype):
    pixels = noise(12, 17, dtype=dtype)
    np.save("in.npy", pixels)
    result = blur("in.npy", "-o", "out.npy", "--sigma", 1)
    if result.status and "float64" in result.lines[0]:
        pytest.skip("the device has no float64")
    assert np.load("out.npy").dtype == dtype
    assert_rounded(np.load("out.npy"), gaussian(pixels, (1, 1)))


@pytest.mark.parametrize(
    ("options", "shape", "sigmas"),
    [
        ({"imagej": True, "metadata": {"axes": "TZCYX"}}, (2, 5, 2, 9, 11), (0, 0.6, 0, 1, 1)),
        ({"ome": True, "metadata": {"axes": "CZYX"}}, (2, 5, 9, 11), (0, 0.6, 1, 1)),
        ({"ome": True, "metadata": {"axes": "ZTYX"}}, (5, 2, 9, 11), (0.6, 0, 1, 1)),
        (
            {"photometric": "rgb", "planarconfig": "separate", "metadata": {"axes": "TZYX"}},
            (2, 4, 9, 11),
            (0, 0.6, 1, 1),
        ),
        (
            {"photometric": "rgb", "planarconfig": "separate", "metadata": {"axes": "ZCYX"}},
            (5, 4, 9, 11),
            (0.6, 0, 1, 1),
        ),
        ({"metadata": None}, (5, 9, 11), (0.6, 1, 1)),
        ({}, (5, 9, 11), (0.6, 1, 1)),
    ],
)
def test_stacks_are_blurred_in_depth_only_when_asked(blur, options, shape, sigmas):
    data = noise(*shape, dtype=np.uint16)
    tifffile.imwrite("in.tif", data, **options)
    assert blur("in.tif", "-o", "deep.tif", "--sigma", "0.6,1,1") == (0, [])
    assert_rounded(tifffile.imread("deep.tif"), gaussian(data, sigmas))
    assert blur("in.tif", "-o", "flat.tif", "--sigma", "1") == (0, [])
    assert_rounded(tifffile.imread("flat.tif"), gaussian(data, [0] * (len(shape) - 2) + [1, 1]))


def test_an_array_is_a_volume_given_three_values(blur):
    data = noise(5, 9, 11, dtype=np.uint16)
    np.save("in.npy", data)
    assert blur("in.npy", "-o", "out.npy", "--box", "1,0,2", "--mode", "reflect") == (0, [])
    assert_rounded(np.load("out.npy"), ndimage.uniform_filter(data.astype(float), (3, 1, 5)))


def test_time_is_not_depth(blur):
    tifffile.imwrite("in.tif", noise(5, 9, 11), imagej=True, metadata={"axes": "TYX"})
    status, [line] = blur("in.tif", "-o", "out.tif", "--sigma", "1,1,1")
    assert status
    assert "no Z axis" in line
    assert "TYX" in line


def test_a_batch_goes_on_past_broken_files(blur):
    for name in "in/a b.PNG", "in/[red]z.Jpeg", "in/c.png":
        save(name)
    Path("in/c.png").rename("in/really png.jpg")
    Path("in/broken.png").write_bytes(Path("in/a b.PNG").read_bytes()[:100])
    Path("in/notes.txt").touch()
    Path("in/._a b.PNG").touch()
    status, lines = blur("in", "gone\x1b.png", "in/a b.PNG", "-o", "out", "--sigma", 1)
    assert status
    assert names("out") == ["[red]z.Jpeg", "a b.PNG", "really png.jpg"]
    expected = "notes.txt", "broken.png: cannot read", "is a PNG file", r"gone\x1b.png", "2 of 5 files failed"
    assert all(part in line for part, line in zip(expected, lines, strict=True))
    assert Path("out/really png.jpg").read_bytes() == Path("out/a b.PNG").read_bytes()
    assert_rounded(imagecodecs.imread("out/a b.PNG"), gaussian(noise(12, 17, 3), (1, 1, 0)))


def test_a_loss_is_a_note_and_not_a_failure(blur):
    save("in.png", noise(12, 17, 4))
    status, [line] = blur("in.png", "-o", "out.jpg", "--sigma", 1)
    assert status == 0
    assert line.startswith("clconv: in.png: note: JPEG cannot hold transparency")


def test_in_place(blur):
    save("in.png")
    assert blur("in.png", "-o", ".", "--sigma", 1, "--in-place") == (0, [])
    assert_rounded(imagecodecs.imread("in.png"), gaussian(noise(12, 17, 3), (1, 1, 0)))


def test_in_place_needs_no_output_and_blurs_each_file_once(blur):
    save("a/x.png")
    save("y.png")
    Path("link.png").symlink_to("y.png")
    Path("hard.png").hardlink_to("y.png")
    assert blur("a", "a/x.png", "link.png", "y.png", "hard.png", "--sigma", 1, "--in-place") == (0, [])
    for name in ("a/x.png", "y.png", "hard.png"):
        assert_rounded(imagecodecs.imread(name), gaussian(noise(12, 17, 3), (1, 1, 0)))
    assert Path("link.png").is_symlink()
    assert (names("."), names("a")) == (["a", "hard.png", "link.png", "y.png"], ["x.png"])


def test_in_place_keeps_a_file_whose_writing_fails(blur, monkeypatch):
    def fill_the_disk(picture, file, name):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    save("in.png")
    before = Path("in.png").read_bytes()
    monkeypatch.setattr("clconv.pictures.png.write", fill_the_disk)
    status, [line] = blur("in.png", "--sigma", 1, "--in-place")
    assert (status, "No space left" in line) == (1, True)
    assert (names("."), Path("in.png").read_bytes()) == (["in.png"], before)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("a/x.png --sigma 1", "'-o', or else --in-place"),
        ("a/x.png --sigma 1,1,1 --in-place", "no Z axis"),
        ("a/x.png -o o.png", "one of --sigma"),
        ("a/x.png -o o.png --sigma 1 --box 1", "one of --sigma"),
        *(
            (f"a/x.png -o o.png --sigma={bad}", f"--sigma is '{bad}'")
            for bad in ("-1", "nan", "1,2,3,4", "1,", "x")
        ),
        ("a/x.png -o o.png --box 1.5", "whole number"),
        ("a/x.png -o o.png --sigma 1e30", "sigma"),
        ("a/x.png -o o.png --sigma 1 --mode edge", "reflect"),
        ("a/x.png -o o.png --sigma 1 --device nonesuch", "nonesuch"),
        ("a/x.png -o o.png --sigma 1 --max-pixels 203", "a/x.png: it has at least 204 pixels"),
        ("a/x.png -o o.png --sigma 1,1,1", "no Z axis"),
        ("a/x.png -o o.heic --sigma 1", "o.heic"),
        ("a/x.png -o b/x.png/o.png --sigma 1", "cannot write"),
        ("a/x.png -o b/../a/x.png --sigma 1", "--in-place"),
        ("a -o a --sigma 1", "--in-place"),
        ("a b -o out --sigma 1", "would both become"),
        ("a b -o o.png --sigma 1", "need a folder"),
        ("empty -o out --sigma 1", "holds no"),
        ("gone.png -o o.png --sigma 1", "gone.png: cannot read it"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(blur, arguments, cause):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}

    save("a/x.png")
    save("b/x.png")
    Path("empty").mkdir()
    before = contents()
    status, [line] = blur(*arguments.split())
    assert status
    assert cause in line.replace("\\", "/")
    assert contents() == before


def test_ctrl_c_stops_a_batch_and_leaves_whole_files(blur, monkeypatch):
    convert = batch.Batch._convert

    def interrupted(self, job, advance):
        if job.source.name == "01.png":
            raise KeyboardInterrupt
        if job.source.name > "01.png":
            self._stopping.wait(10)
        return convert(self, job, advance)

    monkeypatch.setattr(batch.Batch, "_convert", interrupted)
    for number in range(9):
        save(f"in/{number:02}.png")
    assert blur("in", "-o", "out", "--sigma", 1).status
    assert names("out") == ["00.png"]


def test_npy_needs_no_extra_and_the_others_name_it(blur):
    np.save("in.npy", noise(12, 17, 3))
    script = (
        "import sys; sys.modules.update(PIL=None, imagecodecs=None, tifffile=None);"
        "from clconv.cli import main; names = 'o.npy', 'o.png', 'o.jpg';"
        "print([bool(main(['blur', 'in.npy', '-o', name, '--sigma', '1'])) for name in names])"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert result.stdout.strip() == "[False, True, True]"
    assert result.stderr.count("'images' extra") == 2
    assert_rounded(np.load("o.npy"), gaussian(noise(12, 17, 3), (1, 1, 0)))


@pytest.mark.thorough
def test_every_real_file(blur, real_data):
    folders = real_data / "images", real_data / "images" / "pngsuite"
    sources = [path for folder in folders for path in folder.glob("*.*")]
    assert len(sources) > 50
    assert blur(*folders, "-o", "out", "--sigma", 1).status == 0
    for source in sources:
        with Image.open(source) as before, Image.open(Path("out", source.name)) as after:
            assert (after.format, after.size) == (before.format, ImageOps.exif_transpose(before).size), source
            assert getattr(after, "n_frames", 1) == getattr(before, "n_frames", 1), source
            for key in "icc_profile", "gamma":
                assert after.info.get(key) == before.info.get(key), source
            assert after.info.get("photoshop", {}).get(1028) == before.info.get("photoshop", {}).get(1028)


@pytest.mark.thorough
def test_an_exact_box_divides_its_sums(blur):
    values = noise(40, 50).astype(np.float32)
    np.save("a.npy", values)
    assert blur("a.npy", "-o", "b.npy", "--box", 3, "--mode", "reflect", "--precision", "exact").status == 0
    sums = ndimage.correlate(values, np.ones((7, 7)))
    np.testing.assert_array_equal(np.load("b.npy"), sums / np.float32(49))
    assert "precision must be" in blur("a.npy", "-o", "c.npy", "--box", 3, "--precision", "low").lines[0]
