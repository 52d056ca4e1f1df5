"""DFT, STFT, the windows and MelWeightMatrix against onnxruntime. tests/ops/test_fft.py holds the FFT's accuracy."""

import numpy as np
import pytest

from clconv import Error
from clconv.core.errors import UnsupportedError
from clconv.onnx import InferenceSession
from onnx_models import assert_alike, assert_matches, normal, one_node, parse, serialized

MEL = 40, 400, 16_000, np.float32(20), np.float32(7600)


@pytest.mark.thorough
def test_a_phase_is_zero_in_an_empty_bin_and_any_other_quotient_stays_nan():
    model = parse(
        """(float[2, 16, 1] x) => (phases, plain) {
            spectrum = DFT(x) real = Gather<axis = 2>(spectrum, zero) imaginary = Gather<axis = 2>(spectrum, one)
            slopes = Div(imaginary, real) phases = Atan(slopes)
            ones = Div(x, x) plain = Atan(ones)
        }""",
        zero=np.int64(0), one=np.int64(1),
    )  # fmt: skip
    x = normal(2, 16, 1) * np.float32([1, 0])[:, None, None]
    phases, plain = InferenceSession(serialized(model)).run(None, {"x": x})
    spectrum = np.fft.fft(x[0, :, 0].astype(float))
    np.testing.assert_allclose(phases, [np.arctan(spectrum.imag / spectrum.real), np.zeros(16)], atol=1e-5)
    assert np.isnan(plain[1]).all()


def case(operator, *inputs, **options):
    return pytest.param(operator, inputs, options, id=f"{operator}-{options}")


@pytest.mark.parametrize(
    ("operator", "inputs", "options"),
    [
        case("DFT", normal(3, 37, 5, 1)),
        case("DFT", normal(3, 5, 37, 2), 60, inverse=1, opset=20),
        case("DFT", normal(3, 21, 5, 1), 15, -3, onesided=1, opset=20),
        case("DFT", normal(3, 5, 21, 2), axis=2, inverse=1, onesided=1),
        case("STFT", normal(2, 333, 1), 5, normal(20), 20),
        case("STFT", normal(2, 333), 40, normal(67), onesided=0),
        case("STFT", normal(2, 333, 2), 100, None, 48, onesided=0),
        case("HannWindow", 37),
        case("HammingWindow", np.int32(36), periodic=0, output_datatype=11),
        case("BlackmanWindow", 9, periodic=0),
        case("MelWeightMatrix", *MEL),
        case("MelWeightMatrix", 80, 255, 22_050, np.float32(0), np.float32(11_000), output_datatype=11),
    ],
)
def test_matches_onnxruntime(operator, inputs, options):
    """onnxruntime's transforms of other lengths than powers of two lose a digit or two."""
    assert_matches(*one_node(operator, inputs, **options), bound=1e-4)


def test_a_window_may_be_computed_and_a_signal_may_have_any_length():
    model = parse(
        """(float[b, n, 1] x, float[64] w) => (float[b, f, 33, 2] y) {
            window = Abs(w)
            y = STFT(x, step, window)
        }""",
        step=24,
    )
    assert_matches(model, *({"x": normal(b, n, 1), "w": normal(64)} for b, n in ((1, 64), (3, 1001))))


@pytest.mark.thorough
def test_spectra_stay_in_float32_in_a_float16_run():
    """Their squares would overflow."""
    model = parse(
        """(float[1, 1, n] x) => (float[1, f, 257, 2] y) {
            filtered = Conv(x, taps)
            signal = Transpose<perm = [0, 2, 1]>(filtered)
            spectra = STFT(signal, step, "", length)
            y = Mul(spectra, spectra)
        }""",
        taps=np.ones((1, 1, 3), np.float32), step=256, length=512,
    )  # fmt: skip
    assert_matches(model, {"x": normal(1, 1, 2000) + 5}, bound=2e-3, dtype="float16")


@pytest.mark.thorough
def test_a_float16_signal():
    x = normal(2, 50, 1).astype(np.float16)
    model, feed = one_node("DFT", [x], onesided=1)
    z = np.fft.rfft(x[..., 0].astype(float))
    expected = np.stack([z.real, z.imag], -1).astype(np.float16)
    assert_alike(InferenceSession(serialized(model)).run(None, feed), [expected], 1e-3)


@pytest.mark.parametrize(
    ("operator", "inputs", "message"),
    [
        ("DFT", [normal(1, 8, 1), 0], "dft_length must be one number from 1"),
        ("DFT", [normal(1, 8, 1), 2**40], "to 67,108,864"),
        ("STFT", [normal(1, 8, 1), -1, normal(4)], "frame_step must be"),
        ("STFT", [normal(1, 8, 1), 2, None, [4, 4]], r"not of shape \(2,\)"),
    ],
)
def test_bad_constants_are_refused_at_load(operator, inputs, message):
    with pytest.raises(UnsupportedError, match=message):
        InferenceSession(serialized(one_node(operator, inputs)[0]))


@pytest.mark.parametrize(
    ("operator", "inputs", "options", "message"),
    [
        ("DFT", [normal(1, 8, 3)], {}, "the last axis must hold"),
        ("DFT", [normal(1, 8, 2)], {"onesided": 1}, "needs a real input"),
        ("DFT", [normal(1, 8, 2)], {"axis": -1}, "cannot be transformed"),
        ("STFT", [normal(1, 8, 1), 2, normal(9)], {}, "longer than the signal"),
        ("STFT", [normal(1, 8, 1), 2, normal(4), 5], {}, "the window has 4 points"),
        ("HannWindow", [-1], {}, "size must be"),
        ("MelWeightMatrix", [*MEL[:4], np.float32(9000)], {}, "half of the sample rate"),
    ],
)
def test_inputs_that_do_not_fit_are_named(operator, inputs, options, message):
    model, feed = one_node(operator, inputs, **options)
    with pytest.raises(Error, match=message):
        InferenceSession(serialized(model)).run(None, feed)
