import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image
from safetensors.numpy import load_file, save_file
from scipy import ndimage
from skimage import data

import clconv
from convolutions import error

EXAMPLES = Path(__file__).parents[1] / "examples"
CATS = range(281, 286)


def run_example(name, *arguments, cwd=None):
    command = [sys.executable, EXAMPLES / name, *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)


def load_example(name):
    spec = importlib.util.spec_from_file_location(name, EXAMPLES / f"{name}.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture(scope="module")
def classify():
    return load_example("classify")


@pytest.fixture(scope="module")
def model_files(classify, lacking):
    """The weights and the labels: from the folder that CLCONV_TEST_RESNET18 names, else from the hub."""
    if folder := os.environ.get("CLCONV_TEST_RESNET18"):
        return Path(folder, "model.safetensors"), Path(folder, "config.json")
    try:
        return classify.download(classify.WEIGHTS, "--weights"), classify.download(
            classify.LABELS, "--labels"
        )
    except classify.InputError:
        lacking("no hub; CLCONV_TEST_RESNET18 names a folder with model.safetensors and config.json")


def torch_resnet18(path, x):
    import torch
    from torch.nn import functional

    weights = {name: torch.tensor(array.astype(np.float64)) for name, array in load_file(path).items()}

    def layer(x, conv, norm, stride=1):
        weight = weights[f"{conv}.weight"]
        terms = (weights[f"{norm}.{name}"] for name in ("running_mean", "running_var", "weight", "bias"))
        return functional.batch_norm(
            functional.conv2d(x, weight, None, stride, weight.shape[-1] // 2), *terms
        )

    x = functional.max_pool2d(layer(torch.tensor(x), "conv1", "bn1", 2).relu(), 3, 2, 1)
    for name in (f"layer{stage}.{index}" for stage in "1234" for index in "01"):
        stride = 2 if f"{name}.downsample.0.weight" in weights else 1
        shortcut = layer(x, f"{name}.downsample.0", f"{name}.downsample.1", 2) if stride == 2 else x
        x = layer(x, f"{name}.conv1", f"{name}.bn1", stride).relu()
        x = (layer(x, f"{name}.conv2", f"{name}.bn2") + shortcut).relu()
    return functional.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"]).numpy()


def test_quickstart_writes_its_picture(tmp_path):
    finished = run_example("quickstart.py", cwd=tmp_path)
    assert finished.returncode == 0, finished.stderr
    picture, photo = np.asarray(Image.open(tmp_path / "quickstart.png")), data.astronaut().astype(float)
    assert picture.shape == (1024, 1024, 3)
    np.testing.assert_array_equal(picture[:512, :512], photo)
    blurred = ndimage.uniform_filter(photo, (9, 9, 1), mode="constant")
    np.testing.assert_allclose(picture[:512, 512:], blurred, atol=0.51)
    rightward = ndimage.sobel(photo.sum(2), axis=1, mode="constant") / 4
    np.testing.assert_allclose(picture[512:, 512:, 0], rightward.clip(0, 255), atol=0.51)


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float32", 1e-4), pytest.param("float16", 1e-2, marks=pytest.mark.thorough)]
)
def test_logits_match_pytorch(classify, model_files, device, dtype, tolerance):
    x = classify.prepare(Image.fromarray(data.chelsea()))
    logits = classify.read_network(model_files[0], dtype, device)(clconv.asarray(x, dtype))
    assert (logits.device, logits.dtype) == (device, dtype)
    assert logits.numpy().argmax() in CATS
    assert error(logits.numpy(), torch_resnet18(model_files[0], x)) < tolerance


@pytest.mark.thorough
def test_classify_calls_the_cat_a_cat(model_files):
    finished = run_example("classify.py", "--weights", model_files[0], "--labels", model_files[1])
    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.splitlines()[0].endswith(" cat")


def test_classify_reads_the_picture_that_it_is_given(classify, model_files, tmp_path, capsys):
    Image.fromarray(data.coffee()).save(tmp_path / "coffee.jpg")
    classify.main([str(tmp_path / "coffee.jpg"), f"--weights={model_files[0]}", f"--labels={model_files[1]}"])
    assert "espresso" in capsys.readouterr().out.splitlines()[0]


def test_pictures_come_out_upright_and_in_rgb(classify, tmp_path):
    def read_back(array, **options):
        Image.fromarray(array).save(tmp_path / "picture.png", **options)
        return np.asarray(classify.read_picture(tmp_path / "picture.png"))

    colour = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
    colour[0, 0] = 255
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    np.testing.assert_array_equal(read_back(np.rot90(colour), exif=exif), colour)
    grey = colour[..., 0]
    np.testing.assert_array_equal(read_back(grey), np.dstack([grey] * 3))
    np.testing.assert_array_equal(read_back(grey * np.uint16(257)), np.dstack([grey] * 3))
    alpha = (grey > 99)[..., None] * np.uint8(255)
    np.testing.assert_array_equal(read_back(np.dstack([colour, alpha])), np.where(alpha, colour, 255))


def test_every_real_picture_is_read(classify, real_data):
    paths = [path for path in (real_data / "images").glob("**/*.*") if not path.name.startswith("x")]
    paths = [path for path in paths if path.suffix in Image.registered_extensions()]
    assert len(paths) > 9
    for path in paths:
        assert classify.prepare(classify.read_picture(path)).shape == (1, 3, 224, 224), path


def test_labels_may_be_plain_text(classify, tmp_path):
    (tmp_path / "names.txt").write_bytes("\ufeffcafé\r\nsea lion\r\n".encode())
    assert classify.read_labels(tmp_path / "names.txt") == ["café", "sea lion"]


def test_wrong_files_are_named(classify, device, tmp_path):
    (tmp_path / "junk").write_text("{not what it seems")
    save_file({"x": np.zeros(1)}, tmp_path / "other")
    with pytest.raises(classify.InputError, match=r"weights in .*junk"):
        classify.read_network(tmp_path / "junk", "float32", device)
    with pytest.raises(classify.InputError, match="other is not a ResNet-18"):
        classify.read_network(tmp_path / "other", "float32", device)
    with pytest.raises(classify.InputError, match=r"class names in .*junk"):
        classify.read_labels(tmp_path / "junk")
    finished = run_example("classify.py", tmp_path / "junk")
    assert finished.returncode == 1
    assert finished.stderr.startswith("classify: cannot read the picture")
    assert finished.stderr.count("\n") == 1


@pytest.mark.thorough
def test_deconvolve_finds_every_bead_with_one_download(tmp_path, monkeypatch, capsys):
    deconvolve, downloads, download = load_example("deconvolve"), [], clconv.Tensor.numpy
    monkeypatch.setattr(deconvolve, "SHAPE", (40, 90, 130))
    monkeypatch.setattr(
        clconv.Tensor, "numpy", lambda tensor: downloads.append(download(tensor)) or downloads[-1]
    )
    deconvolve.main([str(tmp_path / "spots.png")])
    beads, _ = deconvolve.simulate(deconvolve.point_spread_function())
    [(before, _, depths)] = downloads
    spots = np.column_stack([depths[depths >= 0], np.argwhere(depths >= 0)])
    assert f"Found {len(beads)} spots" in capsys.readouterr().out
    assert (np.abs(beads[:, None] - spots).max(axis=2).min(axis=1) <= 1).all()
    assert Image.open(tmp_path / "spots.png").size == (2 * 2 * 130, 2 * 90)
    # Without deconvolution, some pairs are one spot.
    smooth = ndimage.gaussian_filter(before, 1)
    assert ((smooth == ndimage.maximum_filter(smooth, 3)) & (smooth > smooth.max() / 3)).sum() < len(beads)
