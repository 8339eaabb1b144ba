"""A whole request, a fitted predictor, and the checks that each must pass."""
