"""The dimensions of a declaration, as its data sees them."""

from __future__ import annotations

from dataclasses import dataclass

from fgdsl.ir import expr as ex
from fgdsl.ir.model import Declaration, FactorGraph


@dataclass(frozen=True)
class Dimension:
    """One dimension of storage: the indices from `start` to `stop`, or the edges of a graph."""

    index: str
    stop: ex.Expr = ex.ZERO
    start: ex.Expr = ex.ZERO
    graph: str | None = None

    @property
    def size(self) -> str:
        """The name of its index set: that of the param, or else the expression as written."""
        if isinstance(self.stop, ex.Ref) and not self.stop.args:
            return self.stop.name
        return self.graph or (self.stop.span.text if self.stop.span else repr(self.stop))


def dimensions(declaration: Declaration) -> list[Dimension]:
    return [
        Dimension(index.name, graph=axis.graph)
        if isinstance(axis, ex.Edges)
        else Dimension(index.name, axis.args[-1], axis.args[0] if axis.args[1:] else ex.ZERO)
        for axis in declaration.plate
        for index in axis.binds
    ]


def sole_graph(declaration: Declaration) -> str | None:
    """The graph, if the plate is just its edges."""
    plate = declaration.plate
    return plate[0].graph if len(plate) == 1 and isinstance(plate[0], ex.Edges) else None


def is_complex(model: FactorGraph) -> bool:
    def is_fourier(expr: ex.Expr) -> bool:
        return isinstance(expr, ex.Transform) and expr.function in ("fft", "ifft")

    return any(
        ex.has_law(declaration.body, "ComplexNormal") or any(ex.find(declaration.body, is_fourier))
        for declaration in model.declarations.values()
        if declaration.body
    )
