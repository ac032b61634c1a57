"""Model text to a syntax tree whose nodes remember where they came from."""
