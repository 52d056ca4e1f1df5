"""Arithmetic on tensors, against NumPy on a CPU and CuPy on a GPU. All data stays on the device.

python benchmarks/tensors.py

Bandwidth counts each operand and the result once. The last rows are the time of a whole call on a tiny tensor.
"""

import numpy as np

import clconv
from timing import wall_seconds


def add_in_place(xp, a, b):
    a += b
    return a


def clear_masked(xp, a, mask):
    a[mask] = 0
    return a


#: For each case: its operands, and a function of a namespace and those.
CASES = {
    "a + b": ("a b", lambda xp, a, b: a + b),
    "2.5 * a": ("a", lambda xp, a: 2.5 * a),
    "a += b": ("a b", add_in_place),
    "a - row": ("a row", lambda xp, a, row: a - row),
    "a[1:, 1:] - a[:-1, :-1]": ("a", lambda xp, a: a[1:, 1:] - a[:-1, :-1]),
    "a / b": ("a b", lambda xp, a, b: a / b),
    "exp(a)": ("a", lambda xp, a: xp.exp(a)),
    "a == b": ("a b", lambda xp, a, b: a == b),
    "uint16 - uint16": ("counts counts", lambda xp, a, b: a - b),
    "uint16.astype(float32)": ("counts", lambda xp, a: a.astype(np.float32)),
    "where(mask, a, b)": ("mask a b", lambda xp, mask, a, b: xp.where(mask, a, b)),
    "a[mask] = 0": ("a mask", clear_masked),
    "a.sum()": ("a", lambda xp, a: a.sum()),
    "a.max(axis=0)": ("a", lambda xp, a: a.max(axis=0)),
    "a.std()": ("a", lambda xp, a: a.std()),
    "a.argmax()": ("a", lambda xp, a: a.argmax()),
    "nonzero(peaks)": ("peaks", lambda xp, peaks: xp.nonzero(peaks)[1]),
}
TINY_CASES = "a + b", "2.5 * a", "a += b", "a.sum()"


def arrays(shape):
    rng = np.random.default_rng(0)
    a, b = rng.random((2, *shape), np.float32) + 1
    counts = (a * 1000).astype(np.uint16)
    return {"a": a, "b": b, "row": b[0], "counts": counts, "mask": b > 1.5, "peaks": b > 1.999}


def measure(name, given, device, peer):
    """The bytes that the case must move, our seconds, and the peer's."""
    names, case = CASES[name]
    host = [given[operand] for operand in names.split()]
    ours, theirs = [clconv.asarray(x) for x in host], [peer.array(x) for x in host]
    finish = peer.cuda.Device().synchronize if peer is not np else int
    found, expected = case(clconv.array_api, *ours).numpy(), case(peer, *theirs)
    expected = expected if peer is np else expected.get()
    assert found.dtype == expected.dtype
    assert np.allclose(found, expected, rtol=1e-5 * (found.dtype.kind == "f"), atol=0), name
    return (
        sum(x.nbytes for x in host) + found.nbytes,
        wall_seconds(lambda: case(clconv.array_api, *ours), device.synchronize, batches=3),
        wall_seconds(lambda: case(peer, *theirs), finish, batches=3),
    )


def main():
    device, peer, shape = clconv.device(), np, (2160, 3840)
    if device.kind == "gpu":
        import cupy as peer

        shape = 4320, 7680
    print(
        f"{device.name}, {shape[1]}×{shape[0]}\n{'':26}{'µs':>9}{'GB/s':>7}{peer.__name__ + ' µs':>11}{'ratio':>7}"
    )
    given, ratios = arrays(shape), []
    for name in CASES:
        nbytes, ours, theirs = measure(name, given, device, peer)
        ratios.append(theirs / ours)
        print(f"{name:26}{ours * 1e6:9.0f}{nbytes / ours / 1e9:7.0f}{theirs * 1e6:11.0f}{theirs / ours:7.2f}")
    print(f"{'median':53}{np.median(ratios):7.2f}")
    for name in TINY_CASES:
        _, ours, theirs = measure(name, arrays((16, 16)), device, peer)
        print(f"{name + ', 16×16':26}{ours * 1e6:9.1f}{'':7}{theirs * 1e6:11.1f}{theirs / ours:7.2f}")


if __name__ == "__main__":
    main()
