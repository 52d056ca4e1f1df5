"""Builds small ONNX models, and compares clconv with onnxruntime on them."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

from clconv.onnx import InferenceSession
from convolutions import error


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def parse(graph, opset=17, **weights):
    """A model from ONNX's text form: "(float[n] x) => (float[n] y) { y = Relu(x) }"."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(f"{header} test {graph}")
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(a), name) for name, a in weights.items()
    )
    return model


def one_node(operator, inputs, opset=17, fed=1, outputs=1, **attributes):
    """A model, and a feed of its first `fed` inputs. The others are weights, or None where left out."""
    helper, arrays = onnx.helper, {f"x{i}": np.asarray(a) for i, a in enumerate(inputs) if a is not None}
    names, results = (
        [f"x{i}" * (a is not None) for i, a in enumerate(inputs)],
        [f"y{i}" for i in range(outputs)],
    )
    feed = {name: arrays.pop(name) for name in names[:fed]}
    domain, _, operator = operator.rpartition(".")
    graph = helper.make_graph(
        [helper.make_node(operator, names, results, domain=domain, **attributes)],
        "test",
        [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for n, a in feed.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in results],
        [numpy_helper.from_array(array, name) for name, array in arrays.items()],
    )
    opsets = [helper.make_opsetid("", opset), *[helper.make_opsetid(domain, 1)] * bool(domain)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feed


def serialized(model):
    return model.SerializeToString() if isinstance(model, onnx.ModelProto) else model


def peer(model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(serialized(model), options, ["CPUExecutionProvider"])


def assert_alike(found, expected, bound=1e-5):
    assert len(found) == len(expected)
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if theirs.dtype.kind == "f":
            assert error(ours, theirs) < bound
        else:
            np.testing.assert_array_equal(ours, theirs)


def assert_matches(model, *feeds, bound=1e-5, **options):
    ours, theirs = InferenceSession(serialized(model), **options), peer(model)
    for feed in feeds:
        assert_alike(ours.run(None, feed), theirs.run(None, feed), bound)
    return ours
