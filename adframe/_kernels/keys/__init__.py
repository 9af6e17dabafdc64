"""The key search: a kd-tree and a prefilter over *keys*, float32 lower bounds of the rows.

A key has numeric columns and then category codes, each part zero-padded to a multiple of LANES.
"""
