"""The ONNX front end reads models without the onnx package's own code, and must agree with it."""

import json
import subprocess
import sys

import ml_dtypes  # noqa: F401 (teaches NumPy the name "bfloat16")
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import onnx_schemas
from clconv.onnx import schemas
from clconv.onnx.files import TYPES, read_tensor, type_number

SCRIPT = """
import sys, numpy as np, clconv.onnx
[y] = clconv.onnx.InferenceSession(sys.argv[1]).run(None, {"x": np.float32([-1, 2])})
print(y, sorted({"onnx", "ml_dtypes", "rich"} & sys.modules.keys()))
import onnx
print(clconv.onnx.InferenceSession(onnx.load(sys.argv[1])).get_inputs()[0].name)
"""


def test_the_table_of_schemas_is_the_packages():
    """As far as both go, since the installed package may be older or newer."""
    table = json.loads(schemas.TABLE.read_bytes())
    opset = min(table["opset"], onnx.defs.onnx_opset_version())
    for name, rows in table["operators"].items():
        known = [row for row in rows if row[0] <= opset]
        assert known == list(map(list, onnx_schemas.versions(name, opset))), name


@pytest.mark.parametrize(
    ("name", "opset"), [("Conv", 10), ("Conv", 11), ("Gelu", 19), ("StringConcat", 20), ("No", 9)]
)
def test_a_schema_is_found_for_its_opset(name, opset):
    assert schemas.standard_schema(name, opset) == schemas.from_package(name, opset)


@pytest.mark.parametrize("is_raw", [False, True])
@pytest.mark.parametrize("number", TYPES)
def test_tensors_are_read_as_the_package_reads_them(number, is_raw):
    dtype = helper.tensor_dtype_to_np_dtype(number)
    ends = np.iinfo(dtype) if dtype.kind in "iu" else None
    values = np.array([[ends.min, 0], [1, ends.max]] if ends else [[-1.5, 0], [1, np.inf]], dtype)
    tensor = helper.make_tensor("t", number, (2, 2), values.tobytes() if is_raw else values, raw=is_raw)
    found = read_tensor(tensor, None)
    assert (type_number(dtype), found.dtype, found.shape) == (number, dtype, (2, 2))
    assert found.tobytes() == values.tobytes() == numpy_helper.to_array(tensor).tobytes()


@pytest.mark.thorough
def test_a_session_imports_nothing_slow_and_leaves_the_package_usable(tmp_path):
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [2]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "relu", [x], [y])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), tmp_path / "relu.onnx")
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT, tmp_path / "relu.onnx"], text=True)
    assert printed.splitlines() == ["[0. 2.] []", "x"]
