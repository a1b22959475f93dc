"""Matrix products, convolution and attention: their kernels, and how they are launched."""
