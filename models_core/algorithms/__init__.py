"""The four algorithms, each fitted over a design's row blocks."""
