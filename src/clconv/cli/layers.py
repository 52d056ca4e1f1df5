"""Lists of convolution layers, as `clconv bench`, `clconv tune` and the benchmarks read them."""

import csv
import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..core.errors import ArgumentError, FileError

_CPU_BATCH = 4
_MAX_FILE_BYTES = 2**20
_DEFAULTS = {"batch": 1, "stride": 1, "pad_h": 0, "pad_w": 0, "dilation": 1, "groups": 1}


class Layer(NamedTuple):
    """One row of a list. The fields are its columns."""

    set: str
    batch: int
    in_channels: int
    height: int
    width: int
    out_channels: int
    kernel_h: int
    kernel_w: int
    stride: int
    pad_h: int
    pad_w: int
    dilation: int
    groups: int

    def on(self, kind: str) -> "Layer":
        """A built-in layer as that kind of device runs it: the listed batch is a GPU's."""
        return self._replace(batch=min(self.batch, _CPU_BATCH)) if kind == "cpu" else self

    @property
    def input_shape(self) -> tuple[int, int, int, int]:
        return self.batch, self.in_channels, self.height, self.width

    @property
    def weight_shape(self) -> tuple[int, int, int, int]:
        return self.out_channels, self.in_channels // self.groups, self.kernel_h, self.kernel_w

    @property
    def padding(self) -> tuple[int, int]:
        return self.pad_h, self.pad_w

    @property
    def output_shape(self) -> tuple[int, int, int, int]:
        def along(size: int, taps: int, padding: int) -> int:
            return (size + 2 * padding - (taps - 1) * self.dilation - 1) // self.stride + 1

        size = along(self.height, self.kernel_h, self.pad_h), along(self.width, self.kernel_w, self.pad_w)
        return self.batch, self.out_channels, *size

    @property
    def flops(self) -> int:
        """Of the direct method: two for each product."""
        batch, channels, height, width = self.output_shape
        return 2 * batch * channels * height * width * self.weight_shape[1] * self.kernel_h * self.kernel_w

    def __str__(self) -> str:
        marks = {"s": self.stride, "d": self.dilation, "g": self.groups}
        return (
            f"{self.batch}x{self.in_channels}x{self.height}x{self.width} > {self.out_channels} "
            f"k{self.kernel_h}x{self.kernel_w}" + "".join(f" {mark}{n}" for mark, n in marks.items() if n > 1)
        )


def read_layers(path: str | os.PathLike[str] | None = None) -> list[Layer]:
    """The layers of a CSV file, or the built-in ones."""
    path = Path(__file__).with_name("layers.csv") if path is None else Path(path)
    text = _text(path)
    # Spreadsheets separate with semicolons where the comma marks decimals.
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader if "".join(row).strip()]
    except csv.Error as error:
        raise ArgumentError(f"{path}, line {reader.line_num}: {error}") from None
    if len(rows) < 2:
        raise ArgumentError(
            f"{path} lists no layers; give a header, {','.join(Layer._fields)}, and a row each"
        )
    header = [name.lower() for name in rows[0][1]]
    if missing := [name for name in Layer._fields[1:] if name not in header and name not in _DEFAULTS]:
        raise ArgumentError(f"{path} has no column {missing[0]!r}; the columns are {','.join(Layer._fields)}")
    # A misspelt column would quietly take its default.
    if odd := [name for name in header if name and (name not in Layer._fields or header.count(name) > 1)]:
        raise ArgumentError(
            f"{path} has an unknown or repeated column {odd[0]!r}; the columns are {','.join(Layer._fields)}"
        )
    return [_layer(f"{path}, line {line}", header, cells, path.stem) for line, cells in rows[1:]]


def in_sets(layers: list[Layer], names: Sequence[str]) -> list[Layer]:
    """Those in the named sets, each name one set or several with commas between. No name means all."""
    known = dict.fromkeys(layer.set for layer in layers)
    wanted = [part.strip() for name in names for part in name.split(",")]
    if unknown := [name for name in wanted if name not in known and name != "all"]:
        raise ArgumentError(f"--set {unknown[0]!r} is unknown; use all or some of {', '.join(known)}")
    return [layer for layer in layers if not wanted or "all" in wanted or layer.set in wanted]


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > _MAX_FILE_BYTES:
        raise ArgumentError(f"{path} is over 1 MiB, the most that a list of layers may be")
    return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", errors="replace")


def _layer(where: str, header: list[str], cells: list[str], default_set: str) -> Layer:
    if any(cells[len(header) :]):
        raise ArgumentError(f"{where} has {len(cells)} values, but the header has {len(header)}")
    row = dict(zip(header, cells, strict=False))
    numbers = []
    for name in Layer._fields[1:]:
        text, least = row.get(name) or str(_DEFAULTS.get(name, "")), 0 if name.startswith("pad") else 1
        if not (text.isdecimal() and len(text) < 10 and int(text) >= least):
            raise ArgumentError(
                f"{where}: {name} is {text[:40]!r}, not a whole number from {least} to 999999999"
            )
        numbers.append(int(text))
    layer = Layer(row.get("set") or default_set, *numbers)
    if layer.in_channels % layer.groups or layer.out_channels % layer.groups:
        raise ArgumentError(
            f"{where}: groups={layer.groups} must divide both counts of channels, "
            f"{layer.in_channels} and {layer.out_channels}"
        )
    if min(layer.output_shape) < 1:
        raise ArgumentError(f"{where}: the kernel of {layer} is larger than the padded input")
    return layer
