"""One local function, at every entry."""

from typing import Any

from fgdsl.codegen.linear.placeholders import integrate
from fgdsl.jit import jit


@jit
def each(sites: Any, first: Any, second: Any, out: Any) -> None:
    for k in range(len(first)):
        results = integrate(sites, k, first[k], second[k])
        for n in range(len(results)):
            out[n, k] = results[n]
