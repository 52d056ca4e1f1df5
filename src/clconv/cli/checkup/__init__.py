"""The parts of `clconv check`.

The command's own process loads no driver. `supervisor` has `worker` processes run the `cases`, so that a driver
that crashes or hangs costs only one of them. A case is one of the `samples` or `jobs`, with a type and an algorithm.
"""
