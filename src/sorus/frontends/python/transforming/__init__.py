"""Gradients and batching of Python functions: each is traced to a graph, which is transformed."""
