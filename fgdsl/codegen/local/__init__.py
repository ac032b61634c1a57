"""The source of denoisers and output functions."""
