"""Compiled loops: the only package that imports numba.

Kernels are serial, release the GIL and allocate nothing. The caller owns threads and memory.
"""
