"""PyTorch's graphs of ATen operators to IR."""
