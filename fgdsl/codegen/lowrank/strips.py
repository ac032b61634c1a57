"""Multiply a strip of rows of a weight matrix, which is computed from the data as it is read."""

from __future__ import annotations

import textwrap

from fgdsl.codegen import scalar
from fgdsl.forms.operands import Operands

STRIP = 4  # Rows at a time: each load of a vector then serves several entries of the matrix.
WEIGHTS = ("score", "reaction", "curvature", "base")
_CHUNK = 1024  # Columns that stay in the nearest cache while each component reads them.

_PASS = '''

@summing
def {direction}(known, i, source, target, spans):
    """{purpose} `spans` says which components each weight multiplies."""
    height, width = known[0][0], known[0][1]
    {rows} = {clamped}
{setup}
    for start in range({start}, width, {chunk}):
        count = min({chunk}, width - start)
{pointers}
{loops}{corner}'''
_PURPOSES = {
    "gather": "Rows i onwards sum over the columns.",
    "scatter": "The columns sum over rows i onwards.",
    "both": "Rows i onwards and the later columns sum over each other.",
}
_CORNER = """\
    # The pairs among the rows of the strip itself.
    end = min(i + {strip}, height)
    for im in range(i, end):
{setup}
        for j in range(im + 1, end):
            weights = {weights}
            for number in range(len(weights)):
                for k in range(spans[number, 0], spans[number, 1]):
                    x, out = at(source, k * source.shape[1]), at(target, k * target.shape[1])
                    out[im] += weights[number] * x[j]
                    out[j] += weights[number] * x[im]
"""
_COMPONENT = """\
for k in range(spans[{number}, 0], spans[{number}, 1]):
    x, out = at(source, k * source.shape[1]), at(target, k * target.shape[1])
"""


def strip_source(operands: Operands, directions: tuple[str, ...]) -> str:
    """Rows past the end repeat the last one. Their sources are 0, and their targets are spare."""
    leaves = (*operands.scalars, *operands.rows, *operands.columns, *operands.matrices)
    names = _arguments(operands, "", "")
    inputs = dict(zip(leaves, names, strict=True))
    functions = (
        "\n\n" + scalar.function(f"{name}({', '.join(names)})", [operands.formulas[name]], inputs)
        for name in WEIGHTS
    )
    return "".join([*functions, *(_pass(operands, direction) for direction in directions)])


def _arguments(operands: Operands, row: int | str, column: str) -> list[str]:
    suffix = "" if row == "" else f"_{row}"
    return [
        *(f"c{k}" for k in range(len(operands.scalars))),
        *(f"r{k}{suffix}" for k in range(len(operands.rows))),
        *(f"s{k}{column}" for k in range(len(operands.columns))),
        *(f"y{k}{suffix}{column}" for k in range(len(operands.matrices))),
    ]


def _pass(operands: Operands, direction: str) -> str:
    strip = range(STRIP)
    setup = [f"c{k} = known[1][{k}]" for k in range(len(operands.scalars))]
    setup += [line for m in strip for line in _row_values(operands, m)]
    pointers = [
        *_column_pointers(operands, "start"),
        *(line for m in strip for line in _row_pointers(operands, m, "start")),
    ]
    loops = "".join(
        _COMPONENT.format(number=number) + _indent(_loop(operands, weight, direction), 1)
        for number, weight in enumerate(WEIGHTS)
    )
    return _PASS.format(
        direction=direction,
        purpose=_PURPOSES[direction],
        rows=", ".join(f"i{m}" for m in strip),
        clamped=", ".join(f"min(i + {m}, height - 1)" for m in strip),
        setup=_indent("\n".join(setup), 1),
        start=f"i + {STRIP}" if direction == "both" else 0,
        chunk=_CHUNK,
        pointers=_indent("\n".join(pointers), 2),
        loops=_indent(loops, 2),
        corner=_corner(operands) if direction == "both" else "",
    )


def _loop(operands: Operands, weight: str, direction: str) -> str:
    strip, before, after = range(STRIP), ["xs, outs = at(x, start), at(out, start)"], []
    body = [f"w{m} = {weight}({', '.join(_arguments(operands, m, '[j]'))})" for m in strip]
    if direction != "scatter":
        before.append(" = ".join(f"t{m}" for m in strip) + " = 0.0")
        body += [f"t{m} += w{m} * xs[j]" for m in strip]
        after += [f"out[i + {m}] += t{m}" for m in strip]
    if direction != "gather":
        before += [f"a{m} = x[i + {m}]" for m in strip]
        body.append("outs[j] += " + " + ".join(f"w{m} * a{m}" for m in strip))
    return "\n".join([*before, "for j in range(count):", _indent("\n".join(body), 1), *after, ""])


def _corner(operands: Operands) -> str:
    setup = (
        *_row_values(operands, "m"),
        *_column_pointers(operands, "0"),
        *_row_pointers(operands, "m", "0"),
    )
    arguments = ", ".join(_arguments(operands, "m", "[j]"))
    weights = ", ".join(f"{weight}({arguments})" for weight in WEIGHTS)
    return _CORNER.format(strip=STRIP, setup=_indent("\n".join(setup), 2), weights=weights)


def _row_values(operands: Operands, m: int | str) -> list[str]:
    return [f"r{k}_{m} = known[2][{k} * height + i{m}]" for k in range(len(operands.rows))]


def _row_pointers(operands: Operands, m: int | str, start: str) -> list[str]:
    matrices = range(len(operands.matrices))
    return [f"y{k}_{m} = at(known[{4 + k}], i{m} * width + {start})" for k in matrices]


def _column_pointers(operands: Operands, start: str) -> list[str]:
    return [f"s{k} = at(known[3], {k} * width + {start})" for k in range(len(operands.columns))]


def _indent(text: str, levels: int) -> str:
    return textwrap.indent(text, "    " * levels)
