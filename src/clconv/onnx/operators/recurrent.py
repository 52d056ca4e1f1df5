"""Recurrent layers"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from ...core import activation
from ...core.activation import NAMED, SOFTPLUS, BuiltIn
from ...core.errors import ArgumentError
from ...core.layout import Array
from ...core.source import literal
from ...graph.builder import Graph
from ...graph.ir import Value
from ...graph.ops.recurrent import Recurrence
from ...ops.recurrent.cell import Cell
from .registry import along, operator

Direction: TypeAlias = Literal["forward", "reverse", "bidirectional"]
Names: TypeAlias = list[str] | None
Reals: TypeAlias = list[float] | None

_BACKWARDS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
_USUAL = {"rnn": ("tanh",), "gru": ("sigmoid", "tanh"), "lstm": ("sigmoid", "tanh", "tanh")}
_LONGEST = np.iinfo(np.int32).max


def _affine(alpha: float, beta: float) -> BuiltIn:
    return BuiltIn(f"{literal(alpha)} * x + {literal(beta)}", "affine", lambda x: alpha * x + beta)


def _hard_sigmoid(alpha: float, beta: float) -> BuiltIn:
    line = f"({_affine(alpha, beta).expression})"
    expression = f"{line} < 0 ? REAL(0.0) : {line} > 1 ? REAL(1.0) : {line}"
    return BuiltIn(expression, "hard_sigmoid", lambda x: np.clip(alpha * x + beta, 0, 1))


def _scaled_tanh(alpha: float, beta: float) -> BuiltIn:
    return BuiltIn(
        f"{literal(alpha)} * tanh({literal(beta)} * x)", "scaled_tanh", lambda x: alpha * np.tanh(beta * x)
    )


def _thresholded_relu(alpha: float) -> BuiltIn:
    return BuiltIn(
        f"x > {literal(alpha)} ? x : REAL(0.0)", "thresholded_relu", lambda x: np.where(x > alpha, x, 0)
    )


_SOFTSIGN = BuiltIn("x / (1 + fabs(x))", "softsign", lambda x: x / (1 + abs(x)))
#: What makes each activation, and the defaults of the alpha and the beta that it takes, if it does.
_ACTIVATIONS: dict[str, tuple[Callable[..., BuiltIn], tuple[float, ...]]] = {
    "relu": (lambda: NAMED["relu"], ()), "tanh": (lambda: NAMED["tanh"], ()), "sigmoid": (lambda: NAMED["sigmoid"], ()),
    "softsign": (lambda: _SOFTSIGN, ()), "softplus": (lambda: SOFTPLUS, ()), "elu": (activation.elu, (1.0,)),
    "leakyrelu": (activation.leaky_relu, (0.01,)), "thresholdedrelu": (_thresholded_relu, (1.0,)),
    "affine": (_affine, (1.0, 0.0)), "scaledtanh": (_scaled_tanh, (1.0, 1.0)),
    "hardsigmoid": (_hard_sigmoid, (0.2, 0.5)),
}  # fmt: skip


def _unknown_activation(attributes: Mapping[str, Any], constants: Mapping[int, Array]) -> str | None:
    unknown = [name for name in attributes.get("activations", ()) if name.lower() not in _ACTIVATIONS]
    return f"the activation {unknown[0]!r}" if unknown else None


TRAITS: dict[str, Any] = {"ignored": ("hidden_size",), "objection": _unknown_activation}


def cell_of(
    kind: Literal["rnn", "gru", "lstm"], direction: Direction, names: Names, alphas: Reals, betas: Reals, clip: float,
    **variant: bool,
) -> Cell:  # fmt: skip
    """Each activation that takes an alpha or a beta uses up the next one."""
    backwards, count = _BACKWARDS[direction], len(_USUAL[kind])
    given = [name.lower() for name in names or _USUAL[kind]]
    if len(given) not in (count, 2 * count):
        raise ArgumentError(f"it needs {count} activations for each direction, not {names}")
    if not clip > 0 or any(map(math.isnan, [*(alphas or ()), *(betas or ())])):
        raise ArgumentError(
            "its clip must be positive, and its activations' alphas and betas must be numbers"
        )
    parameters, functions = (iter(alphas or ()), iter(betas or ())), []
    for make, defaults in map(_ACTIVATIONS.__getitem__, given):
        functions.append(
            make(*(next(left, usual) for left, usual in zip(parameters, defaults, strict=False)))
        )
    by_direction = (tuple(functions[:count]), tuple(functions[-count:]))[: len(backwards)]
    return Cell(kind, backwards, by_direction, clip, **variant)


def recur(
    g: Graph, cell: Cell, x: Value, w: Value, r: Value, b: Value | None, lengths: Value | None,
    initial: Sequence[Value | None], peepholes: Value | None = None, *, batch_first: bool = False,
) -> list[Value]:  # fmt: skip
    """The hidden state at every step, and then each state at the end. The arguments have ONNX's shapes."""
    if x.ndim != 3 or r.ndim != 3:
        raise ArgumentError("its input and its weights must each have three axes")
    if batch_first:
        x, *initial = g.transpose(x, (1, 0, 2)), *(s and g.transpose(s, (1, 0, 2)) for s in initial)
    (steps, batch, features), ways, hidden = x.shape, len(cell.backwards), r.shape[2]
    width, state = cell.gates * hidden, (ways, batch, hidden)
    for name, value, shape in (
        ("W", w, (ways, width, features)), ("R", r, (ways, width, hidden)), ("B", b, (ways, 2 * width)),
        ("sequence_lens", lengths, (batch,)), ("P", peepholes, (ways, 3 * hidden)),
        *(("initial state", s, state) for s in initial),
    ):  # fmt: skip
        if value is not None and value.shape != shape:
            raise ArgumentError(f"its {name} has shape {value.shape}, and must have {shape}")

    names = ("hidden", "cell")[: len(initial)]
    inputs = {
        f"initial_{name}": g.full(state, 0, x.dtype) if s is None else g.cast(s, x.dtype)
        for name, s in zip(names, initial, strict=True)
    }
    if steps and math.prod(state):
        biases = g.full((ways, 2 * width), 0, x.dtype) if b is None else g.cast(b, x.dtype)
        of_input, of_state = g.slice(biases, along(1, 0, width)), g.slice(biases, along(1, width, None))
        if cell.resets_after:  # the reset gate scales this bias too, so it cannot join the input's
            inputs["bias"] = g.slice(of_state, along(1, 2 * hidden, None))
            of_state = g.concat(
                [g.slice(of_state, along(1, 0, 2 * hidden)), g.full((ways, hidden), 0, x.dtype)], 1
            )
        if peepholes is not None:
            inputs["peepholes"] = g.reshape(g.cast(peepholes, x.dtype), (ways, 3, hidden))
        gates = g.linear(x, g.reshape(w, (ways * width, features)), g.reshape(of_input + of_state, [-1]))
        inputs = {
            "gates": g.reshape(gates, (steps, batch, ways, cell.gates, hidden)),
            "weight": g.reshape(g.cast(r, x.dtype), (ways, cell.gates, hidden, hidden)),
            "lengths": g.full([batch], _LONGEST, np.int32) if lengths is None else g.cast(lengths, np.int32),
        } | inputs
        shapes = {"output": (steps, batch, ways, hidden)} | {f"final_{name}": state for name in names}
        y, *ends = g.add_many(Recurrence(cell), inputs, {name: (shapes[name], x.dtype) for name in shapes})
    else:
        y, ends = g.full((steps, batch, ways, hidden), 0, x.dtype), [g.full(state, 0, x.dtype)] * len(names)
    if batch_first:
        return [g.transpose(y, (1, 0, 2, 3)), *(g.transpose(s, (1, 0, 2)) for s in ends)]
    return [g.transpose(y, (0, 2, 1, 3)), *ends]


@operator("RNN", **TRAITS)
def rnn(
    g: Graph, x: Value, w: Value, r: Value, b: Value | None = None, sequence_lens: Value | None = None,
    initial_h: Value | None = None, *, direction: Direction = "forward", layout: int = 0, activations: Names = None,
    activation_alpha: Reals = None, activation_beta: Reals = None, clip: float = math.inf,
) -> list[Value]:  # fmt: skip
    cell = cell_of("rnn", direction, activations, activation_alpha, activation_beta, clip)
    return recur(g, cell, x, w, r, b, sequence_lens, [initial_h], batch_first=bool(layout))


@operator("GRU", **TRAITS)
def gru(
    g: Graph, x: Value, w: Value, r: Value, b: Value | None = None, sequence_lens: Value | None = None,
    initial_h: Value | None = None, *, direction: Direction = "forward", layout: int = 0, activations: Names = None,
    activation_alpha: Reals = None, activation_beta: Reals = None, clip: float = math.inf,
    linear_before_reset: int = 0,
) -> list[Value]:  # fmt: skip
    cell = cell_of(
        "gru",
        direction,
        activations,
        activation_alpha,
        activation_beta,
        clip,
        resets_after=bool(linear_before_reset),
    )
    return recur(g, cell, x, w, r, b, sequence_lens, [initial_h], batch_first=bool(layout))


@operator("LSTM", **TRAITS)
def lstm(
    g: Graph, x: Value, w: Value, r: Value, b: Value | None = None, sequence_lens: Value | None = None,
    initial_h: Value | None = None, initial_c: Value | None = None, peepholes: Value | None = None,
    *, direction: Direction = "forward", layout: int = 0, activations: Names = None, activation_alpha: Reals = None,
    activation_beta: Reals = None, clip: float = math.inf, input_forget: int = 0,
) -> list[Value]:  # fmt: skip
    cell = cell_of(
        "lstm",
        direction,
        activations,
        activation_alpha,
        activation_beta,
        clip,
        couples_gates=bool(input_forget),
    )
    return recur(
        g, cell, x, w, r, b, sequence_lens, [initial_h, initial_c], peepholes, batch_first=bool(layout)
    )
