"""Runs the steps of a program that the host computes."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from ..core.layout import Layout
from ..runtime.binder import Binding
from ..runtime.tensor import Tensor, copy_into, upload
from .ir import Node
from .ops.host import OnHost


class HostStep(NamedTuple):
    node: Node
    #: How many of the program's launches come before it.
    position: int
    #: Where each of its inputs and results lies.
    operands: Mapping[str, tuple[Binding, Layout]]

    def run(self, tensor_at: Callable[[Binding, Layout], Tensor]) -> None:
        assert isinstance(self.node.op, OnHost)
        tensors = {name: tensor_at(*operand) for name, operand in self.operands.items()}
        results = self.node.op.function({name: tensors[name].numpy() for name in self.node.inputs})
        for name in self.node.outputs:
            copy_into(tensors[name], upload(np.asarray(results[name], order="C"), tensors[name].device))
