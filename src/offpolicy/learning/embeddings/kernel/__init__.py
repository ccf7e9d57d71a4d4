"""The compiled training step, and its twin in plain NumPy.

Read `layout.py` for how a model is held, and `twin.py` for what a step does. `step.py` does the same fast,
with the help of `adagrad.py` and `history.py`. Those three are written in the SIMD operations of
`vectors.py`, and only `numba_internals.py` touches Numba's private parts.

Numba's cache of the kernel watches `step.py` alone. After editing another module here, touch that file.
"""
