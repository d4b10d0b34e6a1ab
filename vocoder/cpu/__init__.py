"""The CPU engine: packs a model for the kernel in kernels/cpu, and calls it."""
