"""Kernels of the linear form: a model's local functions, pasted into a module of loops.

The loops are ordinary source files in this package. Each imports `placeholders`, and that line is
replaced by the generated definitions, so the local functions are inlined where they are called.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from pathlib import Path

_PLACEHOLDERS = re.compile(r"^from fgdsl\.codegen\.linear\.placeholders import .*$", re.MULTILINE)
_LAYOUT = re.compile(r"^from fgdsl\.codegen\.linear\.layout import (\([^)]*\)|.*)$", re.MULTILINE)

_DISPATCH = """
@subroutine
def {name}(sites, k, first, second):
    table, places = sites
    c = at(table, places[0, k])
{branches}
"""


def dispatch(name: str, functions: Sequence[str]) -> str:
    """`name(sites, k, first, second)` calls whichever of the functions entry k belongs to."""
    *others, last = (f"return {function}(c, first, second)" for function in functions)
    tests = (f"    if places[1, k] == {n}:\n        {call}\n" for n, call in enumerate(others))
    return _DISPATCH.format(name=name, branches=f"{''.join(tests)}    {last}")


def with_loops(loops: str, *definitions: str) -> str:
    """The module called `loops`, with the definitions in place of its placeholders."""
    return _PLACEHOLDERS.sub(lambda _: "\n" + "\n\n".join(definitions), _text(loops))


@functools.cache
def _text(loops: str) -> str:
    """The layout is pasted too, so that cached machine code cannot outlive it."""
    text, layout = (
        Path(__file__).with_name(f"{n}.py").read_text("utf-8") for n in (loops, "layout")
    )
    return _LAYOUT.sub(lambda _: layout.partition("\n")[2], text)
