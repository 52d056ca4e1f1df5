"""ONNX's own cases for every supported operator, and its nine light models."""

import re
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from clconv.core.errors import UnsupportedError
from clconv.onnx import InferenceSession
from clconv.onnx.operators import OPERATORS
from onnx_models import assert_matches, normal

LIGHT = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"
LIGHT_MODELS = (
    "bvlc_alexnet densenet121 inception_v1 inception_v2 resnet50 shufflenet squeezenet vgg19 zfnet512"
)

#: What docs/onnx.md lists as unsupported. Any other refusal of a case is a failure.
OUTSIDE = re.compile(
    r"bfloat16|float[468]|u?int[24]\b|string|complex|sequence type|optional type|training_mode|training mode"
    r"|reduction='|GridSample \(mode='(bi)?cubic'|Attention \(|the output running_|depends on the data"
    r"|precision=|activations=|the attribute clip|and the onnx package knows|as changed in opset"
)
#: It counts what lies past the padding, where onnxruntime and PyTorch do not.
DISPUTED = {"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"}
if tuple(map(int, onnx.__version__.split(".")[:2])) < (1, 24):  # which corrected these
    DISPUTED |= {f"test_resize_downsample_scales_{mode}_align_corners" for mode in ("linear", "cubic")}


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
            if expected.dtype.kind == "f":
                rtol = max(case.rtol, 2e-3 * (expected.dtype == np.float16))  # the reference rounds each step
                np.testing.assert_allclose(found, expected, rtol, case.atol, err_msg=case.name)
            else:
                np.testing.assert_array_equal(found, expected, err_msg=case.name)


@pytest.mark.thorough
@pytest.mark.parametrize(
    "operator", [name for name in [*sorted(OPERATORS), "Constant", "If"] if "Seq" not in name]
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
    if operator not in cases_by_operator():
        pytest.skip("this version of onnx has no case for it")
    assert passed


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
