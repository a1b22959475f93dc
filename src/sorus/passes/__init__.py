"""Passes from IR to IR. None of them depends on the device."""
