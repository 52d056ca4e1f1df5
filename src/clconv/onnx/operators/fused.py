"""Layers that onnxruntime has fused"""

from typing import Literal, TypeAlias

from ...graph.builder import Graph
from ...graph.ir import Value
from .extensions import extension
from .layers import UP_TO_3D, conv, gemm
from .norms import layer_normalization, rms_normalization
from .pointwise import gelu, swish
from .reductions import wide
from .registry import OPERATORS, axis_of
from .windows import AutoPad, Numbers

# Each is written out in the operators that it was fused from, and the graph's own passes fuse those again.

_ConvActivation: TypeAlias = Literal[
    "", "Relu", "Tanh", "Sigmoid", "LeakyRelu", "Clip", "HardSigmoid", "HardSwish"
]
_GemmActivation: TypeAlias = Literal[
    "", "Relu", "Tanh", "Sigmoid", "LeakyRelu", "HardSigmoid", "Elu", "Selu", "Softplus", "Softsign", "ThresholdedRelu"
]  # fmt: skip
#: The default of the norms that BERT's layers are fused into.
BERT_EPSILON = 1e-12


def _activated(g: Graph, x: Value, name: str, **parameters: float | None) -> Value:
    if not name:
        return x
    known = OPERATORS[name]
    taken = {
        key: number for key, number in parameters.items() if number is not None and key in known.keywords
    }
    result: Value = known.build(g, x, **taken)
    return result


@extension("FusedConv", **UP_TO_3D)
def fused_conv(
    g: Graph, x: Value, w: Value, b: Value | None = None, z: Value | None = None, *, kernel_shape: Numbers = None,
    strides: Numbers = None, dilations: Numbers = None, pads: Numbers = None, auto_pad: AutoPad = "NOTSET",
    group: int = 1, activation: _ConvActivation = "", activation_params: list[float] | None = None,
) -> Value:  # fmt: skip
    y = conv(
        g, x, w, b, kernel_shape=kernel_shape, strides=strides, dilations=dilations, pads=pads, auto_pad=auto_pad,
        group=group,
    )  # fmt: skip
    y = y if z is None else y + z
    alpha, beta = [*(activation_params or []), None, None][:2]
    return (
        g.clip(y, alpha, beta)
        if activation == "Clip"
        else _activated(g, y, activation, alpha=alpha, beta=beta)
    )


@extension("FusedGemm")
def fused_gemm(
    g: Graph, a: Value, b: Value, c: Value | None = None, *, alpha: float = 1.0, beta: float = 1.0, transA: int = 0,
    transB: int = 0, activation: _GemmActivation = "", activation_alpha: float | None = None,
    activation_beta: float | None = None, activation_gamma: float | None = None,
) -> Value:  # fmt: skip
    y = gemm(g, a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    return _activated(g, y, activation, alpha=activation_alpha, beta=activation_beta, gamma=activation_gamma)


@extension("TransposeMatMul")
@extension("FusedMatMul")
def fused_mat_mul(
    g: Graph, a: Value, b: Value, *, alpha: float = 1.0, transA: int = 0, transB: int = 0, transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:  # fmt: skip
    def turned(x: Value, swaps: int, has_rows_first: int) -> Value:
        if x.ndim < 2:
            return x
        *batch, rows, columns = (*range(1, x.ndim - 1), 0, -1) if has_rows_first else range(x.ndim)
        return g.transpose(x, (*batch, columns, rows) if swaps else (*batch, rows, columns))

    left, right = turned(a, transA, transBatchA), turned(b, transB, transBatchB)
    # A factor is usually attention's, which keeps the sums within the range of a float16 run. So it goes first.
    return g.matmul(left if alpha == 1 else left * alpha, right)


@extension("Gelu")
def plain_gelu(g: Graph, x: Value) -> Value:
    return gelu(g, x)


@extension("BiasGelu")
def bias_gelu(g: Graph, x: Value, bias: Value) -> Value:
    return gelu(g, x + bias)


@extension("FastGelu")
def fast_gelu(g: Graph, x: Value, bias: Value | None = None) -> Value:
    return gelu(g, x if bias is None else x + bias, approximate="tanh")


@extension("QuickGelu")
def quick_gelu(g: Graph, x: Value, *, alpha: float = 1.702) -> Value:
    return swish(g, x, alpha=alpha)


@extension("SkipLayerNormalization", outputs=4)
def skip_layer_normalization(
    g: Graph, x: Value, skip: Value, gamma: Value, beta: Value | None = None, bias: Value | None = None,
    *, epsilon: float = BERT_EPSILON,
) -> list[Value]:  # fmt: skip
    total = (x if bias is None else x + bias) + skip
    return [*layer_normalization(g, total, gamma, beta, epsilon=epsilon), total]


@extension("SimplifiedLayerNormalization", domain="", outputs=2, ignored=("stash_type",))
def simplified_layer_normalization(
    g: Graph, x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5
) -> list[Value]:
    square = g.reduce("mean", wide(g, x) * wide(g, x), range(axis_of(axis, x.ndim), x.ndim))
    return [rms_normalization(g, x, scale, axis=axis, epsilon=epsilon), g.apply("rsqrt", square + epsilon)]


@extension("SkipSimplifiedLayerNormalization", outputs=4)
def skip_simplified_layer_normalization(
    g: Graph, x: Value, skip: Value, gamma: Value, bias: Value | None = None, *, epsilon: float = BERT_EPSILON
) -> list[Value]:
    total = (x if bias is None else x + bias) + skip
    y, inverse = simplified_layer_normalization(g, total, gamma, epsilon=epsilon)
    return [y, g.full(inverse.shape, 0, inverse.dtype), inverse, total]
