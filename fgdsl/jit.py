"""The one place that sets numba's options. Importing it imports numba."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from typing import Any

import numba

from fgdsl.cache import cache_folder

# Full fastmath would drop the infinities that stand for hard zeros. The NumPy error model lets
# loops with a division vectorise.
OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract"},
    "no_cfunc_wrapper": True,
}


def jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first call, and keep the machine code in fgdsl's private cache."""
    theirs, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(cache_folder())
    try:
        return numba.njit(cache=True, **OPTIONS)(function)
    finally:
        numba.config.CACHE_DIR = theirs


def subroutine(function: Callable[..., Any]) -> Callable[..., Any]:
    """For functions that only compiled code calls: inlined, with no Python wrapper."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **OPTIONS)(function)


def summing(function: Callable[..., Any]) -> Callable[..., Any]:
    """A subroutine of plain sums, which may be added in any order so that they vectorise."""
    options = OPTIONS | {"fastmath": {"contract", "reassoc"}}
    return numba.njit(no_cpython_wrapper=True, **options)(function)


def spliced(function: Callable[..., Any]) -> Callable[..., Any]:
    """For thin wrappers of a large subroutine, which LLVM would optimise again at each layer."""
    return numba.njit(inline="always", no_cpython_wrapper=True, **OPTIONS)(function)


def skip_blas_probe() -> None:
    """For a process of our own: load numba without its test for SciPy's BLAS.

    No kernel calls BLAS through numba, and the test takes a seventh of a short run.
    """
    probed = "scipy.linalg.cython_blas"
    if probed not in sys.modules:
        sys.modules[probed] = None  # type: ignore[assignment]
        try:
            importlib.import_module("numba.np.arraymath")
        finally:
            del sys.modules[probed]
