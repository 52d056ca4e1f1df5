"""The parts of `cross_compile.py`: its targets, the problems that it plans for them, and the vendors' compilers."""
