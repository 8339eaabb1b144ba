"""Loops that Numba compiles. Only `passes` is imported up front, so a small fit waits for none."""
