"""The CPU backend: packs a model for the kernel in kernels/cpu, and calls it."""
