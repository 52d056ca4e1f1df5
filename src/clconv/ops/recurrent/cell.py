"""What one step of a recurrent layer computes, and a float64 reference for a whole sequence.

The input's share of every gate, with the biases, is one matrix product over all steps, which the caller does first.
The equations and the order of the gates are those of ONNX's RNN, GRU and LSTM. The operands, all dense, are:

    gates                       (steps, batch, directions, gates, hidden)    the input's share
    weight                      (directions, gates, hidden, hidden)          by output unit, and then by state unit
    lengths                     (batch,)                                     int32; later steps leave the states alone
    initial_hidden              (directions, batch, hidden)
    initial_cell                the same, for an LSTM
    peepholes                   (directions, 3, hidden)                      optional, for an LSTM
    bias                        (directions, hidden)                         for a GRU that resets after its product
    output                      (steps, batch, directions, hidden)           zero past a sequence's length
    final_hidden, final_cell    as the initial ones; zero for a sequence of no steps, as in onnxruntime
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ...core.activation import BuiltIn
from ...core.layout import Array


@dataclass(frozen=True)
class Cell:
    kind: Literal["rnn", "gru", "lstm"]
    #: For each direction, whether it goes from the last step to the first.
    backwards: tuple[bool, ...]
    #: For each direction, the functions that ONNX calls f, g and h. An RNN has one, and a GRU two.
    activations: tuple[tuple[BuiltIn, ...], ...]
    #: The bound on the magnitude of what f and g are given.
    clip: float = math.inf
    #: For a GRU: whether the reset gate scales the state's product, as in cuDNN and PyTorch, and not the state.
    resets_after: bool = False
    #: For an LSTM: whether the forget gate is one minus the input gate.
    couples_gates: bool = False
    #: For an LSTM: whether each sequence's state is rounded to 256 levels before its product, as
    #: DynamicQuantizeLinear would round it.
    quantises_state: bool = False

    @property
    def gates(self) -> int:
        return {"rnn": 1, "gru": 3, "lstm": 4}[self.kind]

    @property
    def phases(self) -> int:
        """The parts of a step. Each needs the one before to be complete for all of a sequence's units."""
        return 2 if self.quantises_state or (self.kind == "gru" and not self.resets_after) else 1


def reference(cell: Cell, operands: Mapping[str, Array]) -> dict[str, Array]:
    """The results, by name."""
    given = {name: array.astype(np.float64) for name, array in operands.items()}
    steps, batch, directions, _, units = given["gates"].shape
    output = np.zeros((steps, batch, directions, units))
    hidden = given["initial_hidden"]
    memory = given.get("initial_cell", np.zeros_like(hidden))
    for way, is_backwards in enumerate(cell.backwards):
        for time in range(steps)[:: -1 if is_backwards else 1]:
            live = time < given["lengths"]
            after = _step(cell, given, way, given["gates"][time, :, way], hidden[way], memory[way])
            hidden[way, live], memory[way, live] = (state[live] for state in after)
            output[time, live, way] = hidden[way, live]
    has_steps = (given["lengths"] > 0)[:, None]
    results = {"output": output, "final_hidden": np.where(has_steps, hidden, 0)}
    return results | ({"final_cell": np.where(has_steps, memory, 0)} if cell.kind == "lstm" else {})


def _step(
    cell: Cell, given: Mapping[str, Array], way: int, x: Array, hidden: Array, memory: Array
) -> tuple[Array, Array]:
    """The hidden state and the cell state after one step."""
    weight = given["weight"][way]
    products = np.einsum("bk,guk->bgu", _quantised(hidden) if cell.quantises_state else hidden, weight)
    sums = x + products

    def activated(function: int, values: Array) -> Array:
        return cell.activations[way][function].apply(np.clip(values, -cell.clip, cell.clip))

    if cell.kind == "rnn":
        return activated(0, sums[:, 0]), memory
    if cell.kind == "gru":
        update, reset = activated(0, sums[:, 0]), activated(0, sums[:, 1])
        if cell.resets_after:
            recalled = reset * (products[:, 2] + given["bias"][way])
        else:
            scaled = reset * hidden
            recalled = scaled @ weight[2].T
        return (1 - update) * activated(1, x[:, 2] + recalled) + update * hidden, memory
    peepholes = given["peepholes"][way] if "peepholes" in given else np.zeros(3)
    admitted = activated(0, sums[:, 0] + peepholes[0] * memory)
    kept = 1 - admitted if cell.couples_gates else activated(0, sums[:, 2] + peepholes[2] * memory)
    memory = kept * memory + admitted * activated(1, sums[:, 3])
    return activated(0, sums[:, 1] + peepholes[1] * memory) * cell.activations[way][2].apply(memory), memory


def _quantised(rows: Array) -> Array:
    low, high = rows.min(1, keepdims=True, initial=0), rows.max(1, keepdims=True, initial=0)
    scale = np.where(low == high, 1, (high - low) / 255)
    zero = np.rint(-low / scale)
    return np.asarray(np.clip(np.rint(rows / scale), -zero, 255 - zero) * scale)
