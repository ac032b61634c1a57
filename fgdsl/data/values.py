"""From cells to the numbers that a declaration can take: text, class labels and domains."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from fgdsl.data.entries import Entries
from fgdsl.data.readers import Table
from fgdsl.data.readers.cells import (
    as_numbers,
    factorize,
    is_number,
    is_text,
    is_whole,
    number,
    objects,
)
from fgdsl.errors import DataError, count, listing, suggest
from fgdsl.ir import expr as ex
from fgdsl.ir.model import Declaration, FactorGraph

_WORTH_SHARING = 1 << 16  # Entries.


def numbers(entries: Entries, as_given: bool = False) -> np.ndarray:
    """The values as floats or complex numbers.

    `as_given` spares a large matrix its copy, if it is in single precision or in Fortran order.
    """
    cells = _cells(entries)
    is_large_matrix = cells.ndim == 2 and cells.size >= _WORTH_SHARING and cells.flags.forc
    if as_given and is_large_matrix and cells.dtype in (np.float32, np.float64):
        return cells
    if (values := as_numbers(cells)) is None:
        stray = next(k for k, cell in enumerate(cells.flat) if number(cell) is None)
        cell = str(cells.flat[stray])
        hint = "write digits with one decimal mark, and no units or thousands marks"
        raise _error(entries, stray, f"`{cell[:40]}` is not a number", hint)
    return np.asarray(values, complex if values.dtype.kind == "c" else float, order="C")


def decode(
    model: FactorGraph,
    declaration: Declaration,
    supplied: Mapping[str, Entries],
    domain: np.ndarray | None,
    others: Iterable[Entries],
) -> tuple[dict[str, np.ndarray], tuple[str, ...]]:
    """The values supplied in each role as numbers, and the names of the slots if some were text.

    Text takes the slots that the model names, or else those of the domain in sorted order. If
    it leaves out some classes, and one of the `others` has them all, the two agree on the slots.
    """
    name, body = declaration.name, declaration.body
    declared = model[body.name].value_names if isinstance(body, ex.Ref) else declaration.value_names
    # A few known labels may leave out a group; elsewhere, a class left out shifts the others.
    needs_every_class = declaration.role != "var" or not declaration.plate
    worded = {
        role: entries
        for role, entries in supplied.items()
        if domain is not None and _is_words(_cells(entries), declared)
    }
    as_given = declaration.role == "data"
    values = {r: numbers(entries, as_given) for r, entries in supplied.items() if r not in worded}
    if domain is None or not worded:
        return values, ()
    distinct = {
        role: factorize(objects(map(str, _cells(entries).flat))) for role, entries in worded.items()
    }
    found = {word for words, _ in distinct.values() for word in words}
    classes = list(declared) or sorted(word for word in found if not _is_missing(word))
    if len(classes) < len(domain):
        fitting = {c for c in map(_classes, others) if len(c) == len(domain) and c > set(classes)}
        classes = sorted(*fitting) if len(fitting) == 1 else classes
    if len(classes) > len(domain) or (needs_every_class and len(classes) < len(domain)):
        raise next(iter(worded.values())).source.error(
            f"{count(len(classes), 'name')} ({listing(classes)}) cannot stand for the "
            f"{len(domain)} values of `{name}`",
            f"its values are {listing([f'{value:g}' for value in domain])}",
        )
    slots = {word.lower(): k for k, word in enumerate(classes)}
    slots |= {word: k for k, word in enumerate(classes)}
    for role, (words, codes) in distinct.items():
        meanings = np.full(len(words), np.nan)
        for k, word in enumerate(words):
            if (slot := slots.get(word, slots.get(word.lower()))) is not None:
                meanings[k] = domain[slot]
            elif not _is_missing(word):
                hint = suggest(word, classes) or f"its values are {listing(classes)}"
                message = f"`{word}` is not a value of `{name}`"
                raise _error(worded[role], int(np.argmax(codes == k)), message, hint)
        values[role] = meanings[codes].reshape(_cells(worded[role]).shape)
    return values, _slot_names(classes, domain)


def renumber(arrays: dict[str, np.ndarray], domain: np.ndarray) -> tuple[str, ...]:
    """Give the slots in sorted order to classes such as 1 and 2 that lie outside the domain.

    Only a truth or a start can call for this: in a clamp alone, such a value is a mistake.
    """
    misfits = [role for role, array in arrays.items() if outside(array, domain).any()]
    if not {"truth", "start"} & set(misfits):
        return ()
    used = {role: np.unique(array[~np.isnan(array)]) for role, array in arrays.items()}
    classes = np.unique(np.concatenate([used[role] for role in misfits]))
    is_range = np.array_equal(domain, np.arange(len(domain)))
    fits = len(classes) <= len(domain) if is_range else len(classes) == len(domain)
    if not fits or not is_whole(classes):
        return ()
    for role, array in arrays.items():
        if np.isin(used[role], classes).all():
            slots = np.searchsorted(classes, array)  # NaN sorts past the last class.
            arrays[role] = np.append(domain[: len(classes)], np.nan)[slots]
    return _slot_names([f"{value:.0f}" for value in classes], domain)


def outside(values: np.ndarray, domain: np.ndarray) -> np.ndarray:
    """Which values are known, and not in the domain."""
    return np.asarray(~(np.isin(values, domain) | np.isnan(values)))


def snap(values: np.ndarray, domain: np.ndarray) -> np.ndarray:
    """Values that miss a fraction in the domain only by rounding, moved onto it."""
    for exact in domain[domain % 1 != 0]:
        values = np.where(np.isclose(values, exact, rtol=1e-6, atol=0), exact, values)
    return values


def _slot_names(classes: Sequence[str], domain: np.ndarray) -> tuple[str, ...]:
    return (*classes, *(f"(unnamed {value:g})" for value in domain[len(classes) :]))


def _cells(entries: Entries) -> np.ndarray:
    assert entries.values is not None
    return entries.values


def _classes(entries: Entries) -> frozenset[str]:
    if entries.values is None or not _is_words(entries.values, ()):
        return frozenset()
    return frozenset(word for word in set(map(str, entries.values.flat)) if not _is_missing(word))


def _is_missing(word: str) -> bool:
    return (value := number(word)) is not None and np.isnan(value)


def _is_words(cells: np.ndarray, declared: Sequence[str]) -> bool:
    """Whether the cells are names of values, rather than numbers with some badly typed."""
    if not is_text(cells):
        return False
    words = {str(cell) for cell in cells.flat}
    if words & set(declared):
        return True
    return any(number(word) is None for word in words) and not any(map(is_number, words))


def _error(entries: Entries, position: int, message: str, hint: str | None) -> DataError:
    cells = _cells(entries)
    if cells.ndim > 1 and isinstance(entries.source.content, Table):
        position //= cells.shape[1]
    return entries.source.error(message, hint, row=position if cells.ndim else None)
