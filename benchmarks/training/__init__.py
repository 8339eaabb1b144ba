"""Training speed and memory, beside scikit-learn and glum."""
