"""Descriptions of kernels, each of which writes its Triton source."""
