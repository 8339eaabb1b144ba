"""Turns a fitted object of scikit-learn, statsmodels or glum into coefficients.

It reads the object's attributes, and imports none of those libraries.
"""
