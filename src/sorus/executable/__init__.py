"""Compiled programs: storing, loading and calling them. Nothing here imports the compiler."""
