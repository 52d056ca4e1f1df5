"""Quantised operators against exact integer sums and onnxruntime, and models from onnxruntime's quantiser."""

import numpy as np
import onnx
import pytest
import torch

import clconv
import resnets
from clconv.onnx import InferenceSession
from onnx_models import assert_alike, assert_matches, normal, one_node, parse, peer
from onnxruntime_tools import FORMS, operators_of, optimised, quantised

thorough, slow = pytest.mark.thorough, pytest.mark.slow
f32, u8, i8 = np.float32, np.uint8, np.int8


def levels(*shape, dtype=u8, low=None, seed=0):
    limits = np.iinfo(dtype)
    return (
        np.random.default_rng([seed, *shape]).integers(low or limits.min, limits.max + 1, shape).astype(dtype)
    )


def run(operator, inputs, options=None, **attributes):
    model, feed = one_node(operator, inputs, **attributes)
    return InferenceSession(model, **options or {}).run(None, feed)[0]


@pytest.mark.parametrize(
    ("fed", "options"),
    [(1, {"dtype": "float16", "precision": "high"}), pytest.param(2, {}, marks=slow)],
)
def test_matrix_sums_beyond_float32_are_exact(fed, options):
    a, b, zeros = levels(3, 1100, low=240), levels(1100, 5, low=230), levels(5) % 4
    expected = (a.astype(np.int64) - 1) @ (b.astype(np.int64) - zeros)
    assert (expected.astype(f32).astype(np.int64) != expected).any()
    found = run("MatMulInteger", [a, b, u8(1), zeros], options, fed=fed)
    np.testing.assert_array_equal(found, expected.astype(np.int32), strict=True)


@pytest.mark.parametrize(
    ("channels", "size", "groups"),
    [pytest.param(128, 3, 2, marks=thorough), pytest.param(1, 21, 1, marks=slow)],
)
def test_convolution_sums_beyond_float32_are_exact(channels, size, groups):
    x, w = levels(2, channels, 23, 22, low=240), levels(6, channels // groups, size, size, low=230)
    zeros = levels(6) % 4
    factors = x - 2.0, w - zeros.reshape(-1, 1, 1, 1).astype(float)
    expected = torch.conv2d(*map(torch.from_numpy, factors), padding=1, groups=groups).numpy()
    assert expected.max() > 2**24
    found = run("ConvInteger", [x, w, u8(2), zeros], {"dtype": "float16"}, pads=[1] * 4, group=groups)
    np.testing.assert_array_equal(found, expected.astype(np.int32), strict=True)


@slow
def test_batches_of_signed_matrices_with_a_zero_point_for_each_row():
    a, b, zeros = levels(2, 3, 7, dtype=i8), levels(2, 7, 4, dtype=i8), levels(3, dtype=i8)
    expected = (a.astype(np.int32) - zeros[:, None]) @ (b.astype(np.int32) + 3)
    np.testing.assert_array_equal(run("MatMulInteger", [a, b, zeros, i8(-3)], fed=2), expected)


def test_factors_must_have_eight_bits():
    with pytest.raises(clconv.Error, match="must both be uint8, or both int8"):
        run("MatMulInteger", [np.ones((2, 2), np.int32), levels(2, 2)])


def with_packed_weights(graph, kind, **weights):
    if not hasattr(onnx.TensorProto, kind):
        pytest.skip(f"this onnx package has no {kind}")
    model = parse(graph, 25 if "2" in kind else 21, scale=f32([0.5, 0.25, 2]))
    model.graph.initializer.extend(
        onnx.helper.make_tensor(name, getattr(onnx.TensorProto, kind), array.shape, array.ravel().tolist())
        for name, array in weights.items()
    )
    return model


@pytest.mark.parametrize(
    ("kind", "low", "count"), [("INT4", -8, 16), ("UINT4", 0, 16), ("INT2", -2, 4), ("UINT2", 0, 4)]
)
@pytest.mark.parametrize("is_external", [False, True])
def test_weights_of_under_eight_bits(tmp_path, kind, low, count, is_external):
    w, zero = low + np.arange(21).reshape(3, 7) * 5 % count, low + np.array([3, 0, 1])
    graph = "() => (float[3, 7] y) { y = DequantizeLinear<axis = 0>(w, scale, zero) }"
    model, path = with_packed_weights(graph, kind, w=w, zero=zero), tmp_path / "model.onnx"
    for tensor in model.graph.initializer if is_external else ():  # only raw data is saved apart
        tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name))
    onnx.save(model, path, save_as_external_data=is_external, size_threshold=0)
    assert len(list(tmp_path.iterdir())) == 1 + is_external
    [found] = InferenceSession(path).run(None, {})
    np.testing.assert_array_equal(found, f32((w - zero[:, None]) * [[0.5], [0.25], [2]]), strict=True)


def test_four_bit_activations_are_refused_at_load():
    """With its zero point widened, the quantiser would saturate at int8's limits."""
    graph = """(float[3] x) => (float[3] y) {
        q = QuantizeLinear<axis = 0>(x, scale, zero)
        y = DequantizeLinear<axis = 0>(q, scale, zero)
    }"""
    with pytest.raises(clconv.Error, match="int4 other than for DequantizeLinear"):
        InferenceSession(with_packed_weights(graph, "INT4", zero=np.zeros(3, int)))


X, LAST = levels(2, 6, 7, 8), levels(2, 7, 8, 6)
IN, OTHER, OUT = (f32(0.031), u8(121)), (f32(0.017), u8(77)), (f32(0.043), u8(103))
SCALES = np.linspace(0.001, 0.002, 4, dtype=f32)
BIAS = np.int32([-9000, 50, 0, 20000])


def case(operator, *inputs, marks=slow, **attributes):
    name = operator.replace("ms.", "com.microsoft.")
    return pytest.param(name, inputs, attributes, marks=marks, id=operator)


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes"),
    [
        case("QLinearConv", X, *IN, levels(4, 3, 3, 3), SCALES, u8([128] * 4), *OUT, BIAS, group=2, pads=[1, 0, 1, 2],
             marks=thorough),
        case("ms.QLinearConv", LAST, *IN, levels(4, 6, 1, 1), SCALES[0], u8(99), *OUT, channels_last=1),
        case("QLinearMatMul", X, *IN, levels(8, 4), SCALES, u8([128, 3, 100, 255]), *OUT),
        case("ms.QGemm", X[0, 0], *IN, levels(4, 7), SCALES, u8([128] * 4), BIAS, *OUT, transA=1, transB=1, alpha=0.7),
        case("ms.QGemm", X[0, 0], *IN, levels(8, 4), SCALES[0], u8(9)),
        case("ms.QLinearAdd", X, *IN, levels(6, 1, 1), *OTHER, *OUT),
        case("ms.QLinearMul", X.view(i8), IN[0], i8(0), levels(8, dtype=i8), OTHER[0], i8(-4), OUT[0], i8(0)),
        case("ms.QLinearSigmoid", X, *IN, f32(1 / 256), None),
        case("ms.QLinearLeakyRelu", X, *IN, *OUT, alpha=0.2),
        case("ms.QLinearWhere", X > 99, X[::-1], *IN, X[0], *OTHER, *OUT),
        case("ms.QLinearConcat", *OUT, X, *IN, X[:, :2], *OUT, axis=1, fed=3),
        case("ms.QLinearGlobalAveragePool", X, *IN, *IN),
        case("ms.QLinearGlobalAveragePool", LAST, *IN, f32(0.004), u8(90), channels_last=1),
        case("ms.QLinearAveragePool", X, *IN, *OUT, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2]),
        case("ms.NhwcMaxPool", LAST, kernel_shape=[3, 2], pads=[1] * 4, ceil_mode=1),
        case("ms.QuantizeLinear", normal(50), f32(1e-4), np.uint16(30000)),
        case("ms.DequantizeLinear", levels(50, dtype=np.int16), f32(1e-4), np.int16(-7)),
        case("DynamicQuantizeLinear", np.zeros(5, f32), outputs=3),
        case("ms.MatMulIntegerToFloat", X, levels(8, 4), IN[0], SCALES, IN[1], u8([1, 2, 3, 4]), normal(4)),
        case("ms.DynamicQuantizeMatMul", normal(2, 3, 8), levels(8, 4), SCALES, u8([128] * 4), normal(4)),
        case("ms.MatMulNBits", normal(3, 40), levels(4, 3, 8), abs(normal(12)), levels(4, 2), K=40, N=4,
             block_size=16, bits=4),
        case("ms.MatMulNBits", normal(3, 32), levels(4, 1, 32), abs(normal(4)), K=32, N=4, block_size=32, bits=8),
        case("ms.QAttention", levels(2, 5, 8), levels(8, 24), normal(24), IN[0], f32(0.002), np.int32([5, 3]), IN[1],
             u8(128), num_heads=2),
        case("ms.QEmbedLayerNormalization", np.int32([[1, 4, 2]]), np.int32([[0, 1, 1]]), levels(5, 8), levels(4, 8),
             levels(2, 8), levels(8), levels(8, seed=1), np.int32([[1, 1, 0]]), *f32([0.01, 0.02, 0.03, 0.04, 0.05]),
             *u8([100, 110, 120, 130, 140]), outputs=2, epsilon=1e-5),
    ],
)  # fmt: skip
def test_against_onnxruntime(operator, inputs, attributes):
    assert_matches(*one_node(operator, inputs, **attributes))


@slow
@pytest.mark.parametrize("opset", [11, 13])
def test_softmax_follows_its_own_opset_attribute(opset):
    model, feed = one_node(
        "com.microsoft.QLinearSoftmax", [X[:, :3, :2, :2], *IN, f32(1 / 256), u8(0)], axis=1
    )
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("opset", opset))
    assert_matches(model, feed)


@pytest.mark.parametrize("kind", [pytest.param("cpu", marks=thorough), pytest.param("gpu", marks=slow)])
def test_a_dynamic_lstm_rounds_its_input_and_its_state(each_kind):
    """Without either rounding, the error would be over 1e-3."""
    weights = levels(2, 6, 76), levels(2, 19, 76)
    scales = (
        f32([0.004, 0.005]),
        u8([128, 120]),
        np.tile(f32([0.003, 0.004]), (2, 38)),
        np.full((2, 76), 128, u8),
    )
    inputs = [normal(6, 1, 6), *weights, normal(2, 152), None, normal(2, 1, 19), None, None, *scales]
    model, feed = one_node(
        "com.microsoft.DynamicQuantizeLSTM", inputs, outputs=3, hidden_size=19, direction="bidirectional"
    )
    assert_matches(model, feed, device=each_kind, bound=2e-5)


def assert_as_close(original, model, feeds, **options):
    """To the float model, as onnxruntime's result is. One level that rounds the other way changes many after it."""
    sessions = peer(original), peer(model), InferenceSession(model, **options)
    for feed in feeds:
        exact, theirs, ours = (session.run(None, feed)[0] for session in sessions)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        loss = np.linalg.norm(theirs - exact)
        assert np.linalg.norm(ours - exact) < 1.05 * loss
        assert np.linalg.norm(ours - theirs) < loss < 0.5 * np.linalg.norm(exact)


@pytest.mark.parametrize(
    ("form", "kind"),
    [
        pytest.param(form, kind, marks=thorough if (form, kind) == ("QOperator", "cpu") else slow)
        for form in FORMS
        for kind in ("cpu", "gpu")
    ],
)
def test_a_small_network(tmp_path, each_kind, form):
    model = parse(
        """(float[n, 3, h, w] x) => (float[n, 50] y) {
            a = Conv<pads = [1, 1, 1, 1]>(x, first, bias)
            b = Relu(a)
            c = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(b)
            d = Sigmoid(c)
            e = Mul(c, d)
            f = Concat<axis = 1>(e, c)
            g = GlobalAveragePool(f)
            i = Flatten(g)
            y = Gemm<transB = 1>(i, last, shift)
        }""",
        first=normal(8, 3, 3, 3) / 4, bias=normal(8), last=normal(50, 16), shift=normal(50),
    )  # fmt: skip
    feeds = [{"x": normal(4, 3, 12, 10)}]
    converted = quantised(model, form, feeds, tmp_path)
    assert {"dynamic": "ConvInteger", "QOperator": "QGemm", "QDQ": "QuantizeLinear"}[form] in operators_of(
        converted
    )
    assert_as_close(model, converted, feeds, device=each_kind)
    if form != "QOperator":
        assert_as_close(model, converted, feeds, device=each_kind, dtype="float16")


@slow
@pytest.mark.parametrize("form", [*FORMS, "optimised"])
def test_resnet(tmp_path, form):
    try:
        weights = resnets.weights(18)
    except resnets.MissingWeightsError:
        weights = resnets.seeded_weights(18)
    model = onnx.load_from_string(resnets.onnx_model(18, weights))
    for axis, name in zip(model.graph.input[0].type.tensor_type.shape.dim[2:], "hw", strict=True):
        axis.dim_param = name
    pictures = resnets.photographs(3)
    feeds = [
        {"input": x.copy()}
        for x in (pictures, pictures[:2, :, 10:171, :200], pictures[:1, :, 60:157, 80:144])
    ]
    if form == "optimised":
        fused = optimised(model, tmp_path)
        assert "FusedConv" in operators_of(fused)
        assert_matches(fused, *feeds, bound=1e-4)
    else:
        folded = optimised(model, tmp_path, "BASIC")
        assert_as_close(model, quantised(folded, form, feeds[:1], tmp_path), feeds)


@slow
def test_minilm(tmp_path):
    try:
        from huggingface_hub import hf_hub_download

        original, model = (
            hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx")
            for name in ("model", "model_quantized")
        )
    except Exception as error:  # which ones depends on the hub client's version and its HTTP library
        pytest.skip(f"cannot download MiniLM ({type(error).__name__})")
    feeds = []
    for batch, length in (1, 9), (3, 40), (2, 257):
        ids = np.random.default_rng(length).integers(1000, 9000, (batch, length))
        mask = (np.arange(length) < length - 7 * np.arange(batch)[:, None]).astype(np.int64)
        feeds.append({"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})
    assert_as_close(original, model, feeds)
    assert_as_close(original, optimised(model, tmp_path), feeds[1:2])
    fused = optimised(original, tmp_path)
    assert {"BiasGelu", "FusedMatMul"} & operators_of(fused)
    assert_alike(InferenceSession(fused).run(None, feeds[1]), peer(original).run(None, feeds[1]), 1e-4)
