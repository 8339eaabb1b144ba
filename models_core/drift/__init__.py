"""Compares later rows with a model's training rows, with no labels. It needs NumPy alone."""
