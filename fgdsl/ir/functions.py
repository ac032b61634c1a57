"""What each operator, reduction and transform computes, on NumPy arrays."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np


def from_scipy(module: str, name: str, **options: Any) -> Callable[..., Any]:
    """A SciPy function, imported when first called because importing is slow."""
    return lambda *args: getattr(importlib.import_module(f"scipy.{module}"), name)(*args, **options)


def _softplus(x: np.ndarray) -> np.ndarray:
    return np.logaddexp(0.0, x)


def _hadamard(x: np.ndarray) -> np.ndarray:
    size = len(x)
    if size & (size - 1):
        raise ValueError(f"its length must be a power of two, not {size}")
    for width in 2 ** np.arange(size.bit_length() - 1):
        left, right = x.reshape(-1, 2, width).swapaxes(0, 1)
        x = np.stack([left + right, left - right], axis=1)
    return x.ravel() / np.sqrt(size)


def _standardize(x: np.ndarray) -> np.ndarray:
    spread = x.std(axis=0)
    return (x - x.mean(axis=0)) / np.where(spread > 0, spread, 1.0)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "sign": np.sign,
    "round": np.round,
    "floor": np.floor,
    "ceil": np.ceil,
    "sin": np.sin,
    "cos": np.cos,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "atanh": np.arctanh,
    "sigmoid": lambda x: np.exp(-_softplus(-x)),
    "erf": from_scipy("special", "erf"),
}

COMPARISONS: dict[str, Callable[..., Any]] = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}

OPERATIONS: dict[str, Callable[..., Any]] = {
    **FUNCTIONS,
    **COMPARISONS,
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "//": np.floor_divide,
    "%": np.mod,
    "**": np.power,
    "neg": np.negative,
    "min": np.minimum,
    "max": np.maximum,
    # The rest serve derived expressions, and have no spelling in the language.
    "and": np.logical_and,
    "close": lambda a, b: np.isclose(a, b, rtol=1e-9, atol=1e-12),
    "log1p": np.log1p,
    "softplus": _softplus,
    "logaddexp": np.logaddexp,
    "lgamma": from_scipy("special", "gammaln"),
    "digamma": from_scipy("special", "digamma"),
    "trigamma": lambda x: from_scipy("special", "polygamma")(1, x),
}

# Each reduction's binary operation, and its value over nothing.
REDUCTIONS: dict[str, tuple[np.ufunc, float]] = {
    "sum": (np.add, 0.0),
    "prod": (np.multiply, 1.0),
    "any": (np.maximum, 0.0),
    "all": (np.minimum, 1.0),
    "max": (np.maximum, -np.inf),
    "min": (np.minimum, np.inf),
    "logsumexp": (np.logaddexp, -np.inf),
}

# The operator that joins two terms of a reduction that is written out.
JOINS = {
    **{"sum": "+", "prod": "*", "any": "max", "all": "min"},
    **{"max": "max", "min": "min", "logsumexp": "logaddexp"},
}

TRANSFORMS: dict[str, Callable[..., Any]] = {
    "dct": from_scipy("fft", "dct", norm="ortho"),
    "idct": from_scipy("fft", "idct", norm="ortho"),
    "fft": from_scipy("fft", "fft", norm="ortho"),
    "ifft": from_scipy("fft", "ifft", norm="ortho"),
    "hadamard": _hadamard,
    "standardize": _standardize,
}
