"""The design matrix: products with its blocks, its moments, and standardising."""
