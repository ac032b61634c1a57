"""The models that ship with fgdsl."""
