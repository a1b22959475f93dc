"""Native code for CPUs."""
