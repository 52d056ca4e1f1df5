"""Describes a model, its results and its profile, as data and as text."""

import math
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from ...core.errors import ArgumentError, FileError
from ...core.layout import Array
from ...graph import LayerTime
from ...onnx import NodeArg
from .. import terminal
from .sources import Job

_LONGEST_LABEL = 48
_PROBABILITY_SLACK = 0.01


def read_labels(path: Path) -> list[str]:
    """One class name to a line. Blank lines count as classes, except at the end."""
    not_utf8 = f"{path} is not UTF-8 text; save it as UTF-8, with one class name to a line"
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise FileError(not_utf8) from None
    if "\0" in text:  # UTF-16 without a byte order mark decodes without an error
        raise FileError(not_utf8)
    if not text.strip():
        raise FileError(f"{path} holds no labels; give one class name to a line")
    return [line.strip() for line in text.rstrip().split("\n")]


def show_model(inputs: list[NodeArg], outputs: list[NodeArg], as_json: bool) -> None:
    ends = {"inputs": inputs, "outputs": outputs}
    if as_json:
        terminal.print_json({role: [asdict(x) for x in values] for role, values in ends.items()})
    else:
        rows = [[role[:-1], x.name, x.type, _shape(x.shape)] for role, values in ends.items() for x in values]
        terminal.print_table(rows, 4)


def result(
    job: Job, arrays: dict[str, Array], place: dict[str, Path], top: int | None, labels: list[str],
    layers: list[LayerTime] | None,
) -> dict[str, Any]:  # fmt: skip
    report: dict[str, Any] = {
        "inputs": {name: str(source) for name, source in job.items()},
        "outputs": [
            {
                "name": name,
                "type": a.dtype.name,
                "shape": a.shape,
                "file": str(place[name]) if place else None,
            }
            for name, a in arrays.items()
        ],
    }
    if top:
        report["top"] = [_best(row, top, labels) for row in _rows(*next(iter(arrays.items())), labels)]
    if layers is not None:
        report["profile"] = [layer._asdict() for layer in layers]
    return report


def _rows(name: str, array: Array, labels: list[str]) -> Array:
    """The classes lie along the last axis that is longer than 1. The first axis is the batch."""
    classes = next((n for n in reversed(array.shape[min(array.ndim - 1, 1) :]) if n != 1), 1)
    if not array.size:
        raise ArgumentError(f"--top has nothing to rank: the output {name!r} has shape {array.shape}")
    if labels and len(labels) != classes:
        raise ArgumentError(
            f"the output {name!r} has {classes} classes, but --labels has {len(labels)} lines"
        )
    return array.reshape(-1, classes).astype(np.float64)


def _best(scores: Array, count: int, labels: list[str]) -> list[dict[str, Any]]:
    """Scores that are not probabilities yet are taken as logits."""
    with np.errstate(all="ignore"):
        is_distribution = scores.min() >= 0 and abs(scores.sum() - 1) < _PROBABILITY_SLACK
        odds = scores if is_distribution else np.exp(scores - scores.max())
        shares = odds / odds.sum()

    def number(value: float) -> float | None:  # JSON has no NaN
        return float(value) if math.isfinite(value) else None

    return [
        {
            "class": i,
            "label": labels[i] if labels else None,
            "score": number(scores[i]),
            "probability": number(shares[i]),
        }
        for i in np.argsort(-scores, kind="stable")[:count].tolist()
    ]


def show_result(report: dict[str, Any], *, headed: bool) -> None:
    if headed:
        print(terminal.printable(f"{', '.join(dict.fromkeys(report['inputs'].values()))}:"))
    rows = [[x["name"], x["type"], _shape(x["shape"]), x["file"] or ""] for x in report["outputs"]]
    terminal.print_table(rows, 4)
    for best in report.get("top", ()):
        print()
        table = [
            [str(x["class"]), x["label"] or "", _number(x["score"], ".4g"), _number(x["probability"], ".1%")]
            for x in best
        ]
        terminal.print_table([["class", "", "score", "probability"], *table], 2)
    if "profile" in report:
        _show_profile(report["profile"])
    if headed:
        print()


def _show_profile(layers: list[dict[str, Any]]) -> None:
    total = sum(layer["seconds"] for layer in layers)

    def timed(seconds: float) -> list[str]:
        return [f"{seconds * 1e3:.3f}", f"{seconds / (total or 1):.1%}"]

    by_operator = Counter[str]()
    table = [["layer", "operator", "algorithm", "shape", "ms", "share"]]
    for layer in layers:
        by_operator[layer["operator"]] += layer["seconds"]
        words = (
            layer["label"][-_LONGEST_LABEL:],
            layer["operator"],
            layer["algorithm"],
            _shape(layer["shape"]),
        )
        table.append([*words, *timed(layer["seconds"])])
    table.append([""])
    table += [["all", operator, "", "", *timed(seconds)] for operator, seconds in by_operator.most_common()]
    print()
    terminal.print_table([*table, ["total", "", "", "", *timed(total)]], 4)


def _number(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def _shape(shape: Any) -> str:
    return f"({', '.join('?' if n is None else str(n) for n in shape)})"
