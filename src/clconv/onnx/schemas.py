"""The inputs, outputs and attributes that ONNX's operators have in each opset.

They come from `schemas.json`, which `tools/onnx_schemas.py` writes, so that the onnx package need not be imported. The
package is asked only about an operator or an opset that the file lacks.
"""

import json
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, cast

TABLE = Path(__file__).with_name("schemas.json")


class Schema(NamedTuple):
    name: str
    since_version: int
    #: The name of each input, with "?" after that of an optional one. The last may stand for several.
    inputs: list[str]
    outputs: list[str]
    min_input: int
    max_input: int
    max_output: int
    #: By name, the number of each one's type in `AttributeProto`.
    attributes: dict[str, int]
    required: list[str]


@cache
def standard_schema(name: str, opset: int) -> Schema | None:
    """None if ONNX has no such operator in that opset."""
    table = _table()
    if opset > table["opset"] or name not in table["operators"]:
        return from_package(name, opset)
    return next((Schema(name, *row) for row in reversed(table["operators"][name]) if row[0] <= opset), None)


def newest_opset(wanted: int) -> int:
    """The newest that the table knows, or else, if that is less than `wanted`, that the onnx package does."""
    if wanted <= (known := int(_table()["opset"])):
        return known
    from onnx import defs

    return max(known, defs.onnx_opset_version())


def from_package(name: str, opset: int) -> Schema | None:
    from onnx import defs

    try:
        found = defs.get_schema(name, opset)
    except defs.SchemaError:
        return None
    optional = defs.OpSchema.FormalParameterOption.Optional
    attributes = dict(sorted(found.attributes.items()))
    return Schema(
        name, found.since_version, [x.name + "?" * (x.option == optional) for x in found.inputs],
        [x.name for x in found.outputs], found.min_input, found.max_input, found.max_output,
        {key: int(cast(Any, rule.type)) for key, rule in attributes.items()},
        [key for key, rule in attributes.items() if rule.required],
    )  # fmt: skip


@cache
def _table() -> Any:
    return json.loads(TABLE.read_bytes())
