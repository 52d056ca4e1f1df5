"""Runs PoCL's kernels on threads of our own.

For each launch PoCL wakes all of its threads twice, and they go back to sleep when it ends. On many cores that takes
longer than most layers do. So after the driver has launched a kernel once, a `Team` calls the same machine code, for
all the launches of a plan or a network in one go.
"""
