"""The arithmetic in which a kernel differentiates its own update.

An update only adds and multiplies weights, so run on w (1 + i ε d) it carries the exact derivative
in its imaginary part: ε² is far below rounding, and nothing is ever subtracted.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from fgdsl.codegen.bp.arithmetic import ONE, Ratios, Scale, Slot
from fgdsl.codegen.source import Code, Sym, Vector, call

STEP = 2.0**-330
_STEP = Sym("STEP")


class Tangents(Ratios):
    """Each factor on its own. A message's place holds the cavity on entry, and the message on exit.

    Both are stored as a weight in the real part, and the change of its log in the imaginary part.
    """

    name, uses_beliefs = "tangents", False
    dtype: Any = np.complex128

    def __init__(self) -> None:
        self.constants = {"STEP": STEP}

    def cavity(self, code: Code, slot: Slot, scale: Scale = "exact") -> Vector:
        cavity = code.vector("cavity", slot.states)
        for binary in code.cases(slot.states, 2):
            if binary:
                odds, change = _parts(code, slot.message[0])
                no = code.let("no", _parts(code, ONE)[0] / (odds + 1))
                cavity[0], cavity[1] = call("real", no), _moved(code, odds * no, change)
            else:
                for s in code.loop(slot.states):
                    cavity[s] = _moved(code, *_parts(code, slot.message[s]))
        return cavity

    def send(self, code: Code, slot: Slot, cavity: Vector, message: Vector) -> None:
        for binary in code.cases(slot.states, 2):
            if binary:
                (no, fall), (yes, rise) = (_weight_and_change(code, message[s]) for s in (0, 1))
                slot.message[0] = call("complex", yes / no, rise - fall)
            else:
                for s in code.loop(slot.states):
                    slot.message[s] = call("complex", *_weight_and_change(code, message[s]))


def _parts(code: Code, number: Sym) -> tuple[Sym, Sym]:
    number = code.let("number", number)
    return Sym(f"{number}.real"), Sym(f"{number}.imag")


def _moved(code: Code, weight: Sym, change: Sym) -> Sym:
    return call("complex", weight, weight * change * _parts(code, _STEP)[0])


def _weight_and_change(code: Code, number: Sym) -> tuple[Sym, Sym]:
    weight, step = _parts(code, number)
    return weight, step / (weight * _parts(code, _STEP)[0])


TANGENTS = Tangents()
