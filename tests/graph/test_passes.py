"""Each pass is shown to happen, and to keep the results."""

import numpy as np
import pytest

from clconv.core.element_types import FLOAT16
from clconv.core.window import windows_of
from clconv.graph import Graph
from clconv.graph.passes import directions
from clconv.graph.passes.memory import share_buffers
from clconv.planning.ranking import algorithm_names
from clconv.runtime.device import capabilities_of
from convolutions import error
from graphs import channels_last, compiled, normal, on_each_kind, operators, steps

torch = pytest.importorskip("torch")
thorough = pytest.mark.thorough

SAME = (1, 1), (1, 1)
SAME_3X3 = windows_of((3, 3), padding=SAME)
X, Z = channels_last(normal(2, 8, 5, 6)), channels_last(normal(2, 8, 5, 6, seed=1))
W, V = normal(8, 8, 1, 1) / 3, normal(8, 8, 1, 1, seed=1) / 3
A, B, C = (normal(8, 1, 1, seed=seed) for seed in range(3))


def conv(x, weight, transposed=False, **settings):
    function = torch.conv_transpose2d if transposed else torch.conv2d
    return function(*(torch.tensor(np.array(a, np.float64)) for a in (x, weight)), **settings).numpy()


def check(device, network, arrays, wanted, names, tolerance=1e-5, **options):
    program = compiled(device, network, *arrays, **options)
    assert operators(program) == names
    for found, expected in zip(program.run_on_host(arrays), wanted, strict=True):
        assert error(found, expected) < tolerance
    return program


def test_shape_arithmetic_and_constants_fold_and_dead_nodes_go(device):
    def network(g, x):
        g.apply("exp", g.conv(x, W))
        shape = g.concat([g.gather(np.array(x.shape), [0], 0) * 4, [-1]], 0)
        return g.reshape(x, shape.array) * g.apply("sqrt", g.reduce("sum", np.float32([4, 12])))

    x = normal(2, 8, 5, 6)
    check(device, network, [x], [x.reshape(8, -1) * 4.0], ["mul"])


def test_batch_norm_and_scales_fold_into_the_weights(device):
    def network(g, x):
        return 2 - g.batch_norm(g.conv(x, W, C.ravel()), A.ravel(), B.ravel() ** 2, C.ravel(), None, 0.5) / 3

    check(device, network, [X], [2 - (conv(X, W) + C - A) / np.sqrt(B**2 + 0.5) * C / 3], ["convolution"])


def test_a_division_by_zero_is_not_folded(device):
    [step] = steps(device, lambda g, x: g.conv(x, W) / (A * 0), X)
    assert step.node.op.name == "convolution+chain"


@pytest.mark.parametrize(("shape", "groups"), [((8, 4, 3, 3), 2), ((8, 2, 2, 2), 1)])
@thorough
def test_scales_fold_into_a_transposed_convolution(device, shape, groups):
    weight, scale = normal(*shape), A[: shape[1] * groups]

    def network(g, x):
        return g.apply(
            "relu",
            g.conv_transpose(x, weight, None, windows_of(weight.shape[2:], (2, 2)), groups=groups) * scale
            + 1,
        )

    wanted = np.maximum(conv(X, weight, True, stride=2, groups=groups) * scale + 1, 0)
    check(device, network, [X], [wanted], ["transposedconvolution+relu"])


def test_a_residual_block_is_one_step_for_each_convolution(device):
    def network(g, x):
        return g.apply("relu", g.conv(g.apply("relu", g.conv(x, W) + A), V) + x)

    wanted = np.maximum(conv(np.maximum(conv(X, W) + A, 0), V) + X, 0)
    check(device, network, [X], [wanted], ["convolution+relu", "convolution+relu+residual"])


@pytest.mark.parametrize(("stride", "copies"), [(1, []), (2, ["copy"])])
def test_a_shortcut_joins_the_convolution_that_it_is_added_to(device, stride, copies):
    main, shortcut, bias = normal(16, 8, 1, 1), normal(16, 8, 1, 1, seed=1), normal(16)

    def network(g, x):
        x, strides = -x, (stride, stride)
        return g.apply(
            "relu",
            g.conv(g.conv(x, W, windows=windows_of((1, 1), strides)), main)
            + g.conv(x, shortcut, bias, windows_of((1, 1), strides)),
        )

    total = conv(conv(-X, W, stride=stride), main) + conv(-X, shortcut, stride=stride) + bias[:, None, None]
    check(device, network, [X], [np.maximum(total, 0)], ["neg", "convolution", *copies, "convolution+relu"])


def test_a_linear_layer_reads_flattened_images_where_they_lie(device):
    weight = normal(24, 240)
    wanted = conv(X, W).reshape(2, -1) @ weight.T
    check(
        device,
        lambda g, x: g.linear(g.reshape(g.conv(x, W), (2, -1)), weight),
        [X],
        [wanted],
        ["convolution", "linear"],
    )


def chain(g, x, z, weight=W):
    windows = windows_of(weight.shape[2:], padding=((weight.shape[2] // 2,) * 2,) * 2)
    y = g.conv(x, weight, windows=windows, groups=x.shape[1] // weight.shape[1])
    scale, shift = (g.constant(terms[: y.shape[1]], x.dtype) for terms in (A, B))
    return (y * g.clip(y + 3, 0, 6) / 6 * scale + shift) * z


def chained(y, z):
    return (y * np.clip(y + 3, 0, 6) / 6 * A[: y.shape[1]] + B[: y.shape[1]]) * z


@on_each_kind
@pytest.mark.kernels
@pytest.mark.oclgrind
def test_a_chain_with_terms_and_a_late_residual_joins_the_convolution(each_kind):
    check(each_kind, chain, [X, Z], [chained(conv(X, W), Z)], ["convolution+chain+residual"])


@on_each_kind
@thorough
@pytest.mark.parametrize(
    ("shape", "half"), [((8, 8, 3, 3), True), ((8, 1, 3, 3), False), ((3, 8, 3, 3), False)]
)
def test_every_algorithm_applies_a_chain(each_kind, shape, half):
    weight, z = normal(*shape) / 4, channels_last(Z[:, : shape[0]]).astype(np.float16 if half else np.float32)
    x = X.astype(z.dtype)

    def network(g, x, z):
        return chain(g, x, z, weight)

    [step] = steps(each_kind, network, x, z)
    wanted = chained(conv(x, weight, padding=1, groups=8 // shape[1]), z)
    for name in algorithm_names(step.problem, each_kind):
        program = check(
            each_kind,
            network,
            [x, z],
            [wanted],
            ["convolution+chain+residual"],
            3e-3 if half else 1e-5,
            algorithm=name,
        )
        assert program.layers[0].algorithm.startswith(name)


def test_layers_that_differ_in_learned_numbers_share_a_kernel(device):
    def network(g, x):
        return g.apply("relu", g.conv(g.apply("relu", g.conv(x, W)) * A[0] + B[0], V)) * A[1] + B[1]

    first, second = steps(device, network, X)
    assert first.recipe.sources == second.recipe.sources
    wanted = np.maximum(conv(np.maximum(conv(X, W), 0) * A[0] + B[0], V), 0) * A[1] + B[1]
    check(device, network, [X], [wanted], ["convolution+chain"] * 2)


@pytest.mark.parametrize("is_fused", [False, True])
def test_layers_that_differ_in_slopes_and_bounds_share_a_kernel(device, is_fused):
    settings = (0.1, -0.3, 0.7), (0.25, -0.05, 1.5)

    def network(g, x):
        for slope, low, high in settings:
            x = g.clip(g.apply("prelu", g.conv(x, W) if is_fused else x, slope), low, high)
            x = x if is_fused else g.pool("max", x, windows_of((1, 1)))
        return x

    wanted = X
    for slope, low, high in settings:
        y = conv(wanted, W) if is_fused else wanted
        wanted = np.clip(np.where(y < 0, y * slope, y), low, high)
    found = steps(device, network, X)
    assert found[0].recipe.sources == found[len(found) // 2].recipe.sources
    assert error(compiled(device, network, X).run_on_host([X])[0], wanted) < 1e-5


def test_a_chain_stops_where_its_middle_is_read(device):
    def network(g, x):
        y = g.apply("relu", g.conv(x, W))
        return y * g.reduce("mean", y, (2, 3))

    y = np.maximum(conv(X, W), 0)
    check(
        device,
        network,
        [X],
        [y * y.mean((2, 3), keepdims=True)],
        ["convolution+relu", "reduce_sum+div+mul"],
    )


def test_pointwise_work_passes_views_to_reach_the_kernel_before(device):
    def network(g, x):
        return g.apply("relu", g.reshape(g.transpose(g.conv(x, W), (0, 2, 3, 1)), (2, 30, 8)) * A.ravel())

    wanted = np.maximum(conv(X, W).transpose(0, 2, 3, 1).reshape(2, 30, 8) * A.ravel(), 0)
    check(device, network, [X], [wanted], ["convolution+relu"], any_layout=False)


@on_each_kind
@pytest.mark.kernels
def test_batch_norm_trains_in_one_loop_each_way(each_kind):
    def forward(g, x, running):
        mean, variance = g.moments(x, (0, 2, 3))
        factor = g.apply("rsqrt", variance + 1e-5)
        return (
            g.apply("relu", (x - mean) * factor * A + B),
            mean,
            factor,
            running * 0.9 + g.reshape(mean, [8]) * 0.1,
        )

    def backward(g, upstream, x, y, mean, factor):
        masked, unit = g.where(g.apply("greater", y, 0), upstream, 0), (x - mean) * factor
        shift, scale = g.reduce("mean", masked, (0, 2, 3)), g.reduce("mean", masked * unit, (0, 2, 3))
        return (masked - shift - unit * scale) * factor * A, scale * 60

    ahead = compiled(each_kind, forward, X, C.ravel())
    y, mean, factor, running = ahead.run_on_host([X, C.ravel()])
    behind = compiled(each_kind, backward, Z, X, y, mean, factor)
    dx, dscale = behind.run_on_host([Z, X, y, mean, factor])
    assert len(ahead.layers) == len(behind.layers) == 1

    x, scale, shift = (
        torch.tensor(a, dtype=torch.float64, requires_grad=True) for a in (X, A.ravel(), B.ravel())
    )
    kept = torch.tensor(C.ravel(), dtype=torch.float64)
    wanted = torch.nn.functional.batch_norm(x, kept, kept.clone(), scale, shift, training=True).relu()
    wanted.backward(torch.tensor(Z))
    for found, expected in (y, wanted.detach()), (running, kept), (dx, x.grad), (dscale.ravel(), scale.grad):
        assert error(found, expected.numpy()) < 1e-5


def test_a_cheap_value_is_worked_out_again_and_not_stored(device):
    def network(g, x):
        centred = x - g.reduce("mean", x, 1)
        return centred / g.reduce("sum", centred * centred, 1)

    [step] = steps(device, network, X)
    assert [value.size for value in step.node.outputs.values()] == [60, 60, X.size]


def test_concatenations_are_written_in_place(device):
    def network(g, x):
        first = g.conv(x, W)
        return g.concat([g.concat([first, g.conv(first, V)], 1), -x], 1)

    first = conv(X, W)
    wanted = np.concatenate([first, conv(first, V), -X], 1)
    check(device, network, [X], [wanted], ["convolution", "convolution", "neg"])


def test_a_concatenation_copies_inputs_constants_and_repeats(device):
    def network(g, x):
        y = -x
        return g.concat([y, x, Z, y], 1)

    check(device, network, [X], [np.concatenate([-X, X, Z, -X], 1)], ["neg", "copy", "copy", "copy"])


def test_images_keep_their_channels_last_until_the_output(device):
    def network(g, x):
        y = g.pool("max", g.pad(g.conv(x, W), [(0, 0), (0, 0), *SAME], "reflect"), windows_of((2, 2), (2, 2)))
        return g.conv(g.concat([y, y * y], 1), normal(8, 16, 3, 3), windows=SAME_3X3)

    *inner, last = steps(device, network, np.ascontiguousarray(X), any_layout=False)
    assert [step.node.op.name for step in inner] == [
        "convolution",
        "resample",
        "max_pool",
        "mul",
        "convolution",
    ]
    assert all(step.places[name].layout.strides[1] == 1 for step in inner for name in step.node.outputs)
    assert last.node.op.name == "copy"
    assert last.places["output"].layout.is_dense()


@pytest.mark.kernels
@pytest.mark.oclgrind
def test_image_layers_hand_on_images(gpu):
    if not capabilities_of(gpu).has("images"):
        pytest.skip("the driver has no images")
    narrow, depthwise, wide = normal(6, 8, 1, 1), normal(6, 1, 3, 3), normal(6, 6, 1, 1)

    def network(g, x):
        first = g.apply("sigmoid", g.conv(x, narrow))
        return g.conv(g.conv(first, depthwise, windows=SAME_3X3, groups=6), wide) + first

    first = 1 / (1 + np.exp(-conv(X, narrow)))
    wanted = conv(conv(first, depthwise, padding=1, groups=6), wide) + first
    names = ["convolution+sigmoid", "convolution", "convolution+residual"]
    program = check(gpu, network, [X], [wanted], names, algorithm="image")
    assert [layer.launches for layer in program.layers] == [2, 1, 1]


def test_layers_of_large_arrays_take_turns_in_their_direction(gpu, monkeypatch):
    def network(g, x):
        return g.conv(g.conv(g.conv(x, W), V), W)

    monkeypatch.setattr(directions, "LEAST_BYTES", 0)
    x, algorithm = (
        channels_last(normal(3, 8, 11, 13)),
        "wgmma" if capabilities_of(gpu).has("wgmma") else "implicit_gemm",
    )
    first, second, third = (step.recipe for step in steps(gpu, network, x, algorithm=algorithm))
    assert first == third != second
    check(gpu, network, [x], [conv(conv(conv(x, W), V), W)], ["convolution"] * 3, algorithm=algorithm)


def test_a_deep_network_takes_no_more_working_memory_than_a_shallow_one(device):
    def peak(depth):
        def network(g, x):
            for _ in range(depth):
                x = g.conv(x, W)
            return x

        return compiled(device, network, X).peak_bytes

    assert peak(3) == peak(30)


def test_blocks_that_live_together_never_share_a_buffer():
    rng = np.random.default_rng(0)
    lives = {block: (*sorted(rng.integers(0, 60, 2)), rng.integers(1, 1000)) for block in range(80)}
    buffers, sizes = share_buffers(
        [{b: n for b, (*ends, n) in lives.items() if step in ends} for step in range(60)]
    )
    assert all(sizes[buffers[block]] >= nbytes for block, (_, _, nbytes) in lives.items())
    for step in range(60):
        taken = [buffers[block] for block, (first, last, _) in lives.items() if first <= step <= last]
        assert len(set(taken)) == len(taken)


@on_each_kind
def test_a_float16_run_stores_halves_and_keeps_sums_in_float32(each_kind):
    def network(g, x):
        y = g.apply("relu", g.conv(x, W * 1000))
        return g.reduce("sum", y * y, (2, 3))

    first, *_, last = steps(each_kind, network, X, dtype=FLOAT16)[1:]
    assert (first.problem.dtype, last.places["y0"].layout.dtype) == (np.float16, np.float32)
    wanted = (np.maximum(conv(X, W * 1000), 0) ** 2).sum((2, 3), keepdims=True)
    assert wanted.max() > 1e6
    names = ["cast", "convolution+relu", "mul+reduce_sum"]
    check(each_kind, network, [X], [wanted], names, 2e-3, dtype=FLOAT16, any_layout=False)


def test_a_folded_constant_is_not_worked_out_until_it_is_needed():
    g = Graph()
    huge = g.full((2**20, 2**20), 3, np.float32) * 2
    assert huge.constant is not None
    with pytest.raises(MemoryError, match="beyond the limit"):
        g.reduce("sum", huge)
