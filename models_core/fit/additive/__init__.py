"""Fits a sum of curves, levels and pairs as one penalised GLM that chooses its own penalties.

`evidence.py` weighs the rows, `search.py` decides which `terms.py` there are, `fitter.py` fits them
and any `levels.py` by the `passes.py` over the rows, and `results.py` turns the fit into tables
(after Wood, Generalized Additive Models, 2017).
"""
