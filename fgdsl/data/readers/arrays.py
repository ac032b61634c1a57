"""Arrays in files: .npy, .npz and Matrix Market."""

from __future__ import annotations

import io
import re
from typing import IO, Any

import numpy as np

from fgdsl.data.readers.content import Source, Sparse
from fgdsl.data.readers.python import from_array, from_scipy
from fgdsl.errors import DataError, listing

GRAPH_ARRAYS = ("tuples", "sizes")  # a graph in an .npz; the sizes keep its isolated nodes


def read_numpy(stream: IO[bytes], file: str, key: str | None, name: str) -> Source:
    """An .npy, or the array of an .npz that the key, or else the declaration's name, picks."""
    try:
        loaded = np.load(stream, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return Source(file, from_array(loaded), key)
        with loaded:
            if key is None and {"format", "shape", "data"} <= set(loaded.files):
                return Source(file, _scipy_matrix(stream))
            if key is None and set(loaded.files) == set(GRAPH_ARRAYS):
                return Source(file, _graph(*(loaded[array] for array in GRAPH_ARRAYS)))
            return _member(loaded, file, key or (name if name in loaded.files else None))
    except DataError:
        raise
    except Exception as error:  # A damaged file fails in zipfile, zlib, ast or NumPy, as they like.
        if "pickle" in str(error):
            hint = "save an array of numbers or of strings, not of `object`"
            raise DataError(f"{file}: pickled objects are never loaded", hint=hint) from None
        raise DataError(f"{file}: not a readable NumPy file ({error})") from None


def _member(archive: Any, file: str, key: str | None) -> Source:
    names = archive.files
    if key is None and len(names) != 1:
        hint = f"pick one with `{file}:KEY`"
        raise DataError(f"{file}: it holds {len(names)} arrays: {listing(names)}", hint=hint)
    picked = Source(file, np.empty(0), key).pick(names, "array") if key else [0]
    arrays = [archive[names[k]] for k in picked]
    array = arrays[0] if len(arrays) == 1 else np.column_stack(arrays)
    return Source(f"{file}:{key}" if key else file, from_array(np.asarray(array)))


def _scipy_matrix(stream: IO[bytes]) -> Sparse:
    import scipy.sparse

    stream.seek(0)
    matrix = scipy.sparse.load_npz(stream)
    if hasattr(matrix, "check_format"):
        matrix.check_format()  # SciPy's compiled code trusts the indices.
    return from_scipy(matrix)


def _graph(tuples: np.ndarray, sizes: np.ndarray) -> Sparse:
    is_integer = tuples.dtype.kind in "iu" and sizes.dtype.kind in "iu"
    if not is_integer or tuples.ndim != 2 or tuples.shape[1:] != sizes.shape:
        raise ValueError("`tuples` needs a column of integers for each of the `sizes`")
    return Sparse(tuple(sizes.tolist()), tuples, None)


def read_matrix_market(text: str, file: str) -> Source:
    import scipy.io

    banner, _, body = text.lstrip().partition("\n")
    body = re.sub(r"(?m)^[ \t]*%.*", "", body) if "%" in body else body
    # SciPy stops reading a number at the first character that it does not expect.
    if odd := re.search(
        r"(?i)[^\d\s.e+\-naif]" if "real" in banner.lower() else r"[^\d\s.eE+\-]", body
    ):
        line = body.count("\n", 0, odd.start()) + 2
        raise DataError(f"{file}, line {line}: `{odd[0]}` has no place in a number")
    banner = banner.lower().replace("matrixmarket", "MatrixMarket").replace("integer", "real")
    try:
        matrix = scipy.io.mmread(io.BytesIO(f"{banner}\n{body}\n".encode()))
    except (ValueError, OverflowError, MemoryError) as error:
        raise DataError(f"{file}: not a readable Matrix Market file ({error})") from None
    return Source(file, matrix if isinstance(matrix, np.ndarray) else from_scipy(matrix))
