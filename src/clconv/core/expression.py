"""Keeps a user's text one arithmetic expression in `x`, which can reach no memory and end no statement."""

import re

from .source import literal

MAX_LENGTH = 4096
#: Compilers recurse over an expression, and a driver that runs out of stack ends the process.
MAX_TOKENS = 400

_FUNCTIONS = re.compile(
    r"(native_|half_)?(cos|exp|exp2|exp10|log|log2|log10|powr|rsqrt|sin|sqrt|tan)|(native_|half_)(recip|divide)"
    r"|a?(cos|sin|tan)(h|pi)?|atan2|cbrt|ceil|clamp|copysign|erfc?|expm1|fabs|fdim|floor|fma|fmax|fmin|fmod"
    r"|hypot|is(nan|inf|finite)|ldexp|lgamma|log1p|mad|max|min|mix|pown?|remainder|rint|rootn|round|select"
    r"|sign|signbit|smoothstep|step|tgamma|trunc"
)
_VALUES = re.compile(
    r"x|INFINITY|NAN|MAXFLOAT|(FLT|DBL)_(MAX|MIN|EPSILON)"
    r"|M_(E|LOG2E|LOG10E|LN2|LN10|PI|PI_2|PI_4|1_PI|2_PI|2_SQRTPI|SQRT2|SQRT1_2)(_F)?"
)
_TOKEN = re.compile(
    r"(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?[fF]?)|(?P<cast>\(\s*(?:float|double|int)\s*\))"
    r"|(?P<name>[A-Za-z_]\w*)(?P<call>\s*\()?|&&|\|\||[<>=!]=|\+\+|--|/[/*]|\S",
    re.ASCII,
)
_PREFIXES = frozenset("+-!")
_INFIXES = frozenset("+-*/%<>") | {"<=", ">=", "==", "!=", "&&", "||"}
#: (function, position) of the arguments that must be integers.
_INTEGER_ARGUMENTS = {("pown", 1), ("rootn", 1), ("ldexp", 1), ("select", 2)}
_WHOLE_ARGUMENT = re.compile(r"\s*[-+]?\s*\d+\s*[,)]", re.ASCII)


class ExpressionError(ValueError):
    """Its text ends a sentence that starts with the expression."""


def translate(expression: str) -> str:
    """The expression on one line, with its decimal numbers in the type of `x`."""
    if len(expression) > MAX_LENGTH:
        raise ExpressionError(f"is longer than {MAX_LENGTH} characters")
    tokens = list(_TOKEN.finditer(expression))
    if not tokens:
        raise ExpressionError("is empty; write an expression in x, such as 'x * x'")
    if len(tokens) > MAX_TOKENS:
        raise ExpressionError(f"has more than {MAX_TOKENS} names, numbers and operators")
    # What is open: "(", "?" or a function's name, each with the commas seen in it.
    opened: list[tuple[str, int]] = []
    wants_value, real_until, words = True, 0, []
    for match in tokens:
        token, name, inside = match.group(), match["name"], opened[-1][0] if opened else ""
        if name and not (_FUNCTIONS if match["call"] else _VALUES).fullmatch(name):
            raise ExpressionError(
                f"names {name!r}; it may use only x, numbers and calls of OpenCL's math functions"
            )
        if wants_value and (token == "(" or match["call"]):
            opened.append((name or "(", 0))
        elif wants_value and (name or match["number"]):
            wants_value = False
        elif wants_value and (token in _PREFIXES or match["cast"]):
            pass
        elif not wants_value and token in _INFIXES:
            wants_value = True
        elif not wants_value and token == "?":
            opened.append(("?", 0))
            wants_value = True
        elif not wants_value and (token, inside == "?") in ((":", True), (")", False)) and opened:
            opened.pop()
            wants_value = token == ":"
        elif not wants_value and token == "," and inside not in ("", "(", "?"):
            opened[-1] = inside, opened[-1][1] + 1
            wants_value = True
        else:
            raise ExpressionError(
                f"has {token!r} at position {match.start()}, where one arithmetic expression in x cannot"
            )
        # OpenCL C finds max(x, 0) and exp(1) ambiguous.
        starts_argument = (token == "," or match["call"]) and opened[-1] not in _INTEGER_ARGUMENTS
        if starts_argument and (whole := _WHOLE_ARGUMENT.match(expression, match.end())):
            real_until = whole.end()
        is_real = match["number"] and (not token.isdigit() or match.end() < real_until)
        words.append(literal(float(token.rstrip("fF"))) if is_real else "".join(token.split()))
    if wants_value or opened:
        missing = "a value" if wants_value else "':'" if opened[-1][0] == "?" else "')'"
        raise ExpressionError(f"ends too soon: {missing} is missing")
    return " ".join(words)
