"""Splits, metrics, selection and advice."""
