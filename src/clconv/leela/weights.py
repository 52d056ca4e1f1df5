"""Reads the weight files of Leela Zero and of the earlier Leela engine."""

import gzip
import io
import math
import os
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..core.errors import ArgumentTypeError, FileError
from ..core.layout import Array
from .features import PLANES

#: About ten times a network of 40 blocks and 256 channels. A small gzip file can unpack to far more.
MAX_NUMBERS = 500_000_000
_MAX_LINE = 2**28
_MAX_LINES = 20_000
_EPSILON = 1e-5
#: gzip's signature, or the line with the version and then a number.
_START_OF_WEIGHTS = rb"\x1f\x8b|(\xef\xbb\xbf)?[12][ \t]*[\r\n]\s*[-+.\d]"
#: The lines of the input convolution, of a residual block, and of both heads.
_STEM_LINES, _BLOCK_LINES, _HEAD_LINES = 4, 8, 14


class Layer(NamedTuple):
    """A convolution or a linear layer."""

    weight: Array
    bias: Array
    #: A batch norm's factor for each output, which the graph engine folds in unless `precision="exact"`.
    #: It has a default, since older pickles end before it.
    scale: Array | None = None


@dataclass(frozen=True)
class ZeroWeights:
    """Leela Zero: a residual tower with a policy head and a value head."""

    board_size: int
    #: Version 2 files give the win rate for Black.
    rates_black: bool
    stem: Layer
    blocks: tuple[tuple[Layer, Layer], ...]
    policy: tuple[Layer, Layer]
    value: tuple[Layer, Layer, Layer]


@dataclass(frozen=True)
class EluWeights:
    """The earlier engine's value network: a chain of convolutions, then two linear layers."""

    board_size: int
    convolutions: tuple[Layer, ...]
    value: tuple[Layer, Layer]


class _Malformed(Exception):
    """A fault in a weights file. Its message is the end of a sentence about the file."""


def read_weights(path: str | os.PathLike[str]) -> ZeroWeights | EluWeights:
    """The content decides the format, not the name."""
    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(f"path must name a file of weights, not be a {type(path).__name__}")
    try:
        with Path(path).open("rb") as file:
            if file.peek(2)[:2] != b"PK":
                return _text_weights(file)
            with zipfile.ZipFile(file) as archive:
                if any(name.endswith(".npy") for name in archive.namelist()):
                    return _elu_weights(_archived_arrays(archive))
                with archive.open(_weights_in(archive)) as member:
                    return _text_weights(member)
    except MemoryError:
        raise
    except Exception as error:  # on damaged data, gzip, zipfile and NumPy raise errors of many kinds
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise FileError(f"cannot read Leela weights from {path}: {reason}") from None


def _weights_in(archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    """The one member that starts as weights do, among folders, a README or macOS's resource forks."""

    def starts_as_weights(member: zipfile.ZipInfo) -> bool:
        with archive.open(member) as file:
            return re.match(_START_OF_WEIGHTS, file.read(64)) is not None

    files = [member for member in archive.infolist() if not member.is_dir()]
    found = files if len(files) == 1 else list(filter(starts_as_weights, files))
    if not found:
        raise _Malformed("no file in this zip archive starts with a line that holds the version, 1 or 2")
    if len(found) > 1:
        names = ", ".join(member.filename for member in found[:3])
        raise _Malformed(f"this zip archive holds {len(found)} networks ({names}); unpack it and name one")
    return found[0]


def _text_weights(file: Any) -> ZeroWeights:
    """`file` is binary and has `peek`. Its text may be gzipped."""
    stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
    with io.TextIOWrapper(stream, "utf-8-sig", "backslashreplace") as text:
        return _zero_weights(text)


def _zero_weights(text: io.TextIOWrapper) -> ZeroWeights:
    version = text.readline(40).strip()
    if version not in ("1", "2"):
        raise _Malformed(f"the first line must be the version, 1 or 2, but is {version!r}")
    lines = _Lines(list(_numbers_by_line(text)))
    blocks, extra = divmod(len(lines.rows) - _STEM_LINES - _HEAD_LINES, _BLOCK_LINES)
    if blocks < 0 or extra:
        raise _Malformed(
            f"it has {len(lines.rows)} lines of numbers, but a network has {_STEM_LINES + _HEAD_LINES} and "
            f"{_BLOCK_LINES} more for each block; it may be cut short"
        )
    stem = lines.convolution(PLANES, 3)
    channels = len(stem.bias)
    tower = tuple(tuple(lines.convolution(channels, 3, channels) for _ in range(2)) for _ in range(blocks))
    policy = lines.convolution(channels, 1)
    points = lines.outputs() - 1
    size = _side(points, "the policy")
    policy_head = policy, lines.linear(len(policy.bias) * points)
    value = lines.convolution(channels, 1)
    hidden = lines.linear(len(value.bias) * points)
    value_head = value, hidden, lines.linear(len(hidden.bias), 1)
    return ZeroWeights(size, version == "2", stem, tuple((a, b) for a, b in tower), policy_head, value_head)


def _numbers_by_line(text: io.TextIOWrapper) -> Iterator[tuple[int, Array]]:
    total = 0
    for number, line in enumerate(iter(lambda: text.readline(_MAX_LINE), ""), 2):
        if len(line) == _MAX_LINE or number > _MAX_LINES:
            raise _Malformed(f"it is past the limits of {_MAX_LINES:,} lines of {_MAX_LINE:,} characters")
        if line.isspace():
            continue
        try:
            values = np.loadtxt([line], np.float32, comments=None, ndmin=1)
        except ValueError:
            raise _Malformed(f"line {number} holds something other than numbers") from None
        total += values.size
        _check_count(total)
        yield number, _finite(values, f"line {number}")


class _Lines:
    """Hands out a file's lines as layers. A layer's second line, its bias, tells how many outputs it has."""

    def __init__(self, rows: list[tuple[int, Array]]) -> None:
        self.rows, self._next = rows, 0

    def outputs(self) -> int:
        return self.rows[self._next + 1][1].size

    def linear(self, inputs: int, outputs: int | None = None) -> Layer:
        outputs = outputs or self.outputs()
        return Layer(self._take(outputs, inputs), self._take(outputs))

    def convolution(self, inputs: int, size: int, outputs: int | None = None) -> Layer:
        outputs = outputs or self.outputs()
        weight = self._take(outputs, inputs, size, size)
        bias, mean, variance = (self._take(outputs).astype(np.float64) for _ in range(3))
        where = f"line {self.rows[self._next - 1][0]}"
        if (variance + _EPSILON <= 0).any():
            raise _Malformed(f"{where} holds a negative variance")
        scale = 1 / np.sqrt(variance + _EPSILON)
        with np.errstate(over="ignore"):
            for part in abs(weight).max((1, 2, 3)) * scale, (bias - mean) * scale, bias - mean:
                _finite(part.astype(np.float32), f"the layer at {where}")
        return Layer(weight, (bias - mean).astype(np.float32), scale.astype(np.float32))

    def _take(self, *shape: int) -> Array:
        number, values = self.rows[self._next]
        if values.size != math.prod(shape):
            raise _Malformed(
                f"line {number} has {values.size:,} numbers, but its layer needs {' × '.join(map(str, shape))}"
            )
        self._next += 1
        return values.reshape(shape)


def _archived_arrays(archive: zipfile.ZipFile) -> dict[str, Array]:
    members = [m for m in archive.infolist() if re.fullmatch(r"val_(conv|ip)\d+_[wb]\.npy", m.filename)]
    _check_count(sum(member.file_size for member in members) // 4)
    arrays = {}
    for member in members:
        name = member.filename.removesuffix(".npy")
        try:
            array = np.lib.format.read_array(archive.open(member), allow_pickle=False)
        except MemoryError:
            raise _Malformed(f"{name} claims more numbers than it holds") from None
        if array.dtype.kind != "f":
            raise _Malformed(f"{name} holds {array.dtype}, not floats")
        with np.errstate(over="ignore"):
            arrays[name] = _finite(array.astype(np.float32), name)
    return arrays


def _elu_weights(arrays: dict[str, Array]) -> EluWeights:
    def layer(name: str, axes: int, inputs: int | None) -> Layer:
        for key in (f"{name}_w", f"{name}_b"):
            if key not in arrays:
                raise _Malformed(f"it has no array named {key}")
        weight, bias = arrays[f"{name}_w"], arrays[f"{name}_b"]
        fits = weight.ndim == axes and weight.size and bias.shape == weight.shape[:1]
        if not fits or inputs not in (None, weight.shape[1]) or not all(n % 2 for n in weight.shape[2:]):
            raise _Malformed(f"{name} has weights {weight.shape} and bias {bias.shape}, which do not fit")
        return Layer(weight, bias)

    chain = [layer("val_conv1", 4, None)]
    while f"val_conv{len(chain) + 1}_w" in arrays:
        chain.append(layer(f"val_conv{len(chain) + 1}", 4, len(chain[-1].bias)))
    hidden = layer(f"val_ip{len(chain) + 1}", 2, None)
    last = layer(f"val_ip{len(chain) + 2}", 2, len(hidden.bias))
    if len(chain[-1].bias) != 1 or len(last.bias) != 1:
        raise _Malformed("its last convolution and its last linear layer must each have one output")
    return EluWeights(_side(hidden.weight.shape[1], "the value head"), tuple(chain), (hidden, last))


def _side(points: int, part: str) -> int:
    side = math.isqrt(points)
    if side < 2 or side * side != points:
        raise _Malformed(f"{part} covers {points} points, which make no square board")
    return side


def _finite(values: Array, where: str) -> Array:
    if not np.isfinite(values).all():
        raise _Malformed(f"{where} holds a NaN or an infinity")
    return values


def _check_count(numbers: int) -> None:
    if numbers > MAX_NUMBERS:
        raise _Malformed(f"it is past the limit of {MAX_NUMBERS:,} numbers")
