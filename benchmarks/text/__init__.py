"""Models of text over HTTP, beside scikit-learn on the same n-grams."""
