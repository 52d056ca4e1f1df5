"""The fast Fourier transform, of any length.

`butterflies.cl` and `passes.cl` transform what lies in registers and in local memory, and any kernel may include them.
`passes.py` makes their tables. `stages.py` divides a whole transform into launches, and `recipe.py` writes those.
"""
