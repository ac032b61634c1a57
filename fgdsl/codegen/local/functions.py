"""Write the source of a local function: a sum over the pieces of a weight."""

from __future__ import annotations

from collections.abc import Mapping

from fgdsl.codegen import scalar
from fgdsl.forms.local.curves import Curve
from fgdsl.forms.local.kinks import X
from fgdsl.forms.local.pieces import Kind
from fgdsl.ir.derivative import derivative

HEADER = 2  # A row of coefficients starts with the weight's home and reach.
_MAX_UNROLLED = 8
_BRANCH_FREE = ("atom", "line", "ray", "blurred")  # Unrolled, they vectorise across rows.

IMPORTS = f"""\
{scalar.IMPORTS}from fgdsl.codegen.local import gaussian, quadrature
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


def definitions(name: str, shapes: Mapping[Kind, tuple[int, ...]]) -> str:
    """`shapes` gives, for each kind of piece, how many a row has and the numbers in each."""
    lines: list[str] = []
    helpers, start = "", HEADER
    for number, (kind, (count, width)) in enumerate(shapes.items()):
        routine = f"{name}_curve_{number}" if isinstance(kind, Curve) else f"gaussian.{kind}"
        if isinstance(kind, Curve):
            helpers += _curve(routine, kind)
        is_loop = count > (_MAX_UNROLLED if kind in _BRANCH_FREE else 1)
        if is_loop:
            lines += [] if lines else ["total = -math.inf, 0.0, 0.0, 0.0, 0.0"]
            piece = f"{routine}(at(c, {start} + {width} * k), origin, A, B)"
            lines += [f"for k in range({count}):", f"    total = gaussian.merge(total, {piece})"]
        for k in range(0 if is_loop else count):
            piece = f"{routine}(at(c, {start + k * width}), origin, A, B)"
            lines.append(f"total = gaussian.merge(total, {piece})" if lines else f"total = {piece}")
        start += count * width
    body = "\n".join(f"    {line}" for line in lines)
    return helpers + _FUNCTIONS.format(name=name, body=body)


def _curve(name: str, curve: Curve) -> str:
    inputs = {X: "x", **{known: f"c[{k}]" for known, k in curve.positions.items()}}
    parts = [scalar.function(f"{name}_log(c, x)", [curve.formula], inputs)]
    if curve.on_lattice:
        parts.append(f"{name} = quadrature.lattice({name}_log)\n")
    else:
        slope = derivative(curve.formula, X)
        jet = curve.formula, slope, derivative(slope, X)
        parts.append(scalar.function(f"{name}_jet(c, x)", jet, inputs))
        parts.append(f"{name} = quadrature.integrator({name}_log, {name}_jet, {curve.landmarks})\n")
    return "\n" + "\n\n".join(parts) + "\n"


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
