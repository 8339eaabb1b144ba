"""Stored datasets: writing one, and loading its blocks."""
