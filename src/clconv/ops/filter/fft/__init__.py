"""Correlation by FFT along up to three axes, by overlap-save.

`geometry.py` cuts the output into tiles, `tilings.py` chooses their size, and `launches.py` writes the launches.
`problem.py` offers that as it is. `guard.py` offers it for a dense filter, whose errors must stay within each window.
"""
