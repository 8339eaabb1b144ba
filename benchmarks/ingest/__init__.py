"""The wait from a CSV file to a stored dataset, and to a ready model."""
