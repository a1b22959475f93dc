"""The search for a plan, as a problem in numbers alone."""
