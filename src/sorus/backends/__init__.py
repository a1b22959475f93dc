"""What runs a module: the NumPy reference, and native code for CPUs."""
