"""Multiply by the rows of a weight matrix, which is computed from the data as it is read."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable

from fgdsl.codegen import scalar
from fgdsl.forms.lowrank.operands import Operands

STRIP = 8  # The most rows taken at a time. Each load of a vector serves an entry of every one.
WEIGHTS = ("score", "reaction", "curvature", "base")
_CHUNK = 512  # Columns that stay in the nearest cache while each component reads them.
_MAX_TOGETHER = 4  # Components of the mean whose sums fit in registers at once.

_PASS = '''

@summing
def {direction}(known, first, last, source, target, spans):
    """{purpose}"""
    height, width = known[0][0], known[0][1]
{scalars}
    chunk = {chunk} if spans[-1, 1] > {together} else width
    for i in range(first, last, {strip}):
{rows}
        for start in range({start}, width, chunk):
            count = min(chunk, width - start)
{loops}
'''
_PURPOSES = {
    "gather": "These rows sum over the columns, with each weight on its span of components.",
    "scatter": "The columns sum over these rows, with each weight on its span of components.",
    "both": "These rows and later columns sum over each other, with each weight on its span.",
}


def strip_source(operands: Operands, directions: tuple[str, ...], width: int) -> str:
    """Rows past the end repeat the last one. Their sources are 0, and their targets are spare."""
    leaves = (*operands.scalars, *operands.rows, *operands.columns, *operands.matrices)
    names = _arguments(operands, "", "")
    inputs = dict(zip(leaves, names, strict=True))
    functions = (
        "\n\n" + scalar.function(f"{name}({', '.join(names)})", [operands.formulas[name]], inputs)
        for name in WEIGHTS
    )
    together = width if width <= _MAX_TOGETHER else 1
    return "".join([*functions, *(_pass(operands, each, together) for each in directions)])


def _pass(operands: Operands, direction: str, together: int) -> str:
    strip = range(STRIP if together == 1 else STRIP // 2)
    rows = [f"i{m} = min(i + {m}, height - 1)" for m in strip]
    for k in range(len(operands.rows)):
        rows += [f"r{k}_{m} = known[2][{k} * height + i{m}]" for m in strip]
    loops = [f"s{k} = at(known[3], {k} * width + start)" for k in range(len(operands.columns))]
    for k in range(len(operands.matrices)):
        loops += [f"y{k}_{m} = at(known[{4 + k}], i{m} * width + start)" for m in strip]
    # Only the total of the bases is needed, and the rows already have it.
    for number, weight in enumerate(WEIGHTS[:-1] if direction == "scatter" else WEIGHTS):
        step = together if weight == "score" else 1
        loops += [f"for k in range(spans[{number}, 0], spans[{number}, 1], {step}):"]
        loops += [_block(_loop(operands, weight, direction, strip, step))]
    return _PASS.format(
        direction=direction,
        purpose=_PURPOSES[direction],
        scalars=_block(f"c{k} = known[1][{k}]" for k in range(len(operands.scalars))),
        chunk=_CHUNK,
        together=together,
        strip=len(strip),
        rows=_block(rows, 2),
        start="i" if direction == "both" else 0,
        loops=_block(loops, 3),
    )


def _loop(operands: Operands, weight: str, direction: str, strip: range, step: int) -> list[str]:
    before, after = [], []
    body = [f"w{m} = {weight}({', '.join(_arguments(operands, m, '[j]'))})" for m in strip]
    if direction == "both":
        body += [f"w{m} = choose(start + j > i{m}, w{m}, 0.0)" for m in strip]
    for c in range(step):
        before += [f"x{c} = at(source, (k + {c}) * source.shape[1])"]
        before += [f"out{c} = at(target, (k + {c}) * target.shape[1])"]
        if direction != "scatter":
            before.append(" = ".join(f"t{c}_{m}" for m in strip) + " = 0.0")
            body.insert(0, f"b{c} = x{c}[start + j]")
            body += [f"t{c}_{m} += w{m} * b{c}" for m in strip]
            after += [f"out{c}[i + {m}] += t{c}_{m}" for m in strip]
        if direction != "gather":
            before += [f"a{c}_{m} = x{c}[i + {m}]" for m in strip]
            body.append(f"out{c}[start + j] += " + " + ".join(f"w{m} * a{c}_{m}" for m in strip))
    return [*before, "for j in range(count):", _block(body), *after]


def _arguments(operands: Operands, row: int | str, column: str) -> list[str]:
    suffix = "" if row == "" else f"_{row}"
    return [
        *(f"c{k}" for k in range(len(operands.scalars))),
        *(f"r{k}{suffix}" for k in range(len(operands.rows))),
        *(f"s{k}{column}" for k in range(len(operands.columns))),
        *(f"y{k}{suffix}{column}" for k in range(len(operands.matrices))),
    ]


def _block(lines: Iterable[str], levels: int = 1) -> str:
    return textwrap.indent("\n".join(lines), "    " * levels)
