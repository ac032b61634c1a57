"""The checked factor graph, its expressions, and their one evaluator."""
