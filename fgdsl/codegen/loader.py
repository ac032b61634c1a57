"""Keep generated source as files, and load their machine code from numba's cache."""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import filelock
import numba

from fgdsl import jit
from fgdsl.cache import cache_folder

_IMPORTING = threading.Lock()


def compiled(source: str, function: str, example: tuple[Any, ...]) -> Callable[..., Any]:
    """One function of a generated module, ready for arguments like `example`."""
    with _IMPORTING:
        module = _module(source)
    dispatcher, signature = getattr(module, function), tuple(map(numba.typeof, example))
    if signature not in dispatcher.signatures:
        with filelock.FileLock(f"{module.__file__}.lock"):
            dispatcher.compile(signature)
    return dispatcher


def module_name(source: str) -> str:
    """The name under which other generated modules can import this one."""
    with _IMPORTING:
        return _module(source).__name__


@functools.cache
def _module(source: str) -> ModuleType:
    """Numba's cache misses a changed helper, so the name is a hash of all that the code uses."""
    name = "fgdsl_kernel_" + hashlib.sha256((source + _surroundings()).encode()).hexdigest()[:20]
    path = cache_folder() / f"{name}.py"
    with filelock.FileLock(f"{path}.lock"):
        if not path.exists() or path.read_bytes() != source.encode():
            path.write_bytes(source.encode())
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    exec(compile(source, path, "exec"), vars(module))
    return module


@functools.cache
def _surroundings() -> str:
    files = [Path(jit.__file__), *sorted(Path(__file__).parent.rglob("*.py"))]
    return numba.__version__ + "".join(file.read_text("utf-8") for file in files)
