"""Recurrent layers, unrolled"""

from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeAlias

import numpy as np

from ...core.errors import UnsupportedError
from ...core.layout import Array
from ...graph.builder import Graph
from ...graph.ir import Value
from .registry import along, operator

_Direction: TypeAlias = Literal["forward", "reverse", "bidirectional"]
#: From the direction's number, the input's share of the gates and the states, to the new states.
_Step: TypeAlias = Callable[[int, Value, list[Value]], list[Value]]

_MOST_STEPS = 4096
_LIMIT = f"The default activations, and no `clip` or `input_forget`. Up to {_MOST_STEPS:,} steps."


def _only(*usual: str) -> Callable[[Mapping[str, Any], Mapping[int, Array]], str | None]:
    def objection(attributes: Mapping[str, Any], constants: Mapping[int, Array]) -> str | None:
        given = attributes.get("activations", [])
        return (
            None
            if tuple(name.lower() for name in given) in ((), usual, usual * 2)
            else f"activations={given}"
        )

    return objection


def _traits(*activations: str) -> dict[str, Any]:
    ignored = "hidden_size", "activations", "activation_alpha", "activation_beta"
    return {"ignored": ignored, "objection": _only(*activations), "limit": _LIMIT}


def _parts(g: Graph, x: Value, count: int) -> list[Value]:
    """Equal parts of the last axis."""
    each = x.shape[-1] // count
    return [g.slice(x, along(x.ndim - 1, index * each, (index + 1) * each)) for index in range(count)]


def _biases(g: Graph, b: Value | None, r: Value, way: int) -> list[Value]:
    """One direction's biases: that of the input and that of the hidden state."""
    return _parts(g, g.full([2 * r.shape[1]], 0, r.dtype) if b is None else g.gather(b, way, 0), 2)


def _unroll(
    g: Graph, x: Value, w: Value, r: Value, b: Value | None, lengths: Value | None, initial: list[Value | None],
    direction: _Direction, batch_first: bool, step: _Step,
) -> list[Value]:  # fmt: skip
    """The first state at every step, and then each state at the end."""
    if batch_first:
        x, *initial = g.transpose(x, (1, 0, 2)), *(s and g.transpose(s, (1, 0, 2)) for s in initial)
    (steps, batch, _), hidden = x.shape, r.shape[2]
    if steps > _MOST_STEPS:
        raise UnsupportedError(
            f"it has {steps:,} steps, and the limit is {_MOST_STEPS:,}; split the sequence"
        )
    ways = {"forward": [1], "reverse": [-1], "bidirectional": [1, -1]}[direction]
    sequences, finals = [], []
    for way, sense in enumerate(ways):
        inputs = g.linear(x, g.gather(w, way, 0), _biases(g, b, r, way)[0])
        states = [g.full((batch, hidden), 0, x.dtype) if s is None else g.gather(s, way, 0) for s in initial]
        seen = []
        for time in range(steps)[::sense]:
            is_live = (
                np.True_ if lengths is None else g.apply("greater", g.reshape(lengths, (batch, 1)), time)
            )
            after = step(way, g.gather(inputs, time, 0), states)
            if lengths is not None:
                after = [g.where(is_live, new, old) for new, old in zip(after, states, strict=True)]
            states = after
            shown = states[0] if lengths is None else g.where(is_live, states[0], 0)
            seen.append(g.reshape(shown, (1, 1, batch, hidden)))
        sequences.append(g.concat(seen[::sense], 0))
        finals.append([g.reshape(state, (1, batch, hidden)) for state in states])
    y, ends = g.concat(sequences, 1), [g.concat(parts, 0) for parts in zip(*finals, strict=True)]
    return (
        [g.transpose(y, (2, 0, 1, 3)), *(g.transpose(s, (1, 0, 2)) for s in ends)]
        if batch_first
        else [y, *ends]
    )


@operator("RNN", **_traits("tanh"))
def rnn(
    g: Graph, x: Value, w: Value, r: Value, b: Value | None = None, sequence_lens: Value | None = None,
    initial_h: Value | None = None, *, direction: _Direction = "forward", layout: int = 0,
) -> list[Value]:  # fmt: skip
    def step(way: int, given: Value, states: list[Value]) -> list[Value]:
        return [g.apply("tanh", given + g.linear(states[0], g.gather(r, way, 0), _biases(g, b, r, way)[1]))]

    return _unroll(g, x, w, r, b, sequence_lens, [initial_h], direction, bool(layout), step)


@operator("GRU", **_traits("sigmoid", "tanh"))
def gru(
    g: Graph, x: Value, w: Value, r: Value, b: Value | None = None, sequence_lens: Value | None = None,
    initial_h: Value | None = None, *, direction: _Direction = "forward", layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Value]:  # fmt: skip
    def step(way: int, given: Value, states: list[Value]) -> list[Value]:
        (state,), weight, bias = states, g.gather(r, way, 0), _biases(g, b, r, way)[1]
        from_input, from_state = _parts(g, given, 3), _parts(g, g.linear(state, weight, bias), 3)
        update, reset = (g.apply("sigmoid", from_input[gate] + from_state[gate]) for gate in (0, 1))
        if linear_before_reset:
            recalled = reset * from_state[2]
        else:
            last = [slice(2 * r.shape[2], None)]
            recalled = g.linear(reset * state, g.slice(weight, last), g.slice(bias, last))
        return [(1 - update) * g.apply("tanh", from_input[2] + recalled) + update * state]

    return _unroll(g, x, w, r, b, sequence_lens, [initial_h], direction, bool(layout), step)


@operator("LSTM", **_traits("sigmoid", "tanh", "tanh"))
def lstm(
    g: Graph, x: Value, w: Value, r: Value, b: Value | None = None, sequence_lens: Value | None = None,
    initial_h: Value | None = None, initial_c: Value | None = None, peepholes: Value | None = None,
    *, direction: _Direction = "forward", layout: int = 0, input_forget: Literal[0] = 0,
) -> list[Value]:  # fmt: skip
    def step(way: int, given: Value, states: list[Value]) -> list[Value]:
        state, cell = states
        gates = _parts(g, given + g.linear(state, g.gather(r, way, 0), _biases(g, b, r, way)[1]), 4)

        def gate(index: int, seen: Value) -> Value:
            if peepholes is None:
                return g.apply("sigmoid", gates[index])
            return g.apply("sigmoid", gates[index] + _parts(g, g.gather(peepholes, way, 0), 3)[index] * seen)

        cell = gate(2, cell) * cell + gate(0, cell) * g.apply("tanh", gates[3])
        return [gate(1, cell) * g.apply("tanh", cell), cell]

    return _unroll(g, x, w, r, b, sequence_lens, [initial_h, initial_c], direction, bool(layout), step)
