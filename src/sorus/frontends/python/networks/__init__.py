"""The functions of `sorus.nn` that need primitives, written against tracers."""
