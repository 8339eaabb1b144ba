"""The ready models of one API process, the one path by which they score, and their monitor."""
