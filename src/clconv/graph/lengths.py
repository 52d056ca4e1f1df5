"""Symbolic lengths, with which a graph is built once for many sizes.

A `Length` stands in for an int in a shape. It is a polynomial in the graph's symbols, and has a *hint*: its value at
the size for which the graph is being built. A comparison is answered by the hints and leaves a *guard*, a condition
that another size must meet for the graph to hold there too. Code that needs a plain int, such as `range(length)`, gets
the hint and *pins* the length to it. So code that knows nothing of symbols stays right, and only makes the graph serve
fewer sizes. PyTorch's `SymInt` works in the same way.
"""

import dataclasses
import math
import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, TypeAlias

import numpy as np

#: The indices of a product's factors among `Symbols.atoms`, from the highest down.
_Monomial: TypeAlias = tuple[int, ...]
_Polynomial: TypeAlias = dict[_Monomial, int]
#: Gives something with plain ints in the place of its lengths.
Resolver: TypeAlias = Callable[["Sizes"], Any]

#: Types that hold no length.
_PLAIN = frozenset([int, float, bool, str, bytes, type(None)])


class Computed:
    """A value that the host works out for each size, as `function(*arguments)`.

    The arguments may hold lengths and other such values, in tuples and dataclasses too.
    """

    __slots__ = ("_arguments", "_function", "_resolve", "depth")

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._function, self._arguments, self._resolve = function, arguments, resolver(arguments)
        #: The longest chain of such values that leads to it. They are evaluated by recursion.
        self.depth: int = 1 + max((a.depth for a in arguments if isinstance(a, Computed)), default=0)

    @property
    def varies(self) -> bool:
        return self._resolve is not None

    def evaluate(self, sizes: "Sizes") -> Any:
        return self._function(*(self._resolve(sizes) if self._resolve else self._arguments))


class Sizes(dict[Any, Any]):
    """A value for each symbol. Indexing it by a `Length` or a `Computed` evaluates that, once."""

    def __init__(self, symbols: Sequence[int]) -> None:
        super().__init__()
        self.symbols = symbols

    def __missing__(self, key: "Length | Computed") -> Any:
        self[key] = value = key.evaluate(self)
        return value


@dataclasses.dataclass
class _Guard:
    """The values that a polynomial may take."""

    low: float = -math.inf
    high: float = math.inf
    excluded: set[int] = dataclasses.field(default_factory=set)


class Symbols:
    """The symbols of one graph, and the guards that building it has left."""

    def __init__(self, hints: Sequence[int]) -> None:
        self.hints = Sizes(hints)
        #: The factors of polynomials: first the symbols, by index, and then whatever is no polynomial in those.
        self.atoms: list[int | Computed] = list(range(len(hints)))
        self.guards: dict[Length, _Guard] = {}
        self._lengths: dict[Hashable, Length] = {}
        self._opaque: dict[Hashable, int] = {}
        #: The results of arithmetic and comparisons. A graph repeats the same few thousands of times.
        self.results: dict[Hashable, Any] = {}
        self._is_lenient = self._is_closed = False
        self.lengths: list[int] = [self.polynomial({(index,): 1}) for index in range(len(hints))]

    @classmethod
    def for_numbers(cls, numbers: Sequence[int], indices: Sequence[int | None]) -> "Symbols":
        """`indices` has for each number the index of its symbol, or None where it is fixed."""
        hints = dict(zip(indices, numbers, strict=True))
        hints.pop(None, None)
        return cls([hints[index] for index in range(len(hints))])

    def in_place_of(self, numbers: Sequence[int], indices: Sequence[int | None]) -> list[int]:
        """The numbers, each replaced by its symbol if it has one."""
        return [
            n if index is None else self.lengths[index] for n, index in zip(numbers, indices, strict=True)
        ]

    def matching(
        self, numbers: Sequence[int], planned: Sequence[int], indices: Sequence[int | None],
        computed: Iterable[Computed],
    ) -> Sizes | None:  # fmt: skip
        """`at`, for numbers that come in the place of those given to `for_numbers`. It evaluates `computed` too."""
        values: dict[int, int] = {}
        for number, fixed, index in zip(numbers, planned, indices, strict=True):
            if number != (fixed if index is None else values.setdefault(index, number)):
                return None
        if (sizes := self.at([values[index] for index in range(len(values))])) is not None:
            sizes.update({value: sizes[value] for value in computed})
        return sizes

    def at(self, values: Sequence[int]) -> Sizes | None:
        """The sizes with these values for the symbols, or None if the graph does not hold for them."""
        sizes = Sizes(values)
        for length, guard in self.guards.items():
            if not guard.low <= (value := sizes[length]) <= guard.high or value in guard.excluded:
                return None
        return sizes

    def opaque(self, function: Callable[..., int], *arguments: Hashable) -> int:
        """The length `function(*arguments)`, of which nothing more is known."""
        key = function, *arguments
        if key not in self._opaque:
            self.atoms.append(Computed(function, *arguments))
            self._opaque[key] = self.polynomial({(len(self.atoms) - 1,): 1})
        return self._opaque[key]

    @contextmanager
    def lenient(self) -> Iterator[None]:
        """Only equalities that hold leave guards, and afterwards the lengths cannot be compared any more.

        That suits the passes. They rely on lengths being equal, but compare sizes only to pick the faster of two
        correct ways. Lengths of 0 and 1, which they treat apart, are never symbolic in a shape.
        """
        self._is_lenient = True
        try:
            yield
        finally:
            self._is_closed = True
            self.results.clear()

    def polynomial(self, terms: _Polynomial) -> Any:
        """An int if it is constant. Equal polynomials are one object."""
        terms = {monomial: factor for monomial, factor in terms.items() if factor}
        if not any(terms):
            return terms.get((), 0)
        key = frozenset(terms.items())
        if key not in self._lengths:
            self._lengths[key] = Length(self, terms)
        return self._lengths[key]

    def require(self, length: "Length", low: float, high: float) -> None:
        if not self._is_lenient or low == high:
            guard, shift = self._guard(length)
            guard.low, guard.high = max(guard.low, low - shift), min(guard.high, high - shift)

    def exclude(self, length: "Length", value: int) -> None:
        if not self._is_lenient:
            guard, shift = self._guard(length)
            guard.excluded.add(value - shift)

    def check_open(self) -> None:
        if self._is_closed:
            raise TypeError("a symbolic length was used after its graph had been compiled")

    def _guard(self, length: "Length") -> tuple[_Guard, int]:
        """Polynomials that differ by a constant share a guard. Also gives that constant."""
        shift = length.terms.get((), 0)
        varying = length - shift if shift else length
        return self.guards.get(varying) or self.guards.setdefault(varying, _Guard()), shift


def _arithmetic(
    plain: Callable[[Any, Any], Any], symbolic: Callable[..., Any] | None = None
) -> tuple[Any, Any]:
    """An operator of `Length`, and its reflection. With anything but whole numbers it pins the length."""

    def apply(symbols: Symbols, x: Any, y: Any) -> Any:
        if symbolic and isinstance(x, _ANY_WHOLE) and isinstance(y, _ANY_WHOLE):
            key = symbolic, x.token if type(x) is Length else x, y.token if type(y) is Length else y
            if (result := symbols.results.get(key)) is None:
                result = symbols.results[key] = symbolic(symbols, _terms(x), _terms(y))
            return result
        if all(isinstance(z, Length | int | float | np.generic | np.ndarray) for z in (x, y)):
            return plain(*(int(z) if isinstance(z, Length) else z for z in (x, y)))
        return NotImplemented

    return lambda x, y: apply(x.symbols, x, y), lambda y, x: apply(y.symbols, x, y)


def _terms(x: Any) -> _Polynomial:
    return x.terms if isinstance(x, Length) else {(): int(x)}


def _sum(x: _Polynomial, y: _Polynomial, sign: int = 1) -> _Polynomial:
    return x | {monomial: x.get(monomial, 0) + sign * factor for monomial, factor in y.items()}


def _product(x: _Polynomial, y: _Polynomial) -> _Polynomial:
    terms: _Polynomial = defaultdict(int)
    for left, a in x.items():
        for right, b in y.items():
            terms[tuple(sorted(left + right, reverse=True))] += a * b
    return terms


def _quotient(symbols: Symbols, x: _Polynomial, y: _Polynomial) -> Any:
    """Floor division: the long division of polynomials, and an opaque length for what it leaves."""
    leading, whole, left = max(y), dict[_Monomial, int](), dict[_Monomial, int]()
    while x := {monomial: factor for monomial, factor in x.items() if factor}:
        top = max(x)
        others = list(top)
        for atom in leading:
            if atom in others:
                others.remove(atom)
        if len(others) + len(leading) != len(top) or x[top] % y[leading]:
            left[top] = x.pop(top)
            continue
        whole[tuple(others)] = x[top] // y[leading]
        x = _sum(x, _product(y, {tuple(others): whole[tuple(others)]}), -1)
    rest, divisor = symbols.polynomial(left), symbols.polynomial(y)
    if not left:
        return symbols.polynomial(whole)
    is_plain = isinstance(rest, int) and isinstance(divisor, int)
    last = rest // divisor if is_plain else symbols.opaque(operator.floordiv, rest, divisor)
    return symbols.polynomial(whole) + last


def _remainder(symbols: Symbols, x: _Polynomial, y: _Polynomial) -> Any:
    return symbols.polynomial(_sum(x, _product(y, _terms(_quotient(symbols, x, y))), -1))


def _remembered(compare: Callable[["Length", Any], bool]) -> Callable[["Length", Any], bool]:
    """A comparison that is repeated gives the same answer, and its guard stands already."""

    def remembering(self: "Length", other: Any) -> bool:
        kind, results = type(other), self.symbols.results
        if kind is not int and kind is not Length:
            return compare(self, other)
        key = compare, self.token, other if kind is int else other.token
        if (answer := results.get(key)) is None:
            answer = results[key] = compare(self, other)
        return answer

    return remembering


def _ordering(plain: Callable[[Any, Any], bool]) -> Callable[["Length", Any], bool]:
    #: It holds for differences up to this one, or else for those beyond.
    edge = -1 if plain(-1, 0) != plain(0, 0) else 0

    def compare(self: "Length", other: Any) -> bool:
        if not isinstance(other, _ANY_WHOLE):
            return plain(self.hint if other in (math.inf, -math.inf) else int(self), other)
        difference = self - other
        if not isinstance(difference, Length):
            return plain(difference, 0)
        bounds = (-math.inf, edge) if difference.hint <= edge else (edge + 1, math.inf)
        self.symbols.require(difference, *bounds)
        return plain(difference.hint, 0)

    return _remembered(compare)


class Length:
    """A whole number that depends on symbols. It is annotated as an int, since it stands in for one.

    It hashes by identity, so a set or a dict takes two lengths as equal only if they are so at every size.
    """

    __slots__ = ("symbols", "terms", "token")
    __array_ufunc__ = None  # so that `np.int64(2) * length` comes here
    __hash__ = object.__hash__

    def __init__(self, symbols: Symbols, terms: _Polynomial) -> None:
        self.symbols, self.terms = symbols, terms
        #: Stands for it in a key, where comparing the length itself could leave a guard.
        self.token = object()

    @property
    def hint(self) -> int:
        self.symbols.check_open()
        return int(self.symbols.hints[self])

    def evaluate(self, sizes: Sizes) -> int:
        total, atoms = 0, self.symbols.atoms
        for monomial, factor in self.terms.items():
            for index in monomial:
                atom = atoms[index]
                factor *= sizes.symbols[atom] if isinstance(atom, int) else sizes[atom]
            total += factor
        return total

    __add__, __radd__ = _arithmetic(operator.add, lambda symbols, x, y: symbols.polynomial(_sum(x, y)))
    __sub__, __rsub__ = _arithmetic(operator.sub, lambda symbols, x, y: symbols.polynomial(_sum(x, y, -1)))
    __mul__, __rmul__ = _arithmetic(operator.mul, lambda symbols, x, y: symbols.polynomial(_product(x, y)))
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv, _quotient)
    __mod__, __rmod__ = _arithmetic(operator.mod, _remainder)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv)
    __pow__, __rpow__ = _arithmetic(operator.pow)
    __lt__, __le__ = _ordering(operator.lt), _ordering(operator.le)
    __gt__, __ge__ = _ordering(operator.gt), _ordering(operator.ge)

    def _equals(self, other: object) -> bool:
        if not isinstance(other, _ANY_WHOLE):
            return bool(int(self) == other) if isinstance(other, float | np.floating) else NotImplemented
        difference = self - other
        if not isinstance(difference, Length):
            return not difference
        if difference.hint:
            self.symbols.exclude(difference, 0)
        else:
            self.symbols.require(difference, 0, 0)
        return not difference.hint

    __eq__ = _remembered(_equals)

    def __bool__(self) -> bool:
        return self != 0

    def __neg__(self) -> Any:
        return 0 - self

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __index__(self) -> int:
        self.symbols.require(self, self.hint, self.hint)
        return self.hint

    def bit_length(self) -> int:
        bits = self.hint.bit_length()
        self.symbols.require(abs(self), 2**bits // 2, 2**bits - 1) if bits else int(self)
        return bits

    def __repr__(self) -> str:
        return repr(self.symbols.hints[self])

    def __format__(self, specification: str) -> str:
        return format(self.symbols.hints[self], specification)


_ANY_WHOLE = Length, int, np.integer


def as_length(number: Any) -> int:
    """`int(number)`, except that it pins nothing."""
    return number if isinstance(number, Length) else int(number)  # type: ignore[return-value]


def hint_of(number: Any) -> int:
    """Its value at the size for which the graph is built. It leaves no guard, so only speed may depend on it."""
    return int(number.symbols.hints[number] if isinstance(number, Length) else number)


def known_factor(number: Any) -> int:
    """A number that divides it at every size."""
    return math.gcd(*_terms(number).values())


def divides(divisor: Any, number: Any) -> bool:
    """Whether it does so at every size. Unlike `%`, it leaves no guard."""
    return are_identical([number // divisor * divisor], [number])


def are_identical(one: Sequence[Any], other: Sequence[Any]) -> bool:
    """Whether two shapes are equal at every size. Unlike `==`, it leaves no guard."""
    return len(one) == len(other) and all(
        a is b or (type(a) is not Length and type(b) is not Length and a == b)
        for a, b in zip(one, other, strict=True)
    )


@cache
def _fields(kind: type) -> tuple[str, ...]:
    """Those that a dataclass's constructor takes. Other types have none."""
    return tuple(f.name for f in dataclasses.fields(kind) if f.init) if dataclasses.is_dataclass(kind) else ()


def _parts(thing: Any) -> Collection[tuple[Any, Any]]:
    """The keys and values of a tuple, list, dict or dataclass. None come for one that holds only plain numbers."""
    if isinstance(thing, tuple | list):
        return () if _PLAIN.issuperset(map(type, thing)) else list(enumerate(thing))
    if isinstance(thing, dict):
        return thing.items()
    return [(name, getattr(thing, name)) for name in _fields(type(thing))]  # type: ignore[arg-type]


def without_lengths(thing: Any) -> tuple[Any, tuple[Length, ...]]:
    """A pattern that is equal for things that differ only in their lengths, and its distinct lengths in order."""
    places: dict[Length, int] = {}

    def pattern(part: Any) -> Any:
        """`part` itself if it holds no length."""
        if type(part) is Length:
            return Length, places.setdefault(part, len(places))
        assert not isinstance(part, Computed)
        is_changed, found = isinstance(part, dict), []
        for key, inner in _parts(part):
            found.append((key, made := inner if type(inner) in _PLAIN else pattern(inner)))
            is_changed |= made is not inner
        return (type(part), *found) if is_changed else part

    return pattern(thing), tuple(places)


def resolver(thing: Any) -> Resolver | None:
    """None if it holds nothing that varies. It looks into tuples, lists, dicts and dataclasses."""
    if isinstance(thing, Length | Computed):
        return operator.itemgetter(thing)
    parts = _parts(thing)
    varying = [(key, found) for key, part in parts if type(part) not in _PLAIN and (found := resolver(part))]
    if not varying:
        return None
    kind: Any = type(thing)
    is_sequence = isinstance(thing, tuple | list)
    whole = list(thing) if is_sequence else dict(parts)
    # A named tuple's own constructors are several times slower.
    make: Any = partial(tuple.__new__, kind) if issubclass(kind, tuple) and kind is not tuple else kind
    takes_keywords = not is_sequence and kind is not dict

    def resolve(sizes: Sizes) -> Any:
        found: Any = whole.copy()
        for key, part in varying:
            found[key] = part(sizes)
        return make(**found) if takes_keywords else make(found)

    return resolve


def resolved(thing: Any, sizes: Sizes) -> Any:
    found = resolver(thing)
    return found(sizes) if found else thing
