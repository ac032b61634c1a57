"""Discrete factors as tables, counters and shared fields."""
