"""The Python frontend: it runs a NumPy function on tracers, and records what they do."""
