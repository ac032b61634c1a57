"""Sort each factor family into a form, by what it computes on the bound data."""

from fgdsl.forms.lowering import lower
from fgdsl.forms.problem import Block, Field, Problem, Reductions, Side, Tables

__all__ = ["Block", "Field", "Problem", "Reductions", "Side", "Tables", "lower"]
