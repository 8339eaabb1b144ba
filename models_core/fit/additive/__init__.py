"""Fits a sum of curves, levels and pairs as one penalised GLM that chooses its own penalties.

`search.py` decides which terms there are, and `fitter.py` fits a given set of them.
"""
