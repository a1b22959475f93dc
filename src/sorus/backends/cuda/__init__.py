"""Kernels in Triton for NVIDIA GPUs, and the plan that launches them."""
