"""Models whose continuous unknowns can be integrated out one at a time."""
