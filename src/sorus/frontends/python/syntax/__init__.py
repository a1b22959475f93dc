"""Rewriting a function's source where tracers can't reach: control flow and calls."""
