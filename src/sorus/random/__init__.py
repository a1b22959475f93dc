"""Random numbers that are the same inside and outside `jit`."""

from sorus.random.generator import Generator

__all__ = ["Generator"]
