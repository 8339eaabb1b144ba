"""Reads text as n-grams with TF-IDF. Scoring uses it, so it needs NumPy alone."""
