"""Tools that measure and check a compiled model, for the command line and the benchmarks."""
