"""The matrices of `operands.cl`, and the launch of a kernel that starts with it."""

from ....core import source
from ....core.capabilities import Capabilities
from ....core.layout import Layout
from ....core.recipe import Launch, Recipe, ints, longs
from ...common.cpu.microkernel import lanes_of, order_of
from ...common.cpu.workers import Workers, useful_workers, worker_constants
from ...common.vectors import vector_source
from .. import params
from ..problem import MatmulProblem

_TASKS_PER_WORKER = 16


class Operands:
    """y = a b is the problem's product, or its transpose."""

    def __init__(self, problem: MatmulProblem, device: Capabilities, is_swapped: bool) -> None:
        self.problem, self.device, self.is_swapped = problem, device, is_swapped
        a, b, y = problem.left, problem.right, problem.output
        self.a, self.b, self.y = map(_transposed, (b, a, y)) if is_swapped else (a, b, y)
        (self.rows, self.columns), self.gemm_k = self.y.shape[-2:], a.shape[-1]
        self.products = y.size // (self.rows * self.columns)
        self.lanes = lanes_of(problem.dtype, device)
        self.workers = useful_workers(device, problem.multiply_adds / self.lanes, problem.operand_bytes)

    def recipe(self, text: str, blocks: int, slab_size: int, *sizes: int) -> Recipe:
        """`text` defines `matmul(MATMUL_PARAMETERS, WORKER_MEMORY, long blocks, int sizes...)`."""
        constants = worker_constants(self.lanes) + source.defines(
            IS_SWAPPED=self.is_swapped,
            A_ORDER=order_of(self.a, -1),
            B_ORDER=order_of(self.b, -1),
            Y_ORDER=order_of(self.y, -1),
        )
        text = vector_source(self.problem.dtype, self.device) + constants + text
        tasks = min(blocks, _TASKS_PER_WORKER * self.workers)
        workers = Workers(min(self.workers, tasks), tasks, slab_size, self.problem.dtype)
        arguments = *params.arguments(self.problem, tasks), *workers.memory, *longs(blocks), *ints(*sizes)
        return Recipe((Launch(text, "matmul", arguments, (workers.number,), (1,)),))


def _transposed(matrices: Layout) -> Layout:
    (*stack, rows, columns), (*strides, down, across) = matrices.shape, matrices.strides
    return matrices._replace(shape=(*stack, columns, rows), strides=(*strides, across, down))
