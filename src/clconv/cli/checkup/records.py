"""What the command and its workers tell each other."""

from enum import StrEnum
from typing import NamedTuple


class Family(StrEnum):
    convolution = "convolution"
    depthwise = "depthwise"
    transposed = "transposed"
    input_gradient = "input-gradient"
    weight_gradient = "weight-gradient"
    matmul = "matmul"
    attention = "attention"
    pools = "pools"
    norms = "norms"
    element_wise = "element-wise"
    reductions = "reductions"
    copies = "copies"
    indexing = "indexing"
    blurs = "blurs"
    dense_filters = "dense-filters"
    fft = "fft"
    ranks = "ranks"
    network = "network"


class Status(StrEnum):
    right = "right"
    wrong = "wrong"
    #: It raised an error.
    failed = "failed"
    crashed = "crashed"
    hung = "hung"
    not_run = "not run"


class Case(NamedTuple):
    family: str
    #: That of a sample or a job.
    title: str
    dtype: str
    #: None for the default.
    algorithm: str | None = None


class Outcome(NamedTuple):
    status: str
    #: Why it is not right.
    cause: str | None = None
    #: The algorithm that ran, with its parameters, if the work has algorithms.
    kernel: str | None = None
    #: The kernels that came before it and failed, each with its cause.
    passed_over: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


class Speed(NamedTuple):
    seconds: float | None = None
    #: For products, with the operations of the direct method.
    flops: float | None = None
    #: For other work, with each operand read or written once.
    bytes_per_second: float | None = None
