"""The wait from a file to a stored dataset, and to a ready model."""
