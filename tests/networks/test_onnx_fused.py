"""The operators that onnxruntime's optimiser writes, against onnxruntime."""

import numpy as np
import pytest

import clconv
from clconv.onnx import InferenceSession
from clconv.onnx.operators.extensions import EXTENSIONS, schema_of
from onnx_models import assert_matches, normal, one_node, parse
from onnxruntime_tools import operators_of, optimised

thorough, slow = pytest.mark.thorough, pytest.mark.slow
IMAGES, FILTERS, TOKENS = normal(2, 4, 5, 6), normal(3, 4, 3, 3) / 4, normal(2, 5, 8)
GAMMA, BETA, QKV = normal(8), normal(8, seed=1), (normal(8, 24) / 3, normal(24))
FLAGS, IDS = np.int32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]]), np.int32([[1, 4, 2, 0, 6], [3, 3, 5, 1, 2]])


def case(operator, *inputs, marks=slow, **attributes):
    name = operator if operator.startswith(("Simplified", "Layer")) else f"com.microsoft.{operator}"
    return pytest.param(name, inputs, attributes, marks=marks, id=operator)


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes"),
    [
        case("FusedConv", IMAGES, FILTERS, normal(3), normal(2, 3, 3, 4), activation="Clip",
             activation_params=[-0.5, 1.0], marks=()),
        case("FusedConv", IMAGES, FILTERS, activation="HardSigmoid", activation_params=[0.3, 0.4], pads=[1] * 4),
        case("FusedGemm", TOKENS[0], normal(3, 8), normal(3), transB=1, alpha=0.5, activation="LeakyRelu",
             activation_alpha=0.3),
        case("FusedGemm", TOKENS[0], normal(8, 3), activation="Selu", activation_alpha=1.2, activation_gamma=0.7),
        case("FusedMatMul", TOKENS, normal(2, 3, 8), transB=1, alpha=0.25, fed=2, marks=thorough),
        case("FusedMatMul", normal(4, 2, 3, 5), normal(4, 2, 3, 6), transA=1, transBatchA=1, transBatchB=1, fed=2),
        case("Gelu", TOKENS),
        case("BiasGelu", TOKENS, BETA),
        case("FastGelu", TOKENS, BETA),
        case("QuickGelu", TOKENS, alpha=1.5),
        case("SkipLayerNormalization", TOKENS, TOKENS[::-1] ** 2, GAMMA, BETA, normal(8, seed=2), marks=thorough),
        case("SkipSimplifiedLayerNormalization", TOKENS, TOKENS[::-1] ** 2, GAMMA, BETA, epsilon=0.1),
        case("SimplifiedLayerNormalization", TOKENS, GAMMA, epsilon=0.1, outputs=2, opset=13),
        case("LayerNormalization", TOKENS, GAMMA, BETA, opset=11),
        case("Attention", TOKENS, *QKV, FLAGS, num_heads=2),
        case("Attention", TOKENS, *QKV, np.int32([5, 4, 1, 0]), None, normal(2, 2, 5, 5), num_heads=2, scale=0.3),
        case("Attention", TOKENS, *QKV, None, normal(2, 2, 2, 3, 4), num_heads=2, unidirectional=1, outputs=2),
        case("Attention", TOKENS, *QKV, num_heads=2, qkv_hidden_sizes=[6, 6, 12]),
        case("MultiHeadAttention", TOKENS[:, :3], TOKENS, TOKENS[::-1], QKV[1], FLAGS, num_heads=2, fed=3),
        case("MultiHeadAttention", TOKENS, TOKENS, TOKENS[::-1], None, None, None, normal(2, 2, 3, 4),
             normal(2, 2, 3, 4, seed=1), num_heads=2, unidirectional=1, outputs=3, fed=3),
        case("EmbedLayerNormalization", IDS, 1 - FLAGS, normal(7, 8), normal(9, 8), normal(2, 8), GAMMA, BETA, FLAGS,
             outputs=3, fed=2),
    ],
)  # fmt: skip
def test_against_onnxruntime(operator, inputs, attributes):
    assert_matches(*one_node(operator, inputs, **attributes))


@thorough
def test_a_model_from_the_optimiser(tmp_path):
    model = parse(
        """(float[n, 4, 5, 6] x) => (float[n, 7] y) {
            a = Conv(x, filters)
            b = LeakyRelu<alpha = 0.2>(a)
            c = Flatten(b)
            d = Gemm(c, weights)
            e = Tanh(d)
            f = Sigmoid(e)
            y = Mul(e, f)
        }""",
        filters=FILTERS, weights=normal(36, 7) / 6,
    )  # fmt: skip
    fused = optimised(model, tmp_path)
    assert {"FusedConv", "FusedGemm", "QuickGelu"} <= operators_of(fused)
    assert_matches(fused, {"x": IMAGES})


def test_each_signature_agrees_with_onnxruntimes_schema():
    from onnxruntime.capi import _pybind_state

    schemas = {f"{s.domain}.{s.name}".lstrip("."): s for s in _pybind_state.get_all_operator_schema()}
    for name in EXTENSIONS & schemas.keys():
        ours, theirs = schema_of(name, 17), schemas[name]
        for attribute in ours.attributes.keys() & theirs.attributes.keys():
            assert ours.attributes[attribute] == int(theirs.attributes[attribute].type), (name, attribute)
            assert (attribute in ours.required) <= theirs.attributes[attribute].required, (name, attribute)
        assert ours.min_input <= theirs.min_input or name.endswith("MultiHeadAttention"), name


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes", "message"),
    [
        ("FusedConv", [IMAGES, FILTERS], {"activation": "Swish"}, r"FusedConv \(activation='Swish'\)"),
        ("FusedConv", [IMAGES], {}, "has 1 inputs, which is too few"),
        ("Gelu", [TOKENS, TOKENS], {"flavour": 1}, r"Gelu \(the attribute flavour, the input number 2\)"),
        ("Attention", [TOKENS, *QKV], {}, "lacks the attribute num_heads"),
        ("QuickGelu", [TOKENS], {"alpha": "1"}, "must be of type FLOAT"),
        ("nchwc.Conv", [IMAGES, FILTERS], {}, "from before onnxruntime optimised it .* ORT_ENABLE_EXTENDED"),
    ],
)
def test_refusals_come_at_load(operator, inputs, attributes, message):
    with pytest.raises(clconv.Error, match=message):
        InferenceSession(one_node(f"com.microsoft.{operator}", inputs, **attributes)[0])
