"""Cases of attention, and a check of any algorithm's candidates against a plain softmax in float64."""

from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

import clconv
from clconv.core.layout import Layout, round_up
from clconv.ops.attention.problem import AttentionProblem
from clconv.planning.choice import Choice
from clconv.runtime.device import capabilities_of
from clconv.runtime.plan import Plan
from clconv.runtime.tensor import view
from convolutions import CANARY, run_within_canaries

#: The kinds of data. All run on one kernel.
#: - large: scores of about ±100, so that a query attends to few keys, and exp(score) overflows.
#: - offset: scores near -200, values near 100.
#: - rising: each key scores more than the one before, so that every block rescales the sums.
#: - hidden: rows that are wholly hidden, hidden but for the last key, or hidden but for the first.
#: - hidden zeroed: the same, with `zeroes_hidden_rows`.
#: - hidden finitely: the same with the most negative number for minus infinity. A row of those is a plain mean.
#: - nan: in one query, one key and one value.
KINDS = ("normal", "large", "offset", "rising", "hidden", "hidden zeroed", "hidden finitely", "nan")


@dataclass(frozen=True)
class Case:
    stack: tuple = (2, 3)
    queries: int = 49
    keys: int = 49
    head_size: int = 32
    value_size: int = 32
    dtype: str = "float32"
    #: The layouts of the query, the key, the value and the output, or one for all. See `surrounded`.
    layouts: str = "rows"
    #: "full"; "shared" by the stack's first axis; for "keys" alone, as padding is; or a layout of a full one.
    bias: str | None = None
    mask: str | None = None
    has_float_bias: bool = False
    is_causal: bool = False
    #: Whether all heads along the stack's last axis have the same keys and values.
    shares_keys: bool = False
    has_log_sum_exp: bool = False

    def __str__(self):
        sizes = "x".join(map(str, (*self.stack, self.queries, self.keys, self.head_size, self.value_size)))
        extras = [f"{name}={kind}" for name in ("bias", "mask") if (kind := getattr(self, name))]
        return " ".join([sizes, self.dtype, self.layouts, *extras, *["causal"] * self.is_causal])

    @property
    def shapes(self):
        """Of each operand, once broadcast."""
        scores = self.queries, self.keys
        matrices = {
            "query": (self.queries, self.head_size),
            "key": (self.keys, self.head_size),
            "value": (self.keys, self.value_size),
            "output": (self.queries, self.value_size),
            **({"bias": scores} if self.bias else {}),
            **({"mask": scores} if self.mask else {}),
        }
        return {name: (*self.stack, *shape) for name, shape in matrices.items()}

    def dtype_of(self, name):
        return np.dtype({"mask": "bool", "bias": self.has_float_bias and "float32"}.get(name) or self.dtype)

    def layout_of(self, name):
        if name in ("bias", "mask"):
            return "dense" if (kind := getattr(self, name)) in ("full", "shared", "keys") else kind
        return (self.layouts.split(",") * 4)[("query", "key", "value", "output").index(name)]

    def stored_shape(self, name):
        shape, kind = list(self.shapes[name]), getattr(self, name, None)
        if self.stack and kind == "shared":
            shape[0] = 1
        if self.stack and (kind == "keys" or (self.shares_keys and name in ("key", "value"))):
            shape[-3] = 1
        if kind == "keys":
            shape[-2] = 1
        return tuple(shape)

    def problem(self, kind="normal", **layouts):
        """Without `layouts` it has dense ones, which tell whether an algorithm takes this case."""
        dense = {name: Layout.dense(shape, self.dtype_of(name)) for name, shape in self.shapes.items()}
        if self.has_log_sum_exp:
            summed = np.result_type(self.dtype_of("output"), np.float32)
            dense["log_sum_exp"] = Layout.dense((*self.stack, self.queries, 1), summed)
        return AttentionProblem(
            **(dense | layouts),
            scale=0.75 * self.head_size**-0.5,
            fill=_lowest(self.dtype) if kind == "hidden finitely" else -np.inf,
            is_causal=self.is_causal,
            zeroes_hidden_rows=kind == "hidden zeroed",
        )


def _lowest(dtype):
    return float(ml_dtypes.finfo(np.dtype(dtype)).min)


def surrounded(values, layout, device, filler):
    """A stack of matrices as a view into a larger tensor of `filler`. Returns the tensor, and how to take the view.

    - dense: no gaps, but for one matrix before and after. "transposed" is the same, column-major.
    - rows: aligned rows with gaps, which take turns among the heads, as a projection leaves them.
    - columns: aligned columns with gaps.
    - unaligned: rows at odd addresses.
    - strided: every second element, and backwards.
    """
    *stack, rows, columns = values.shape
    is_column_major = layout in ("columns", "transposed")
    lines, length = (columns, rows) if is_column_major else (rows, columns)
    start, step, pitch = {
        "dense": (0, 1, length),
        "transposed": (0, 1, length),
        "rows": (8, 1, round_up(length, 8) + 16),
        "columns": (8, 1, round_up(length, 8) + 16),
        "unaligned": (1, 1, (length + 2) | 1),
        "strided": (1, 2, 2 * length + 1),
    }[layout]
    size = int(np.prod(stack)) * lines * pitch
    margin, interleaves = round_up(lines * pitch, 16), layout == "rows" and bool(stack)

    def inner(whole):
        part = whole[margin : margin + size]
        if interleaves:
            order = *range(len(stack) - 1), len(stack), len(stack) - 1, len(stack) + 1
            part = part.reshape(*stack[:-1], lines, stack[-1], pitch).transpose(order)
        else:
            part = part.reshape(*stack, lines, pitch)
        part = part[..., start : start + step * length : step]
        part = part[..., ::-1, ::-1] if layout == "strided" else part
        return part.transpose(*range(len(stack)), len(stack) + 1, len(stack)) if is_column_major else part

    whole = np.full(size + 2 * margin, filler, values.dtype)
    inner(whole)[...] = values
    return clconv.asarray(whole, device=device), inner


def data_for(rng, case, kind):
    """Each input, before it is broadcast."""
    data = {name: rng.standard_normal(case.stored_shape(name)) for name in case.shapes if name != "output"}
    query, key, value = data["query"], data["key"], data["value"]
    if case.mask:
        data["mask"] = data["mask"] > -0.7
        data["mask"][..., 0] = True
    if kind == "large":
        query *= 8
        key *= 8
    elif kind == "offset":
        query[..., 0], key[..., 0] = 16, -16 * case.head_size**0.5
        value += 100
    elif kind == "rising":
        query[..., 0], key[..., 0] = 8, np.linspace(-8, 8, case.keys) * case.head_size**0.5
    elif kind == "nan":
        for x in query, key, value:
            x.flat[rng.integers(x.size)] = np.nan
    elif kind.startswith("hidden"):
        name = "mask" if case.mask else "bias"
        lowest = _lowest(case.dtype) if kind == "hidden finitely" else -np.inf
        rows = data[name].reshape(-1, case.keys)
        for first, keys in enumerate([slice(None, -1), slice(None), slice(1, None)]):
            rows[first::4, keys] = False if case.mask else lowest
    return {name: x.astype(case.dtype_of(name)) for name, x in data.items()}


def scores_of(problem, data):
    """The scores in float64, and the error that each may have."""
    query, key = (data[name].astype(np.float64) for name in ("query", "key"))
    bias = data["bias"].astype(np.float64) if "bias" in data else np.zeros(())
    scores = problem.scale * np.einsum("...qc,...kc->...qk", query, key, optimize=True) + bias
    sizes = problem.scale * np.abs(query) @ np.abs(key).swapaxes(-1, -2)
    if "mask" in data:
        scores = np.where(data["mask"], scores, problem.fill)
    if problem.is_causal:
        scores = np.where(np.tri(problem.queries, problem.keys, dtype=bool), scores, -np.inf)
    # Where a bias is near the type's limit it swallows the products, in the reference as well, except for float16's,
    # beside which they keep only a few bits.
    sizes = sizes + np.where(np.abs(bias) < 1e5, np.abs(bias), 0)
    return scores, 8 * summing_eps(problem) * (sizes + 2)


def summing_eps(problem):
    return float(np.finfo(np.result_type(problem.dtype, np.float32)).eps)


def log_sum_exp_of(problem, data):
    """In float64, with the error that each may have."""
    scores, errors = scores_of(problem, data)
    with np.errstate(invalid="ignore"):
        expected = np.logaddexp.reduce(scores, -1, keepdims=True)
    expected[expected == -np.inf] = 0
    # A hidden key's score does not count, and may be NaN.
    return expected, np.nan_to_num(errors, posinf=np.inf).max(-1, keepdims=True) + 4 * summing_eps(
        problem
    ) * np.abs(expected)


def expected_of(problem, data):
    """The output in float64, and the error that each element may have."""
    (scores, errors), value = scores_of(problem, data), data["value"].astype(np.float64)
    largest = scores.max(-1, keepdims=True)
    weights = np.exp(scores - largest)
    weights /= weights.sum(-1, keepdims=True)
    expected = np.where(problem.zeroes_hidden_rows & (largest == -np.inf), 0, weights @ value)

    # A score's rounding error is its weight's relative error.
    stored, score_errors = ml_dtypes.finfo(problem.dtype), np.nan_to_num(weights * errors)
    shares = score_errors + weights * (score_errors.sum(-1, keepdims=True) + 1.5 * float(stored.eps))
    # A kernel may round the weights to the operands' type, whose least number counts against the largest weight.
    least = float(stored.smallest_subnormal) + 1e-29
    return expected, np.nan_to_num((shares + least) @ np.nan_to_num(np.abs(value))) + least


def assert_close(result, problem, data, label):
    with np.errstate(invalid="ignore", over="ignore"):
        expected, allowed = expected_of(problem, data)
        result = result.astype(np.float64)
        is_excused = False
        if (problem.is_causal or problem.mask) and np.isnan(data["value"].astype(np.float64)).any():
            # A kernel that skips hidden keys never multiplies their values by zero.
            skipped = data | {"value": np.nan_to_num(data["value"].astype(np.float64))}
            marks = data | {"value": np.isnan(data["value"].astype(np.float64))}
            is_unseen = expected_of(problem, marks)[0] == 0
            is_excused = is_unseen & (np.abs(result - expected_of(problem, skipped)[0]) <= allowed)
    assert_within(result, expected, allowed, label, is_excused)


def assert_within(result, expected, allowed, label, is_excused=False):
    result = result.astype(np.float64)
    is_right = (np.abs(result - expected) <= allowed) | (np.isnan(result) & np.isnan(expected)) | is_excused
    if not is_right.all():
        place = tuple(np.argwhere(~is_right)[0].tolist())
        raise AssertionError(
            f"{(~is_right).sum()} of {result.size} wrong, such as {result[place]} for {expected[place]} "
            f"± {allowed[place]:.1e} at {place}, from {label}"
        )


def operands_for(case, data, device):
    """The tensors, and the whole tensor around the output with its view. NaN surrounds the inputs."""
    operands = {}
    for name, values in data.items():
        around, inner = surrounded(values, case.layout_of(name), device, np.nan)
        operands[name] = view(around, lambda x, f=inner, n=name: np.broadcast_to(f(x), case.shapes[n]))
    poison = np.full(case.shapes["output"], np.nan, case.dtype)
    around, inner = surrounded(poison, case.layout_of("output"), device, CANARY)
    return operands | {"output": view(around, inner)}, around, inner


def picked(candidates, algorithm, problem, capabilities):
    """Each of `candidates` is a rank by estimated time, or the parameters themselves. None means all."""
    ranked = [
        c.parameters for c in sorted(algorithm.candidates(problem, capabilities), key=lambda c: c.seconds)
    ]
    return dict.fromkeys(c if isinstance(c, tuple) else ranked[c % len(ranked)] for c in candidates or ranked)


def check(case, algorithm, device, candidates=(0,), kinds=KINDS, seed=0):
    """Runs candidates on each kind of data, within canaries. Returns the algorithm's refusal, or else None."""
    rng, capabilities = np.random.default_rng(seed), capabilities_of(device)
    for kind in kinds:
        if kind.startswith("hidden") and not (case.mask or case.bias):
            continue
        data = data_for(rng, case, kind)
        layouts = {name: tensor._layout for name, tensor in operands_for(case, data, device)[0].items()}
        problem = case.problem(kind, **layouts)
        if refusal := algorithm.refusal(problem, capabilities):
            return refusal
        for parameters in picked(candidates, algorithm, problem, capabilities):
            choice = Choice(algorithm, parameters, 0.0)
            plan, label = (
                Plan(choice.recipe(problem, capabilities), device),
                f"{choice} on {kind} data, {case}",
            )
            operands, around, inner = operands_for(case, data, device)
            if layout := problem.log_sum_exp:
                operands["log_sum_exp"] = clconv.asarray(
                    np.full(layout.shape, CANARY, layout.dtype), device=device
                )
            result = run_within_canaries(plan, operands, around, inner, label, twice=kind == "normal")
            assert_close(result, problem, data, label)
            if case.has_log_sum_exp:
                assert_within(operands["log_sum_exp"].numpy(), *log_sum_exp_of(problem, data), label)
    return None


def random_case(rng):
    def pick(*values):
        return values[rng.integers(len(values))]

    layouts = "rows", "rows", "dense", "columns", "transposed", "unaligned", "strided"
    extras = None, None, None, "full", "shared", "keys", "transposed", "strided"
    head_size, dtype = pick(1, 3, 8, 15, 16, 24, 32, 40, 64, 64, 80, 128, 160, 255, 256), pick(*_DTYPES)
    return Case(
        stack=pick((), (1,), (3,), (2, 3), (2, 1, 2)),
        queries=pick(1, 2, 49, 64, *rng.integers(1, 300, 4).tolist()),
        keys=pick(1, 3, 49, 128, *rng.integers(1, 500, 4).tolist()),
        head_size=head_size,
        value_size=pick(head_size, head_size, pick(1, 5, 32, 64, 100, 256)),
        dtype=dtype,
        layouts=pick("rows", "dense", ",".join(pick(*layouts) for _ in range(4))),
        bias=pick(*extras),
        mask=pick(*extras),
        has_float_bias=dtype != "float64" and pick(False, True),
        is_causal=pick(False, False, True),
        shares_keys=pick(False, False, True),
        has_log_sum_exp=pick(False, True),
    )


def random_tensor_core_case(rng, seed, widest_head):
    """Heads of a multiple of 8, in 16-bit floats, with aligned rows."""
    head_size, value_size = (8 * rng.integers(1, widest_head // 8 + 1, 2)).tolist()
    dtype = ["float16", "bfloat16"][seed % 2]
    return replace(random_case(rng), dtype=dtype, layouts="rows", head_size=head_size, value_size=value_size)


_DTYPES = "float32", "float32", "float16", "float16", "bfloat16", "float64"
