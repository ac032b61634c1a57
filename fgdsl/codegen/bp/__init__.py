"""The kernels of discrete belief propagation."""
