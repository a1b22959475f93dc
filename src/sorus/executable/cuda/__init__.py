"""Running a launch plan on an NVIDIA GPU, or in Triton's interpreter."""
