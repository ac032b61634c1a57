"""How weights are represented, and how a message enters and leaves a node's belief.

A node's belief is its prior times all its messages, so a cavity is one division away. A node with
two states stores one number, state 1 relative to state 0.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from fgdsl.codegen.source import Code, Int, Sym, Vector, call

ZERO, ONE, NEVER = Sym("ZERO"), Sym("ONE"), Sym("NEVER")
KEEP, TAKE = Sym("keep"), Sym("take")  # The damping, and one minus it.

Scale = Literal["exact", "rough", "any"]


@dataclass(frozen=True)
class Slot:
    """One node of a factor. Its belief is replaced by the change that the update makes to it."""

    states: Int
    belief: Vector
    message: Vector


def width(states: int) -> int:
    return 1 if states == 2 else states


def larger(a: Sym, b: Sym) -> Sym:
    return call("larger", a, b)


def largest(code: Code, size: Int, vector: Vector) -> Sym:
    return code.fold("top", size, vector.__getitem__, lambda a, b: larger(b, a), NEVER)


def _record(code: Code, residual: Sym) -> None:
    code.line(f"worst[lane] = larger({residual}, worst[lane])")


class Arithmetic:
    """A semiring, with the rules that keep its numbers in range."""

    name: str
    dtype: type[np.floating]
    zero: Sym
    one: Sym
    constants: dict[str, float]
    uses_beliefs = True  # If not, a kernel reads and writes only its messages.

    def add(self, a: Sym, b: Sym) -> Sym:
        return b if a == self.zero else a if b == self.zero else self._add(a, b)

    def times(self, a: Sym, b: Sym) -> Sym:
        if self.zero in (a, b):
            return self.zero
        return b if a == self.one else a if b == self.one else self._times(a, b)

    def _add(self, a: Sym, b: Sym) -> Sym:
        raise NotImplementedError

    def _times(self, a: Sym, b: Sym) -> Sym:
        raise NotImplementedError

    def to_log(self, weight: Sym) -> Sym:
        raise NotImplementedError

    def from_log(self, log_weight: Sym) -> Sym:
        raise NotImplementedError

    def cavity(self, code: Code, slot: Slot, scale: Scale = "exact") -> Vector:
        """The node's weights without this factor. `scale` says how well to normalise them."""
        raise NotImplementedError

    def marginal(self, code: Code, slot: Slot) -> Vector:
        """The node's belief as probabilities."""
        raise NotImplementedError

    def send(self, code: Code, slot: Slot, cavity: Vector, message: Vector) -> None:
        """Store the damped message, and record how far the undamped one would move the marginal."""
        raise NotImplementedError

    def stored(self, code: Code, slot: Slot) -> Vector:
        """The stored message, with a weight for each state."""
        message = code.vector("stored", slot.states)
        for binary in code.cases(slot.states, 2):
            if binary:
                message[0], message[1] = self.one, slot.message[0]
            else:
                code.fill(message, slot.states, slot.message.__getitem__)
        return message


class Ratios(Arithmetic):
    """Plain weights: no `exp` or `log`. Messages have a floor, so the result must be vetted."""

    name, zero, one = "ratios", ZERO, ONE

    def __init__(
        self, dtype: type[Any], floor: float, cap: float, limit: float, trusted: float
    ) -> None:
        # The cap exceeds 1 / floor², so that a capped belief still gives a saturated cavity.
        self.dtype, self.floor = dtype, floor
        self.limit = limit  # A belief past this is about to lose precision.
        self.trusted = trusted  # Beside a normaliser this large, the floor is below rounding.
        self.constants = {"FLOOR": floor, "CEILING": 1 / floor, "LOW": 1 / cap, "HIGH": cap}
        self.constants["LEAST"] = floor / cap

    def _add(self, a: Sym, b: Sym) -> Sym:
        return a + b

    def _times(self, a: Sym, b: Sym) -> Sym:
        return a * b

    def to_log(self, weight: Sym) -> Sym:
        return call("log", call("float64", weight))

    def from_log(self, log_weight: Sym) -> Sym:
        return call("real", call("exp", call("float64", log_weight)))

    def _odds(self, code: Code, slot: Slot) -> Sym:
        return code.let("odds", call("smaller", larger(slot.belief[0], Sym("LOW")), "HIGH"))

    def _normalise(self, code: Code, size: Int, vector: Vector, exactly: bool = True) -> None:
        total = code.fold("total", size, vector.__getitem__)
        scale = code.let("scale", ONE / total if exactly else call("rough_inverse", total))
        code.fill(vector, size, lambda s: vector[s] * scale)

    def cavity(self, code: Code, slot: Slot, scale: Scale = "exact") -> Vector:
        cavity = code.vector("cavity", slot.states)
        for binary in code.cases(slot.states, 2):
            if binary:
                cavity[0], cavity[1] = slot.message[0], self._odds(code, slot)
            else:
                code.fill(cavity, slot.states, lambda s: slot.belief[s] * (ONE / slot.message[s]))
        if not (scale == "any" and slot.states == 2 and self.dtype is np.float64):
            self._normalise(code, slot.states, cavity, exactly=scale == "exact")
        return cavity

    def marginal(self, code: Code, slot: Slot) -> Vector:
        marginal = code.vector("marginal", slot.states)
        if slot.states == 2:
            marginal[0], marginal[1] = ONE, self._odds(code, slot)
        else:
            code.fill(marginal, slot.states, lambda s: larger(slot.belief[s], Sym("TINY")))
        self._normalise(code, slot.states, marginal)
        return marginal

    def send(self, code: Code, slot: Slot, cavity: Vector, message: Vector) -> None:
        for binary in code.cases(slot.states, 2):
            if binary:
                self._send_ratio(code, slot, message[0], message[1])
            else:
                self._send_weights(code, slot, cavity, message)

    def _send_ratio(self, code: Code, slot: Slot, no: Sym, yes: Sym) -> None:
        old, odds = code.let("old", slot.message[0]), self._odds(code, slot)
        against = code.let("against", old * no)
        normaliser = call("rough_inverse", (ONE + odds) * (against + odds * yes))
        _record(code, odds * call("abs", yes - against) * normaliser)
        fresh = code.let("fresh", TAKE * (ONE + old))
        stale = code.let("stale", KEEP * (no + yes))
        below = code.let("below", larger(fresh * no + stale, Sym("LEAST")))
        # One division serves both the new message and its ratio to the old.
        inverse = code.let("inverse", ONE / (below * old))
        ratio = (fresh * yes + stale * old) * (inverse * old)
        new = code.let("new", call("smaller", larger(ratio, Sym("FLOOR")), "CEILING"))
        slot.message[0], slot.belief[0] = new, new * (inverse * below)

    def _send_weights(self, code: Code, slot: Slot, cavity: Vector, message: Vector) -> None:
        """Stored messages average 1, so that a belief does not shrink with its node's degree."""
        states = slot.states
        before = code.let("before", ONE / code.fold("total", states, slot.belief.__getitem__))
        after = code.let(
            "after", ONE / code.fold("total", states, lambda s: cavity[s] * message[s])
        )
        moves = code.each(
            "move",
            states,
            lambda s: call("abs", cavity[s] * message[s] * after - slot.belief[s] * before),
        )
        _record(code, largest(code, states, moves))
        total = code.fold("total", states, message.__getitem__)
        fresh = code.let("fresh", TAKE * call("real", states) / total)
        for s in code.loop(states):
            old = code.let("old", slot.message[s])
            new = code.let("new", larger(fresh * message[s] + KEEP * old, Sym("FLOOR")))
            slot.message[s], slot.belief[s] = new, new * (ONE / old)


class Logs(Arithmetic):
    """Log-weights, of any size.

    A zero message rules a state out for good. That goes into the belief, while the stored message
    stays finite, so no cavity ever meets inf - inf.
    """

    name, dtype, zero, one = "logs", np.float64, NEVER, ZERO

    def __init__(self) -> None:
        self.constants = {"FLOOR": -1e12, "CEILING": 1e12}  # Stops a loop's runaway short of inf.

    def _add(self, a: Sym, b: Sym) -> Sym:
        return call("log_add", a, b)

    def _times(self, a: Sym, b: Sym) -> Sym:
        return a + b

    def to_log(self, weight: Sym) -> Sym:
        return weight

    def from_log(self, log_weight: Sym) -> Sym:
        return log_weight

    def _levelled(self, code: Code, name: str, states: Int, stored: Vector) -> Vector:
        """A log-weight for each state, the largest being 0. An emptied node gives all zeros."""
        levelled = code.vector(name, states)
        for binary in code.cases(states, 2):
            if binary:
                levelled[0] = call("smaller", ZERO - stored[0], ZERO)
                levelled[1] = call("smaller", stored[0], ZERO)
            else:
                top = largest(code, states, stored)
                for s in code.loop(states):
                    levelled[s] = call("smaller", stored[s] - top, ZERO)
        return levelled

    def _probabilities(self, code: Code, states: Int, logs: Vector) -> Vector:
        top = largest(code, states, logs)
        weights = code.each("chance", states, lambda s: call("exp", logs[s] - top))
        scale = code.let("scale", ONE / code.fold("total", states, weights.__getitem__))
        return code.fill(weights, states, lambda s: weights[s] * scale)

    def cavity(self, code: Code, slot: Slot, scale: Scale = "exact") -> Vector:
        rest = code.vector("rest", slot.states)
        for binary in code.cases(slot.states, 2):
            for s in [0] if binary else code.loop(slot.states):
                rest[s] = slot.belief[s] - slot.message[s]
        return self._levelled(code, "cavity", slot.states, rest)

    def marginal(self, code: Code, slot: Slot) -> Vector:
        belief = self._levelled(code, "level", slot.states, slot.belief)
        return self._probabilities(code, slot.states, belief)

    def send(self, code: Code, slot: Slot, cavity: Vector, message: Vector) -> None:
        self._measure(code, slot, cavity, message)
        for binary in code.cases(slot.states, 2):
            top = message[0] if binary else largest(code, slot.states, message)
            for s in [0] if binary else code.loop(slot.states):
                old = code.let("old", slot.message[s])
                wanted = code.let("wanted", message[1 if binary else s] - top)
                bounded = call("smaller", larger(wanted, Sym("FLOOR")), "CEILING")
                new = call("choose", f"abs({wanted}) < -NEVER", TAKE * bounded + KEEP * old, old)
                slot.message[s] = new = code.let("new", new)
                slot.belief[s] = call("choose", f"abs({wanted}) < -NEVER", new - old, wanted)

    def _measure(self, code: Code, slot: Slot, cavity: Vector, message: Vector) -> None:
        states, before = slot.states, self.marginal(code, slot)
        joint = code.each("joint", states, lambda s: cavity[s] + message[s])
        after = self._probabilities(code, states, joint)
        code.fill(after, states, lambda s: call("abs", after[s] - before[s]))
        _record(code, largest(code, states, after))


class Maxima(Logs):
    """Max-sum. With full damping it changes no message, and only rules states out."""

    name = "maxima"

    def _add(self, a: Sym, b: Sym) -> Sym:
        return larger(a, b)

    def _measure(self, code: Code, slot: Slot, cavity: Vector, message: Vector) -> None:
        """The count of states ruled out serves instead."""


RATIOS = {
    64: Ratios(np.float64, 1e-45, 1e100, 1e250, 1e-30),
    32: Ratios(np.float32, 1e-9, 1e18, 1e29, 1e-4),
}
LOGS, MAXIMA = Logs(), Maxima()


def common_constants(dtype: type[np.floating]) -> dict[str, float]:
    return {"ZERO": 0.0, "ONE": 1.0, "NEVER": -math.inf, "TINY": float(np.finfo(dtype).tiny)}
