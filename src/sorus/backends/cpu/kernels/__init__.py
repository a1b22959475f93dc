"""The kernels. Each reads like the loop nest that it is, and serves every target."""
