"""Message updates to readable numba source, compiled once and cached on disk."""
