"""Random NumPy programs, and the comparison of their compiled and plain runs."""
