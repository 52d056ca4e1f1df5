"""Symbolic lengths: wherever the guards hold, a trace gives what plain ints give."""

import numpy as np
import pytest

from clconv.core.layout import ceil_div
from clconv.graph.lengths import Length, Symbols, known_factor, resolved
from clconv.graph.ops.views import Span

STEPS = [
    lambda x, y: x + y, lambda x, y: x - y, lambda x, y: x * y, lambda x, y: x // y if y else x,
    lambda x, y: x % y if y else y, lambda x, y: ceil_div(x, 3) - 1, lambda x, y: np.int64(2) * x, min, max,
    lambda x, y: abs(x), lambda x, y: 1 if x == y else x, lambda x, y: x + (x >= y), lambda x, y: x + (x <= 4),
    lambda x, y: x * y // y if y != 0 else 0, lambda x, y: int(x).bit_length(), lambda x, y: int(x * 0.5) + y,
]  # fmt: skip


def test_random_programs_agree_with_plain_ints():
    rng, served = np.random.default_rng(0), 0
    for _ in range(300):
        program = [(STEPS[rng.integers(len(STEPS))], *rng.integers(0, 4 + n, 2)) for n in range(5)]

        def results(a, b, program=program):
            values = [a, b, 2, -3]
            for step, left, right in program:
                values.append(step(values[left], values[right]))
            return values

        symbols = Symbols(rng.integers(1, 9, 2).tolist())
        traced = results(*symbols.lengths)
        assert symbols.at(symbols.hints.symbols) is not None
        for numbers in rng.integers(-2, 12, (12, 2)).tolist():
            if (sizes := symbols.at(numbers)) is not None:
                served += 1
                assert resolved(traced, sizes) == results(*numbers)
                assert all(
                    n % (known_factor(x) or 1) == 0 for x, n in zip(traced, results(*numbers), strict=True)
                )
    assert served > 1000


def test_identities_leave_no_guard_and_an_int_pins():
    symbols = Symbols([7, 5])
    n, m = symbols.lengths
    assert (2 * n * n + n - 1) // (n + 1) is 2 * n - 1
    assert (n * m * 6) % (2 * m) == 0
    assert not symbols.guards
    assert len(range(m)) == 5
    assert symbols.at([9, 5]) is not None
    assert symbols.at([7, 6]) is None


def test_a_length_is_dead_once_its_graph_is_compiled():
    symbols = Symbols([7])
    with symbols.lenient():
        assert symbols.lengths[0] < 100
    assert symbols.at([1000]) is not None
    with pytest.raises(TypeError, match="after its graph"):
        int(symbols.lengths[0])


@pytest.mark.parametrize("step", [None, 2, -1, -3])
def test_spans_are_pythons_slices(step):
    bounds = None, -9, -3, -1, 0, 2, 6, 2**63 - 1
    for part in (slice(start, stop, step) for start in bounds for stop in bounds):
        symbols = Symbols([6])
        span = Span.of(part, symbols.lengths[0])
        assert isinstance(symbols.lengths[0], Length)
        for length in range(10):
            sizes = symbols.at([length])
            start, count, by = Span.of(part, length) if sizes is None else resolved(span, sizes)
            assert list(range(start, start + count * by, by)) == list(range(length)[part])
