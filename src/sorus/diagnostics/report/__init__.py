"""The page that `sorus inspect --html` writes. Python gives it data, and its scripts draw that."""
