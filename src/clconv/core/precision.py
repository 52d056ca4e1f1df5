"""What `precision=` allows. Every entry point reads the argument here."""

from typing import NamedTuple

from .errors import ArgumentError


class Precision(NamedTuple):
    #: Whether float32 may be multiplied as TF32.
    allows_tf32: bool
    #: Whether only plain sums are allowed: no Winograd or split TF32, no folding into weights, no reciprocals.
    is_exact: bool


_NAMED = {
    "exact": Precision(allows_tf32=False, is_exact=True),
    "highest": Precision(allows_tf32=False, is_exact=False),
    "high": Precision(allows_tf32=True, is_exact=False),
}

#: The refusal of an algorithm that does not form the plain sum of products.
NOT_EXACT = "does not form plain sums, which precision='exact' requires"


def precision_named(name: object) -> Precision:
    if not isinstance(name, str) or name not in _NAMED:
        raise ArgumentError(
            f"precision must be 'exact' (plain sums only), 'highest' or 'high' (which allows TF32), not {name!r}"
        )
    return _NAMED[name]
