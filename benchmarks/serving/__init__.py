"""Serving speed and memory, beside other model servers."""
