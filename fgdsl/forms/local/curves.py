"""What quadrature needs to know of a log-weight that has no closed form."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from fgdsl.forms.local.kinks import degree, descendants, roots, varies
from fgdsl.forms.terms import summands
from fgdsl.ir import expr as ex
from fgdsl.ir.derivative import derivative
from fgdsl.ir.expr import Expr, op

KNOWN_START = 4  # A curve's numbers: 0, lo, hi, whether it is concave, landmarks, known parts.

_CONVEXITY = {"exp": 1, "softplus": 1, "cosh": 1, "log": -1, "log1p": -1, "sqrt": -1}


@dataclass(frozen=True)
class Curve:
    """A log-weight in X and in stand-ins for its known parts, so that its text is all structure."""

    formula: Expr
    landmarks: int
    on_lattice: bool
    known: tuple[Expr, ...] = field(compare=False)

    @classmethod
    def of(cls, log_weight: Expr, landmarks: int, on_lattice: bool) -> Curve:
        parts = ex.find(log_weight, lambda e: not varies(e))
        known = tuple(part for part in parts if not isinstance(part, ex.Const))
        names = {part: _stand_in(k) for k, part in enumerate(known)}
        return cls(ex.substitute(log_weight, names), landmarks, on_lattice, known)

    @property
    def positions(self) -> dict[Expr, int]:
        """Where the value of each stand-in lies among a piece's numbers."""
        return {_stand_in(k): KNOWN_START + self.landmarks + k for k in range(len(self.known))}


def _stand_in(position: int) -> Expr:
    return ex.Index("known", position)


def landmarks_of(log_weight: Expr) -> list[Expr]:
    """Where a square vanishes: the places at which a weight can have a narrow peak."""
    found: list[Expr] = []
    for node in descendants(log_weight):
        match node:
            case ex.Op(operator="**" | "*", args=(base, other)) if other == base or (
                node.operator == "**" and not varies(other)
            ):
                found += roots(base, ex.ZERO) or ()
    return list(dict.fromkeys(found))


def concavity_tests(log_weight: Expr) -> Iterator[Expr]:
    """Known conditions that, together, make it concave term by term."""
    for term, _ in summands(log_weight, varies):
        if degree(term) <= 1:
            continue
        bends = [node for node in descendants(term) if _convexity(node)]
        factor = derivative(term, bends[0]) if len(bends) == 1 else term
        is_simple = not varies(factor) and not varies(ex.substitute(term, {bends[0]: ex.ONE}))
        yield op("<=", factor * _convexity(bends[0]), 0) if is_simple else ex.ZERO


def _convexity(node: Expr) -> int:
    match node:
        case ex.Op(operator="**", args=(base, ex.Const(value=2 | 4))) if degree(base) == 1:
            return 1
        case ex.Op(args=(inner,)) if degree(inner) == 1:
            return _CONVEXITY.get(node.operator, 0)
    return 0
