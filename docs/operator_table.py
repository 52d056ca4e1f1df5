"""Writes the table of operators in onnx.md from the code. With --check, it only fails if the table is out of date."""

import re
import sys
from pathlib import Path

from clconv.onnx.operators import FAMILIES, OPERATORS
from clconv.onnx.operators.shapes import BORDER

PAGE = Path(__file__).with_name("onnx.md")
START, END = "<!-- operators: written by operator_table.py -->", "<!-- end of operators -->"


def table():
    operators = {name: operator for name, operator in OPERATORS.items() if name != BORDER}
    lines = ["| Family | Operators |", "|---|---|"]
    for family in FAMILIES:
        names = sorted(name for name, operator in operators.items() if operator.family == family.__name__)
        lines.append(f"| {family.__doc__} | {', '.join(names)} |")
    lines += [
        "| Constants, branches and loops | Constant, If, Loop, Scan, and the model's own functions |",
        "",
    ]

    alike = {("condition", ""): ["If"], ("", "No `sequence_lens` in opset 8."): ["Scan"]}
    for name, operator in sorted(operators.items()):
        known = ", ".join(operator.inputs[place] for place in operator.known)
        if known or operator.limit:
            alike.setdefault((known, operator.limit), []).append(name)
    lines += ["| Operator | Inputs that the host must know | Limits |", "|---|---|---|"]
    for (known, limit), names in sorted(alike.items(), key=lambda item: item[1]):
        lines.append(f"| {', '.join(names)} | {known} | {limit} |")
    return "\n".join([START, *lines, END])


if __name__ == "__main__":
    before = PAGE.read_text(encoding="utf-8")
    after, count = re.subn(f"{START}.*{END}", lambda _: table(), before, flags=re.DOTALL)
    if not count or ("--check" in sys.argv and after != before):
        sys.exit(f"the table in {PAGE.name} is out of date: run python docs/operator_table.py")
    if after != before:
        PAGE.write_text(after, encoding="utf-8")
