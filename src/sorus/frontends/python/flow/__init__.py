"""Python's control flow on tracers: branches, loops, jumps and recursion."""
