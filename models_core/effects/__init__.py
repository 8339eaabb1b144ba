"""What each column and pair of a fitted model adds to its score. It needs NumPy alone."""
