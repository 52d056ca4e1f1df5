"""Lists of convolution layers, as `clconv bench`, `clconv tune` and the benchmarks read them."""

import csv
import difflib
import io
import math
import os
import re
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from ..core.errors import ArgumentError, FileError
from ..core.layout import Shape
from ..core.window import Window, Windows
from . import terminal

#: The built-in layers that run only if their set is named.
_MORE_LAYERS = Path(__file__).with_name("more_layers.csv")
#: The largest batch of a built-in layer on a CPU, by its rank.
_CPU_BATCH = {1: 1, 2: 4, 3: 1}
_MAX_FILE_BYTES = 2**20
_DEFAULTS = {"batch": 1, "stride": 1, "pad_h": 0, "pad_w": 0, "dilation": 1, "groups": 1}
_DEPTH_DEFAULTS = {"stride_d": 1, "pad_d": 0, "dilation_d": 1}
_REQUIRED = "in_channels", "height", "width", "out_channels", "kernel_h", "kernel_w"
#: Other programs' names for what the optional columns hold.
_SHAPING_NAMES = r"(stride|pad|padding|dilation)s?(_?[hwxy]|_height|_width)?|batch_?size|n"
_MAX_TITLE_ROWS = 20

#: A row's line number and cells.
_Row = tuple[int, list[str]]


class Layer(NamedTuple):
    """One row of a list. The fields but `rank` are its columns. `stride` and `dilation` are for height and width."""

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
    depth: int = 1
    kernel_d: int = 1
    stride_d: int = 1
    pad_d: int = 0
    dilation_d: int = 1
    #: The number of spatial axes. A signal has only the width.
    rank: int = 2

    def on(self, kind: str) -> "Layer":
        """A built-in layer as that kind of device runs it: the listed batch is a GPU's."""
        return self._replace(batch=min(self.batch, _CPU_BATCH[self.rank])) if kind == "cpu" else self

    @property
    def windows(self) -> Windows:
        return (
            Window(self.kernel_d, self.stride_d, self.dilation_d, padding=(self.pad_d, self.pad_d)),
            Window(self.kernel_h, self.stride, self.dilation, padding=(self.pad_h, self.pad_h)),
            Window(self.kernel_w, self.stride, self.dilation, padding=(self.pad_w, self.pad_w)),
        )[-self.rank :]

    @property
    def geometry(self) -> tuple[Shape, Shape, Shape, int]:
        """The stride, padding, dilation and groups, as PyTorch's and clconv's convolutions take them."""
        _, stride, dilation, padding = zip(*self.windows, strict=True)
        return stride, tuple(before for before, _ in padding), dilation, self.groups

    @property
    def input_shape(self) -> Shape:
        return self.batch, self.in_channels, *(self.depth, self.height, self.width)[-self.rank :]

    @property
    def weight_shape(self) -> Shape:
        return self.out_channels, self.in_channels // self.groups, *(window.size for window in self.windows)

    @property
    def output_shape(self) -> Shape:
        return self.batch, self.out_channels, *map(Window.output_size, self.windows, self.input_shape[2:])

    @property
    def flops(self) -> int:
        """The operations of a direct convolution: two for each multiply-add."""
        return 2 * math.prod(self.output_shape) * math.prod(self.weight_shape[1:])

    def __str__(self) -> str:
        def joined(values: Sequence[int]) -> str:
            return "x".join(map(str, values))

        stride, _, dilation, groups = self.geometry
        text = f"{joined(self.input_shape)} > {self.out_channels} k{joined(self.weight_shape[2:])}"
        for mark, values in ("s", stride), ("d", dilation), ("g", (groups,)):
            if max(values) > 1:
                text += f" {mark}{joined(values) if len(set(values)) > 1 else values[0]}"
        return text


#: A list with the column "kernel_d" has the longer format, whose layers may be of any rank.
_COLUMNS = Layer._fields[: Layer._fields.index("rank")]
_IMAGE_COLUMNS = _COLUMNS[: _COLUMNS.index("depth")]


def chosen_layers(path: str | os.PathLike[str] | None, sets: Sequence[str], kind: str) -> list[Layer]:
    """Those of a file, or the built-in ones as that kind of device runs them, in the named sets."""
    if path is not None:
        return in_sets(read_layers(path), sets)
    return [layer.on(kind) for layer in in_sets(read_layers(), sets, read_layers(_MORE_LAYERS))]


def read_layers(path: str | os.PathLike[str] | None = None) -> list[Layer]:
    """The layers of a CSV file, or the 50 built-in ones that run by default."""
    path = Path(__file__).with_name("layers.csv") if path is None else Path(path)
    header, rows = _table(path)
    columns, required = (
        (_COLUMNS, (*_REQUIRED, "depth")) if "kernel_d" in header else (_IMAGE_COLUMNS, _REQUIRED)
    )
    if missing := [name for name in required if name not in header]:
        raise ArgumentError(f"{path} has no column {missing[0]!r}; the columns are {','.join(columns)}")
    extra = [name for name in dict.fromkeys(header) if name and name not in columns]
    repeated = [name for name in columns if header.count(name) > 1]
    if odd := repeated or [name for name in extra if _looks_misspelt(name, header, rows)]:
        raise ArgumentError(
            f"{path} has an unknown or repeated column {odd[0]!r}; the columns are {','.join(columns)}, "
            "and others are ignored if their names are unlike these"
        )
    layers = [_layer(f"{path}, line {line}", columns, header, cells, path.stem) for line, cells in rows]
    if extra:
        terminal.complain(f"{path}: note: these columns are ignored: {', '.join(extra)}")
    return layers


def in_sets(layers: list[Layer], names: Sequence[str], on_request: Sequence[Layer] = ()) -> list[Layer]:
    """Those in the named sets, each name one set or several with commas between.

    No name, or "all", means all of `layers`. Those `on_request` come only if their own set is named.
    """
    known = dict.fromkeys(layer.set for layer in (*layers, *on_request))
    wanted = [part.strip() for name in names for part in name.split(",")]
    if unknown := [name for name in wanted if name not in known and name != "all"]:
        raise ArgumentError(f"--set {unknown[0]!r} is unknown; use all or some of {', '.join(known)}")
    chosen = [layer for layer in layers if not wanted or "all" in wanted or layer.set in wanted]
    return chosen + [layer for layer in on_request if layer.set in wanted]


def _table(path: Path) -> tuple[list[str], list[_Row]]:
    """The columns' names, and the rows below them. A title, or Excel's `sep=` line, may stand above the header."""
    text = _text(path)
    declared = re.match(r'"?sep=([^\r\n"])', text, re.IGNORECASE)
    # Spreadsheets separate with semicolons where the comma marks decimals.
    tables = [_rows(path, text, delimiter) for delimiter in (declared[1] if declared else ",;\t")]
    headers = [(rows, at, _names(row[1])) for rows in tables for at, row in enumerate(rows[:_MAX_TITLE_ROWS])]
    rows, at, header = max(
        headers, key=lambda found: len(set(found[2]) & set(_REQUIRED)), default=([], 0, [])
    )
    if not rows[at + 1 :]:
        raise ArgumentError(
            f"{path} lists no layers; give a header, {','.join(_IMAGE_COLUMNS)}, and a row each"
        )
    return header, rows[at + 1 :]


def _rows(path: Path, text: str, delimiter: str) -> list[_Row]:
    reader = csv.reader(
        io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=delimiter != " "
    )
    try:
        return [(reader.line_num, [cell.strip() for cell in row]) for row in reader if "".join(row).strip()]
    except csv.Error as error:
        raise ArgumentError(f"{path}, line {reader.line_num}: {error}") from None


def _names(cells: list[str]) -> list[str]:
    """Reads "In Channels" as in_channels, and drops the "#" with which NumPy starts a header."""
    return [re.sub(r"[\s-]+", "_", cell.lstrip("# ").lower()) for cell in cells]


def _looks_misspelt(name: str, header: list[str], rows: list[_Row]) -> bool:
    """Whether an unknown column, such as "strides" or "padding", may be meant to shape the layers.

    Ignoring such a column would quietly measure other layers than the user's.
    """
    optional = _DEFAULTS | _DEPTH_DEFAULTS if "kernel_d" in header else _DEFAULTS
    absent = [column for column in optional if column not in header]
    if difflib.get_close_matches(name, absent, cutoff=0.75) or re.fullmatch(_SHAPING_NAMES, name):
        return True
    at = header.index(name)
    has_counts = any(_whole_number(cells[at]) is not None for _, cells in rows if at < len(cells))
    return has_counts and any(column.partition("_")[0].rstrip("s") in name for column in absent)


def _whole_number(text: str) -> int | None:
    """Takes 4, 4.0, 4,0 and 4.0e+00, up to nine digits."""
    if not re.fullmatch(r"\+?\d+([.,]\d*)?([eE][+-]?\d{1,3})?", text):
        return None
    number = Decimal(text.replace(",", "."))
    return int(number) if number < 10**9 and number == int(number) else None


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > _MAX_FILE_BYTES:
        raise ArgumentError(f"{path} is over 1 MiB, the most that a list of layers may be")
    return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", errors="replace")


def _layer(
    where: str, columns: Sequence[str], header: list[str], cells: list[str], default_set: str
) -> Layer:
    if any(cells[len(header) :]):
        raise ArgumentError(f"{where} has {len(cells)} values, but the header has {len(header)}")
    row = dict(zip(header, cells, strict=False))
    numbers, defaults = [], _DEFAULTS | _DEPTH_DEFAULTS
    for name in columns[1:]:
        text, least = row.get(name) or str(defaults.get(name, "")), 0 if name.startswith("pad") else 1
        if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text):
            raise ArgumentError(
                f"{where}: {name} is {text!r}, whose mark may part thousands or decimals; write it without one"
            )
        if (number := _whole_number(text)) is None or number < least:
            raise ArgumentError(
                f"{where}: {name} is {text[:40]!r}, not a whole number from {least} to 999999999"
            )
        numbers.append(number)
    if "\N{REPLACEMENT CHARACTER}" in row.get("set", ""):
        raise ArgumentError(f"{where}: the name of the set is not UTF-8 text; save the file as UTF-8")
    layer = Layer(row.get("set") or default_set, *numbers)
    if "kernel_d" in columns:
        is_flat = (layer.depth, layer.kernel_d, layer.pad_d) == (1, 1, 0)
        is_line = is_flat and (layer.height, layer.kernel_h, layer.pad_h) == (1, 1, 0)
        layer = layer._replace(rank=3 - is_flat - is_line)
    if layer.in_channels % layer.groups or layer.out_channels % layer.groups:
        raise ArgumentError(
            f"{where}: groups={layer.groups} must divide both counts of channels, "
            f"{layer.in_channels} and {layer.out_channels}"
        )
    if min(layer.output_shape) < 1:
        raise ArgumentError(f"{where}: the kernel of {layer} is larger than the padded input")
    return layer
