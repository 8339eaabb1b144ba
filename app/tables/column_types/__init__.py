"""Decides the type of each column from all its cells, and converts them."""
