"""Kernels of the linear form: loops around a model's own local functions.

The loops are ordinary source files in this package. Each imports `placeholders`, and that line is
replaced by generated code, so the local functions are inlined where they are called.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from fgdsl.codegen.local import functions as local

_PLACEHOLDERS = re.compile(r"^from fgdsl\.codegen\.linear\.placeholders import .*$", re.MULTILINE)
_LAYOUT = re.compile(r"^from fgdsl\.codegen\.linear\.layout import (\([^)]*\)|.*)$", re.MULTILINE)

_DISPATCH = """
@spliced
def {name}(sites, k, first, second):
    table, places = sites
    c = at(table, {start})
{branches}
"""


def sites_source(definitions: Mapping[str, str], is_shared: bool) -> str:
    """The module of some local functions, given the source of each by its name.

    Where all entries share one row of coefficients, loops over them vectorise.
    """
    imports, start = local.IMPORTS, "0" if is_shared else "places[0, k]"
    parts = [text.removeprefix(imports) for text in definitions.values()]
    parts.append(
        _dispatch("denoise", [f"{name}_natural" for name in definitions], len(local.TILT), start)
    )
    parts.append(_dispatch("output", list(definitions), len(local.AROUND), start))
    return with_loops("each", f"{imports}from fgdsl.jit import spliced", *parts)


def _dispatch(name: str, functions: Sequence[str], results: int, start: str) -> str:
    """`name(sites, k, first, second)` calls whichever of the functions entry k belongs to."""
    calls = [f"return {function}(c, first, second)" for function in functions]
    *others, last = calls or [f"return {(0.0,) * results}"]
    tests = (f"    if places[1, k] == {n}:\n        {call}\n" for n, call in enumerate(others))
    return _DISPATCH.format(name=name, start=start, branches=f"{''.join(tests)}    {last}")


def with_loops(loops: str, *definitions: str) -> str:
    """The module called `loops`, with the definitions in place of its placeholders."""
    return _PLACEHOLDERS.sub(lambda _: "\n".join(definitions), _text(loops))


@functools.cache
def _text(loops: str) -> str:
    """The layout is pasted too, so that cached machine code cannot outlive it."""
    text, layout = (
        Path(__file__).with_name(f"{n}.py").read_text("utf-8") for n in (loops, "layout")
    )
    return _LAYOUT.sub(lambda _: layout.partition("\n")[2], text)
