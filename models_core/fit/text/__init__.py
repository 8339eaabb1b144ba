"""Trains a model that has a text column: sparse rows, a solver for them, and its tuning."""
