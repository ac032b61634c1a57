"""The linearised update on one instance, and its outlying eigenvalues."""
