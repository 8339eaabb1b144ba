"""From a predictor and rows to answers. It needs NumPy alone."""
