"""The machine: target descriptions, and LLVM as a compiler and a linker."""
