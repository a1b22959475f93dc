"""The runtime, written in the kernel language so that it needs only libc and pthreads."""
