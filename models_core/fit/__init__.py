"""From a design matrix to coefficients, by each method."""
