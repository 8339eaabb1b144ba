"""Typed rows, the blocks that they come in, and their split into test rows and folds."""
