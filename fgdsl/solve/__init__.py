"""Run the kernels: memory layout, schedules, damping, convergence, and what comes out."""
