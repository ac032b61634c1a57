"""Factors with data on every pair, expanded in one bilinear term."""
