"""Files for the user: whole or not at all, and safe to open in a spreadsheet."""

from __future__ import annotations

import contextlib
import os
import re
import secrets
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from fgdsl.data.readers.arrays import GRAPH_ARRAYS
from fgdsl.data.readers.cells import FORMULA, is_text
from fgdsl.errors import DataError
from fgdsl.ir.model import FactorGraph
from fgdsl.ir.store import Store

_BLOCK = 1 << 14  # rows formatted at a time
_NEEDS_QUOTES = re.compile(r'[",;|\s]|^[#%]|^sep=')  # whatever a reader might split at, or skip


@contextlib.contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A binary file that takes the place of `path` only if the block succeeds."""
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # A pipe cannot be replaced.
            with open(path, "wb") as stream:
                yield stream
            return
        final = Path(os.path.realpath(path))
        temporary = final.with_name(f".{secrets.token_hex(8)}.partial")
        try:
            with open(temporary, "xb") as stream:
                if final.exists():
                    temporary.chmod(final.stat().st_mode)
                yield stream
            temporary.replace(final)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise _cannot_write(path, error) from None


def write_csv(path: str | os.PathLike[str], columns: Mapping[str, Any]) -> None:
    """Columns of equal length under their names. Numbers keep every digit, and NaN is empty."""
    arrays = [np.asarray(column) for column in columns.values()]
    with write_atomically(path) as stream:
        stream.write(f"{','.join(map(_text_cell, columns))}\n".encode())
        for start in range(0, max(map(len, arrays), default=0), _BLOCK):
            rows = zip(*(_cells(array[start : start + _BLOCK]) for array in arrays), strict=True)
            stream.write("".join((",".join(row) or '""') + "\n" for row in rows).encode())


def write_instance(
    model: FactorGraph,
    data: Mapping[str, np.ndarray],
    truth: Mapping[str, np.ndarray],
    sizes: Mapping[str, Any],
    folder: str | os.PathLike[str],
) -> dict[str, Path]:
    """One file for each name, which `bind` reads back as it was.

    Arrays are in the store's layout, and a graph is its tuples. `sizes` holds the params that the
    sizes of the graphs depend on, and may hold others.
    """
    store = Store(model)
    for name in model.declarations:
        if name in sizes and not np.ndim(sizes[name]) and not model[name].plate:
            store.set_param(name, sizes[name])
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise _cannot_write(folder, error) from None
    paths = {}
    seen: Counter[str] = Counter()
    for name, array in {**data, **truth}.items():
        seen[name.casefold()] += 1  # Some file systems take `Y` and `y` for one name.
        stem = name if seen[name.casefold()] == 1 else f"{name}-{seen[name.casefold()]}"
        is_graph = model[name].role == "graph"
        paths[name] = Path(folder, f"{stem}.npz" if is_graph else f"{stem}.npy")
        with write_atomically(paths[name]) as stream:
            if is_graph:
                shape = [store.size(size) for size in model[name].node_sizes]
                np.savez(stream, **dict[str, Any](zip(GRAPH_ARRAYS, (array, shape), strict=True)))
            else:
                np.save(stream, array, allow_pickle=False)
    return paths


def _cells(column: np.ndarray) -> list[str]:
    if is_text(column):
        return [_number_cell(c) if isinstance(c, int | float) else _text_cell(c) for c in column]
    return list(map(_number_cell, column.tolist()))


def _number_cell(number: complex) -> str:
    return str(number) if number == number else ""


def _text_cell(cell: object) -> str:
    text = "" if cell is None else str(cell)
    text = f"'{text}" if FORMULA.match(text) else text
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _cannot_write(path: str | os.PathLike[str], error: OSError) -> DataError:
    return DataError(f"cannot write {path}: {error.strerror or error}")
