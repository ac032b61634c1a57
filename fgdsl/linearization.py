"""A model's message passing to first order: on an instance, and over the ensemble."""

from __future__ import annotations

from dataclasses import dataclass

from fgdsl.api import Model
from fgdsl.errors import FgdslError


def linearize(model: Model) -> Linearization:
    """Nothing is derived until it is asked for."""
    if not isinstance(model, Model):
        hint = "get one from `fgdsl.load` or `fgdsl.parse`"
        raise FgdslError("`linearize` takes a model", hint=hint)
    return Linearization(model)


@dataclass(frozen=True)
class Linearization:
    """The derivative of a model's own updates at a fixed point."""

    model: Model
