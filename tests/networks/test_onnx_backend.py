"""ONNX's own cases for every supported operator, and its nine light models."""

import re
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from clconv.core.element_types import is_float
from clconv.core.errors import UnsupportedError
from clconv.onnx import InferenceSession
from clconv.onnx.operators import OPERATORS
from clconv.onnx.operators.extensions import EXTENSIONS
from clconv.onnx.operators.shapes import BORDER
from clconv.onnx.subgraphs import BODIES
from onnx_models import assert_matches, normal

LIGHT = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"
LIGHT_MODELS = (
    "bvlc_alexnet densenet121 inception_v1 inception_v2 resnet50 shufflenet squeezenet vgg19 zfnet512"
)

#: What docs/onnx.md lists as unsupported. Any other refusal of a case is a failure.
OUTSIDE = re.compile(
    r"float[468]|u?int[24]\b|string|complex|sequence type|optional type|training_mode|training mode"
    r"|Attention \(|the output running_"
    r"|precision=|and the onnx package knows|as changed in opset"
)
#: It counts what lies past the padding, where onnxruntime and PyTorch do not.
DISPUTED = {"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"}
ONNX_VERSION = tuple(map(int, onnx.__version__.split(".")[:2]))
if ONNX_VERSION < (1, 24):  # which corrected these
    DISPUTED |= {f"test_resize_downsample_scales_{mode}_align_corners" for mode in ("linear", "cubic")}
    DISPUTED.add("test_maxunpool_export_with_output_shape")

#: How many cases of each operator pass with this version of onnx, so that none turns into a refusal unnoticed.
COUNTED_VERSION = (1, 24)
PASSING = {
    "Abs": 1, "Acos": 2, "Acosh": 2, "Add": 8, "And": 8, "ArgMax": 16, "ArgMin": 16, "Asin": 2, "Asinh": 2,
    "Atan": 2, "Atanh": 2, "Attention": 47, "AveragePool": 23, "BatchNormalization": 2, "BitShift": 28,
    "BitwiseAnd": 4, "BitwiseNot": 3, "BitwiseOr": 4, "BitwiseXor": 4, "Cast": 8, "CastLike": 8, "Ceil": 2,
    "Celu": 3, "CenterCropPad": 6, "Clip": 12, "Concat": 12, "Constant": 1, "ConstantOfShape": 3, "Conv": 6,
    "ConvTranspose": 11, "Cos": 2, "Cosh": 2, "CumSum": 9, "DepthToSpace": 2, "DequantizeLinear": 5, "Div": 10,
    "Dropout": 6, "Einsum": 9, "Elu": 3, "Equal": 8, "Erf": 1, "Exp": 2, "Expand": 2, "Expm1": 14, "EyeLike": 3,
    "Flatten": 9, "Floor": 2, "GRU": 6, "Gather": 4, "GatherElements": 3, "GatherND": 4, "GeGLU": 6, "Gelu": 4,
    "Gemm": 22, "GlobalAveragePool": 2, "GlobalLpPool": 3, "GlobalMaxPool": 3, "Greater": 8, "GreaterOrEqual": 8,
    "GridSample": 18, "GroupNormalization": 2, "HardSigmoid": 3, "HardSwish": 1, "Hardmax": 7, "Identity": 1,
    "If": 1, "InstanceNormalization": 3, "IsInf": 4, "IsNaN": 2, "LRN": 3, "LSTM": 6, "LayerNormalization": 19,
    "LeakyRelu": 3, "Less": 8, "LessOrEqual": 8, "Log": 2, "Log1p": 18, "LogSoftmax": 20, "LpNormalization": 7,
    "LpPool": 8, "MatMul": 7, "Max": 14, "MaxPool": 19, "Mean": 3, "MeanVarianceNormalization": 3, "Min": 14,
    "Mish": 1, "Mod": 19, "Mul": 9, "Neg": 2, "NonZero": 1, "Not": 3, "OneHot": 6, "Or": 8, "PRelu": 2, "Pad": 11,
    "Pow": 12, "QuantizeLinear": 6, "RMSNormalization": 19, "RNN": 6, "Range": 4, "Reciprocal": 2, "ReduceL1": 9,
    "ReduceL2": 9, "ReduceLogSum": 5, "ReduceLogSumExp": 10, "ReduceMax": 11, "ReduceMean": 8, "ReduceMin": 10,
    "ReduceProd": 9, "ReduceSum": 12, "ReduceSumSquare": 9, "Relu": 1, "Reshape": 10, "Resize": 39, "Round": 1,
    "Scatter": 2, "ScatterElements": 9, "ScatterND": 10, "Selu": 3, "Shape": 12, "Shrink": 2, "Sigmoid": 2,
    "Sign": 1, "Sin": 2, "Sinh": 2, "Size": 2, "Slice": 8, "Softmax": 7, "Softplus": 2, "Softsign": 2,
    "SpaceToDepth": 4, "Split": 16, "Sqrt": 2, "Squeeze": 2, "Sub": 9, "Sum": 3, "SwiGLU": 3, "Swish": 1, "Tan": 2,
    "Tanh": 2, "ThresholdedRelu": 3, "Tile": 2, "TopK": 7, "Transpose": 7, "Trilu": 18, "Unsqueeze": 7,
    "DFT": 10, "STFT": 2, "HannWindow": 2, "HammingWindow": 5, "BlackmanWindow": 2, "MelWeightMatrix": 1,
    "NonMaxSuppression": 11, "MaxUnpool": 4, "RoiAlign": 3,
    "DeformConv": 4, "AffineGrid": 4, "Col2Im": 5, "ReverseSequence": 3,
    "Upsample": 1, "Where": 2, "Xor": 8, "Compress": 5, "Unique": 10, "Loop": 1, "Scan": 4,
    "ConvInteger": 2, "DynamicQuantizeLinear": 4, "MatMulInteger": 1, "QLinearConv": 1, "QLinearMatMul": 8,
}  # fmt: skip


@cache
def cases_by_operator():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    found = {}
    for case in cases:
        nodes = case.model.graph.node
        if len(nodes) == 1 and "expanded" not in case.name and case.name not in DISPUTED:
            found.setdefault(nodes[0].op_type, []).append(case)
    return found


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def check(case):
    session = InferenceSession(case.model.SerializeToString())
    for inputs, outputs in case.data_sets:
        feed = {x.name: as_array(array) for x, array in zip(case.model.graph.input, inputs, strict=True)}
        for found, expected in zip(session.run(None, feed), map(as_array, outputs), strict=True):
            assert (found.shape, found.dtype) == (expected.shape, expected.dtype), case.name
            if is_float(expected.dtype):
                # The reference rounds each step.
                rtol = max(case.rtol, {"float16": 2e-3, "bfloat16": 2e-2}.get(expected.dtype.name, 0))
                found, expected = found.astype(np.float64), expected.astype(np.float64)
                np.testing.assert_allclose(found, expected, rtol, case.atol, err_msg=case.name)
            else:
                np.testing.assert_array_equal(found, expected, err_msg=case.name)


#: No two implementations draw the same numbers, so `test_random_cases` takes these.
RANDOM = [name for name, operator in OPERATORS.items() if "key" in operator.keywords]
#: Their cases have sequences as inputs or outputs.
OF_SEQUENCES = [name for name in OPERATORS if "Sequence" in name and name != "ReverseSequence"]


@pytest.mark.thorough
def test_random_cases():
    """Bernoulli is the only one with cases. Over many runs, each element's mean is its input."""
    cases, runs = [case for name in RANDOM for case in cases_by_operator().get(name, ())], 400
    assert len(cases) >= 3
    for case in cases:
        (node,), [([chances], [expected])] = case.model.graph.node, case.data_sets
        if not any(attribute.name == "seed" for attribute in node.attribute):
            node.attribute.append(onnx.helper.make_attribute("seed", 1.0))
        session = InferenceSession(case.model.SerializeToString())
        found = np.array([session.run(None, {node.input[0]: chances})[0] for _ in range(runs)])
        assert (found.shape[1:], found.dtype) == (expected.shape, expected.dtype)
        assert set(np.unique(found)) == {0, 1}
        np.testing.assert_allclose(found.mean(0), chances, atol=5 * np.sqrt(0.25 / runs))


@pytest.mark.thorough
@pytest.mark.parametrize(
    "operator",
    [
        name
        for name in [*sorted(OPERATORS.keys() - EXTENSIONS - {BORDER}), "Constant", *BODIES]
        if name not in RANDOM + OF_SEQUENCES
    ],
)
def test_backend_cases(operator):
    passed = 0
    for case in cases_by_operator().get(operator, ()):
        try:
            check(case)
            passed += 1
        except UnsupportedError as error:
            if not OUTSIDE.search(str(error)):
                raise
    if ONNX_VERSION < COUNTED_VERSION:
        pytest.skip(f"{passed} cases passed, but this version of onnx has fewer than were counted")
    assert passed >= PASSING[operator]
    assert passed == PASSING[operator] or ONNX_VERSION > COUNTED_VERSION, (
        "more cases pass now: raise the count"
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", LIGHT_MODELS.split())
def test_light_model(name):
    """Its constant weights give every class one score, so it also runs with random ones, against onnxruntime."""
    model = onnx.load(LIGHT / f"light_{name}.onnx")
    session = InferenceSession(model.SerializeToString())
    (given,) = session.get_inputs()
    count = np.prod(given.shape)
    (found,) = session.run(
        None, {given.name: (np.arange(count) / count).astype(np.float32).reshape(given.shape)}
    )
    expected = numpy_helper.to_array(onnx.load_tensor(LIGHT / f"light_{name}_output_0.pb"))
    np.testing.assert_allclose(found, expected, rtol=2e-3, atol=1e-7)

    graph, stored = model.graph, {tensor.name: tensor for tensor in model.graph.initializer}
    for seed, node in enumerate([node for node in graph.node if node.op_type == "ConstantOfShape"]):
        shape = numpy_helper.to_array(stored[node.input[0]]).tolist()
        noise = normal(*shape, seed=seed)
        weight = (
            noise / np.float32(np.sqrt(np.prod(shape[1:]))) if len(shape) > 1 else 0.5 + np.abs(noise) / 4
        )
        graph.initializer.append(numpy_helper.from_array(weight, node.output[0]))
        graph.node.remove(node)
    if graph.node[-1].op_type == "Softmax":
        graph.node[-1].op_type = "Identity"
        graph.node[-1].ClearField("attribute")
    model.ir_version = 4
    assert_matches(model, {given.name: normal(*given.shape)}, bound=1e-4)
