"""Results as CSV and NumPy files."""

from __future__ import annotations

import os
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fgdsl.data.instance import Instance
from fgdsl.errors import DataError

if TYPE_CHECKING:
    from fgdsl.report.result import Result

FORMAT_VERSION = 1
SUFFIXES = (".csv", ".npz")


def check_destination(path: str | os.PathLike[str], suffixes: tuple[str, ...] = SUFFIXES) -> None:
    """Called before a run too, so that no result is lost to a mistyped path."""
    target = Path(path)
    if target.suffix.lower() not in suffixes:
        raise DataError(f"cannot write {target}", hint=f"end its name with {' or '.join(suffixes)}")
    if not target.parent.is_dir() or target.is_dir():
        problem = "it is a folder" if target.is_dir() else f"there is no folder {target.parent}"
        raise DataError(f"cannot write {target}: {problem}")


def write_results(result: Result, path: str | os.PathLike[str]) -> None:
    from fgdsl.data.writing import write_atomically, write_csv

    check_destination(path)
    if Path(path).suffix.lower() == ".csv":
        write_csv(path, stacked([_table(result, name) for name in result.mean]))
        return
    arrays: dict[str, Any] = {"format_version": FORMAT_VERSION, "converged": result.converged}
    for key in ("mean", "variance", "marginals", "estimate", "domains", "labels"):
        for name, array in getattr(result, key).items():
            suffix = "domain" if key == "domains" else key
            arrays[f"{name}.{suffix}"] = array.astype(str) if array.dtype == object else array
    with write_atomically(path) as stream:
        np.savez(stream, **arrays)


def write_trace(trace: list[dict[str, float]], path: str | os.PathLike[str]) -> None:
    from fgdsl.data.writing import write_csv

    check_destination(path, (".csv",))
    write_csv(path, {key: [row[key] for row in trace] for key in trace[0]})


def index_columns(instance: Instance, name: str) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """A variable's entries in its flattened storage, and the columns that name them."""
    entries = np.flatnonzero(instance.store.layout(name).inside())
    columns = {"variable": np.full(len(entries), name)}
    seen = Counter(("variable", "estimate", "mean", "variance", "converged"))
    for index, labels in instance.coordinates(name, entries):
        columns[index + "'" * seen[index]] = labels
        seen[index] += 1
    return entries, columns


def _table(result: Result, name: str) -> dict[str, np.ndarray]:
    entries, columns = index_columns(result.instance, name)
    is_text = result.estimate[name].dtype.kind == "U"
    for key in ("estimate",) if is_text else ("estimate", "mean", "variance"):
        columns[key] = getattr(result, key)[name].ravel()[entries]
    if name in result.marginals:
        marginals = result.marginals[name].reshape(-1, len(result.domains[name]))[entries]
        columns |= {f"p({v})": p for v, p in zip(result.domains[name], marginals.T, strict=True)}
    if not result.converged:
        columns["converged"] = np.full(len(entries), "no")
    return columns


def stacked(tables: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """One table under another, with empty cells where a variable has no such column."""
    if len(tables) == 1:
        return tables[0]
    titles = list(dict.fromkeys(title for table in tables for title in table))
    indices = {title for table in tables for title in list(table)[: list(table).index("estimate")]}
    return {
        title: np.concatenate(
            [t.get(title, np.full(len(t["variable"]), None)).astype(object) for t in tables]
        )
        for title in sorted(titles, key=lambda title: title not in indices)
    }
