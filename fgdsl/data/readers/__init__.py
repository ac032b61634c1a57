"""Files, literals and Python objects to a `Source`. Nothing here knows about models."""

from __future__ import annotations

import gzip
import io
import os
import re
import unicodedata
import zlib
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, cast

import numpy as np

from fgdsl.data.readers.cells import is_number
from fgdsl.data.readers.content import Network, Source, Sparse, Table, fault
from fgdsl.data.readers.python import from_object
from fgdsl.errors import DataError, suggest

__all__ = ["Network", "Source", "Sparse", "Table", "read"]

_UNREAD = r"<\?xml|<graphml|<gexf|<!doctype|<html|(strict )?(di)?graph\b[^\n,]*\{|\[?\s*\{|\[\s*\["
_UNREAD_SUFFIXES = (".xlsx", ".xls", ".ods", ".parquet", ".pkl", ".pickle", ".mat", ".zip", ".json")
_UNREAD_HINT = "save it as CSV, GML, Pajek, Matrix Market, alist, .npy or .npz"


def read(value: Any, name: str = "data") -> Source:
    """What the user supplied for the declaration `name`."""
    if not isinstance(value, str | os.PathLike):
        origin = f"the {type(value).__name__} given for `{name}`"
        return Source(origin, from_object(value, origin))
    text = os.fsdecode(value)
    # Both a path and a key may hold colons, so the longest prefix that exists is the file.
    for cut in [len(text), *(k for k in reversed(range(len(text))) if text[k] == ":")]:
        path = os.path.expanduser(text[:cut])
        if os.path.exists(path) and not os.path.isdir(path):
            return _read_file(Path(path), text[cut + 1 :] or None, name)
    is_path = re.search(r"[/\\]|\.[a-zA-Z]\w*(:|$)", text) and not text.startswith(("[", '"', "'"))
    if isinstance(value, str) and (is_number(text) or not is_path):
        return Source(f"the value `{text[:40]}` given for `{name}`", _literal(text))
    raise _missing(Path(re.sub(r"(\.\w+):.*", r"\1", text)))


def _missing(path: Path) -> DataError:
    if os.path.isdir(path):
        return DataError(f"{path} is a folder, not a file")
    try:
        return DataError(
            f"there is no file {path}", hint=suggest(path.name, os.listdir(path.parent))
        )
    except (OSError, ValueError):
        return DataError(f"there is no file {path}, nor a folder {path.parent}")


def _literal(text: str) -> np.ndarray:
    """A number, a word, or nested lists of them."""
    stack: list[list[Any]] = [[]]
    tokens = re.findall(r"""[\[\]]|"[^"]*"|'[^']*'|[^\[\],\s][^\[\],]*|(?<=,)\s*(?=,)""", text)
    for token in tokens if text.lstrip().startswith("[") else [text]:
        if token == "[":
            stack.append([])
        elif token == "]" and len(stack) > 1:
            stack[-2].append(stack.pop())
        else:
            stack[-1].append(token.strip().strip("\"'"))
    try:
        ((nested,),) = stack
        cells = np.array(nested, dtype=str)
    except ValueError:
        raise DataError(f"cannot read `{text[:60]}`: its brackets or rows do not match") from None
    if all(re.fullmatch(r"-?\d{1,18}", cell, re.ASCII) for cell in cells.flat):
        return cells.astype(int)
    return cells


def _read_file(path: Path, key: str | None, name: str) -> Source:
    file, suffix = str(path), Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in _UNREAD_SUFFIXES:
        raise DataError(f"{file}: cannot read {suffix} files", hint=_UNREAD_HINT)
    try:
        with path.open("rb") as raw:
            is_packed = raw.peek(2).startswith(b"\x1f\x8b")
            stream = cast(IO[bytes], gzip.GzipFile(fileobj=raw) if is_packed else raw)
            if suffix in (".npy", ".npz"):
                from fgdsl.data.readers.arrays import read_numpy

                return read_numpy(stream, file, key, name)
            with io.TextIOWrapper(stream, encoding="utf-8-sig") as wrapper:
                text = unicodedata.normalize("NFC", wrapper.read())  # é is one name, not two
    except UnicodeDecodeError as error:
        line = len(error.object[: error.start + 1].splitlines())
        raise fault(file, line, "this is not UTF-8 text", "save the file as UTF-8") from None
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"{file}: {getattr(error, 'strerror', None) or error}") from None
    if "\0" in text:
        raise DataError(f"{file}: this is not UTF-8 text", hint="save the file as UTF-8")
    return replace(_read_text(text, file, suffix, key, name), key=key)


def _read_text(text: str, file: str, suffix: str, key: str | None, name: str) -> Source:
    from fgdsl.data.readers.arrays import read_matrix_market
    from fgdsl.data.readers.counted import read_alist, read_dimacs
    from fgdsl.data.readers.delimited import read_delimited
    from fgdsl.data.readers.gml import read_gml
    from fgdsl.data.readers.pajek import read_pajek

    # Each text format, by its suffixes and by a line that it has near the top.
    formats = [
        (read_matrix_market, (".mtx", ".mm"), r"%%MatrixMarket"),
        (read_gml, (".gml",), r"graph\s*\["),
        (read_pajek, (), r"\*vertices\s"),
        (read_dimacs, (".col",), r"p\s+(edges?|col|cnf)\s+\d+\s+\d+\s*$"),
        (read_alist, (".alist",), None),
    ]
    top = text[:20_000]
    for reader, suffixes, signature in formats:
        if suffix in suffixes or (signature and re.search(rf"(?im)^[ \t]*{signature}", top)):
            return reader(text, file)
    if re.match(_UNREAD, top.lstrip(), re.I):
        raise DataError(f"{file}: cannot read XML, JSON or DOT", hint=_UNREAD_HINT)
    asked = [word.strip().removeprefix("-") for word in key.split(",")] if key else []
    return read_delimited(text, file, [name, *asked])
