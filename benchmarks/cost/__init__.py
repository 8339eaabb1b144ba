"""Looks for requests that cost far more CPU time or memory than their size explains."""
