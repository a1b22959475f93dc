"""The built-in rewrite rules, in files by theme. Each file lists its own in `RULES`."""
