"""Compiled Python functions: `jit`, and the transforms that users apply to functions."""
