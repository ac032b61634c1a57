"""The grammar of the .fg language."""
