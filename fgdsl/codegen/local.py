"""Write the source of a local function: a sum over the pieces of a weight."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from pathlib import Path

from fgdsl.forms.pieces import Curve, Kind

HEADER = 2  # A row of coefficients starts with the weight's home and reach.
_LIBRARY = ("gaussian.py",)
_MAX_UNROLLED = 4

_IMPORTS = """\
# Library {digest}.
import math

from fgdsl.codegen import gaussian
from fgdsl.codegen.primitives import at
from fgdsl.jit import jit, subroutine
"""

_FUNCTIONS = '''
@subroutine
def {name}_pieces(c, origin, A, B):
{body}
    return total


@subroutine
def {name}(c, centre, variance):
    """log_z, its slope and curvature, mean and variance of w(x) N(x; centre, variance)."""
    origin, A, B, constant = gaussian.about_centre(c[0], c[1], centre, variance)
    log_z, slope, curvature, mean, var = {name}_pieces(c, origin, A, B)
    return log_z + constant, slope, curvature, mean, var


@subroutine
def {name}_natural(c, A, B):
    """log_z, mean and variance of w(x) exp(B x - A x² / 2)."""
    origin, A, B, constant = gaussian.about_field(c[0], c[1], A, B)
    log_z, _, _, mean, var = {name}_pieces(c, origin, A, B)
    return log_z + constant, mean, var
'''

_DRIVER = """

@jit
def {driver}(coefficients, first, second, out):
    size = out.shape[1]
    a, b, {outputs} = at(first, 0), at(second, 0), {pointers}
    for i in range(size):
        {entries} = {function}(at(coefficients, {row}), a[i], b[i])
"""

AROUND, TILT = ("log_z", "slope", "curvature", "mean", "var"), ("log_z", "mean", "var")


def imports() -> str:
    """The digest makes a module's name, and so its cached machine code, follow the library."""
    library = b"".join(Path(__file__).with_name(file).read_bytes() for file in _LIBRARY)
    return _IMPORTS.format(digest=hashlib.sha256(library).hexdigest()[:12])


def definitions(name: str, shapes: Mapping[Kind, tuple[int, ...]]) -> str:
    """`shapes` gives, for each kind of piece, how many a row has and the numbers in each."""
    lines: list[str] = []
    helpers, start = "", HEADER
    for kind, (count, width) in shapes.items():
        if isinstance(kind, Curve):
            raise NotImplementedError("quadrature")
        routine = f"gaussian.{kind}"
        for k in range(1 if count > _MAX_UNROLLED else count):
            piece = f"{routine}(at(c, {start + k * width}), origin, A, B)"
            lines.append(f"total = gaussian.merge(total, {piece})" if lines else f"total = {piece}")
        if count > _MAX_UNROLLED:
            piece = f"{routine}(at(c, {start} + {width} * k), origin, A, B)"
            lines += [f"for k in range(1, {count}):", f"    total = gaussian.merge(total, {piece})"]
        start += count * width
    body = "\n".join(f"    {line}" for line in lines)
    return helpers + _FUNCTIONS.format(name=name, body=body)


def drivers(name: str, stride: int) -> str:
    """Loops over rows of `stride` coefficients. With a stride of 0, all share one row."""
    return "".join(
        _DRIVER.format(
            driver=driver,
            function=function,
            outputs=", ".join(outputs),
            pointers=", ".join(f"at(out, {k} * size)" for k in range(len(outputs))),
            entries=", ".join(f"{output}[i]" for output in outputs),
            row=f"{stride} * i" if stride else 0,
        )
        for driver, function, outputs in (
            ("around", name, AROUND),
            ("tilt", f"{name}_natural", TILT),
        )
    )
