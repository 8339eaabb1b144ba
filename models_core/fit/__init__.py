"""From a design matrix to coefficients, by each method.

A plain model starts in `least_squares.py`, `logistic.py`, `glm.py`, `lda.py` or `perceptron.py`.
Curves and pairs are in `additive/`, and words in `text/`. The rest is what these share.
"""
