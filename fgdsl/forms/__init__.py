"""Sort each factor family into a form, by what it computes on the bound data."""

from fgdsl.forms.discrete.lowering import lower
from fgdsl.forms.discrete.problem import Block, Field, Problem, Reductions, Side, Tables

__all__ = ["Block", "Field", "Problem", "Reductions", "Side", "Tables", "lower"]
