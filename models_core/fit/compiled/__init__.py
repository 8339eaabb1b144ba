"""Loops that Numba compiles. It is slow to load, so only `passes` may be imported up front."""
