"""Writes src/clconv/onnx/schemas.json from the onnx package. Run it after adding an operator or an opset.

python tools/onnx_schemas.py
"""

import json

from clconv.onnx.loading import FIRST_OPSET, LAST_OPSET
from clconv.onnx.operators import OPERATORS
from clconv.onnx.schemas import TABLE, from_package
from clconv.onnx.subgraphs import BODIES


def versions(name, last_opset):
    """Each schema that the operator has had, as a row of the table."""
    schemas = filter(None, (from_package(name, opset) for opset in range(FIRST_OPSET, last_opset + 1)))
    return list({schema.since_version: schema[1:] for schema in schemas}.values())


def main():
    from onnx import defs

    opset = min(LAST_OPSET, defs.onnx_opset_version())
    found = {name: versions(name, opset) for name in sorted({*OPERATORS, *BODIES, "Constant"})}
    lines = (f'"{name}":{json.dumps(rows, separators=",:")}' for name, rows in found.items() if rows)
    TABLE.write_text(f'{{"opset":{opset},"operators":{{\n' + ",\n".join(lines) + "\n}}\n")


if __name__ == "__main__":
    main()
