"""The checks of the kernels for detection and signals pass those that are sound, and find those that are not."""

import numpy as np
import pytest

from clconv.onnx import InferenceSession
from clconv.runtime import verdicts
from fallback.faulty_driver import recorded_warnings
from graphs import on_each_kind
from onnx_models import assert_alike, normal, one_node, peer, serialized

X = normal(2, 8, 9, 13)
BOXES = np.sort(4 * np.abs(normal(1, 50, 4)))

#: Each model, a mark of its kernel's source, and a wrong definition of a built-in function that the kernel calls.
CASES = {
    "stft": (
        one_node("STFT", [normal(1, 300, 1), 50, normal(64)]),
        "fft/",
        "#define min(a, b) (((a) < (b) ? (a) : (b)) - ((a) == 500))",
    ),
    "inverse": (one_node("DFT", [normal(3, 9, 2)], inverse=1, onesided=1), "fft/", None),
    "suppression": (
        one_node("NonMaxSuppression", [BOXES, normal(1, 2, 50), 9, np.float32(0.3)], fed=2),
        "nms/",
        "#define isfinite(x) ((x) < 200)",
    ),
    "regions": (
        one_node("RoiAlign", [X, BOXES[0], np.arange(50) % 2], fed=3, output_height=3, output_width=2),
        "regions.cl",
        "#define ceil(x) floor(x)",
    ),
    "grid": (
        one_node("GridSample", [X, normal(2, 5, 4, 2)], 20, fed=2, mode="cubic", padding_mode="reflection"),
        "points.cl",
        "#define isnan(x) ((x) > 2)",
    ),
    "deformed": (
        one_node("DeformConv", [X, normal(4, 8, 1, 2), normal(2, 4, 9, 12), None, normal(2, 2, 9, 12)], 19),
        "points.cl",
        None,
    ),
}


@pytest.fixture(autouse=True)
def _checking(verdict_folder, monkeypatch):
    monkeypatch.setenv("CLCONV_CHECK", "1")


def assert_right(model, feed, device):
    assert_alike(
        InferenceSession(serialized(model), device=device).run(None, feed), peer(model).run(None, feed), 1e-4
    )


@on_each_kind
@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_a_sound_kernel_passes(driver, name):
    with recorded_warnings() as warned:
        assert_right(*CASES[name][0], driver.new_device())
    assert not warned
    assert not verdicts.stored_failures()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["cpu"])
@pytest.mark.parametrize("name", [name for name, (*_, fault) in CASES.items() if fault])
def test_a_miscompiled_kernel_is_replaced(driver, name):
    (model, feed), mark, fault = CASES[name]
    victims = {
        text for text in driver.sources_of(lambda device: assert_right(model, feed, device)) if mark in text
    }
    for verdict in verdicts.kernel_folder().glob("*.verdict"):
        verdict.unlink()
    undefined = fault.split()[1].partition("(")[0]
    driver.rewrite = lambda text: f"#undef {undefined}\n{fault}\n" * (text in victims) + text
    with recorded_warnings() as warned:
        assert_right(model, feed, driver.new_device())
    assert len(warned) == 1
    assert "is wrong" in warned[0]
