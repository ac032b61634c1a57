"""Factors that read their unknowns through one weighted sum, or through a quadratic."""
