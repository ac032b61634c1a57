"""How fast a perturbation of a fixed point grows over the ensemble, and where that reaches 1."""
