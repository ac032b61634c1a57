"""The local functions of some priors or channels, and loops over all their entries."""

from typing import Any

from fgdsl.codegen.linear.placeholders import denoise, output
from fgdsl.jit import jit


@jit
def tilt(sites: Any, A: Any, B: Any, out: Any) -> None:
    for k in range(len(A)):
        out[0, k], out[1, k], out[2, k] = denoise(sites, k, A[k], B[k])


@jit
def around(sites: Any, omega: Any, V: Any, out: Any) -> None:
    for k in range(len(V)):
        out[0, k], out[1, k], out[2, k], out[3, k], out[4, k] = output(sites, k, omega[k], V[k])
