"""Standalone programs: an object file with a C interface, and its weights. See docs/export.md."""
