"""Settling the size and labels of an index set, and finding each source's place in it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fgdsl.data.entries import Axis, Entries
from fgdsl.data.readers.cells import as_labels, factorize, is_text, objects
from fgdsl.errors import DataError, listing, suggest

# How unlikely a run of isolated nodes at the end of a drawn graph may be, and still be believed.
_LEAST_CHANCE = 1e-4


@dataclass(frozen=True, eq=False)
class Claim:
    """What one axis of one source says about an index set."""

    role: str  # graph, data, param, observe, truth, start or clamp
    entries: Entries
    place: int

    @property
    def axis(self) -> Axis:
        return self.entries.axes[self.place]

    @property
    def origin(self) -> str:
        return self.entries.source.origin

    @property
    def fixes_size(self) -> bool:
        """A labelled source may cover only some indices, unless its role needs them all."""
        if self.axis.labels is None or self.role == "graph":
            return self.axis.complete
        return self.role in ("data", "param") and self.entries.tuples is None


@dataclass(frozen=True, eq=False)
class IndexSet:
    name: str
    size: int
    origin: str
    labels: np.ndarray | None = None
    ids: np.ndarray | None = None

    def label(self, index: int) -> str:
        return str(index if self.labels is None else self.labels[index])

    def locate(self, claim: Claim, notes: list[str]) -> np.ndarray | None:
        """The index of each position along the claim's axis; None if it is the position itself."""
        axis = claim.axis
        if axis.size > self.size and axis.labels is None and not axis.complete:
            raise DataError(
                f"{claim.origin} has the index {axis.size - 1:,}, "
                f"but `{self.name}` is {self.size:,} from {self.origin}",
                hint="indices count from 0",
            )
        if axis.labels is None:
            if self.labels is not None and claim.fixes_size and is_text(self.labels):
                notes.append(
                    f"{claim.origin} has no labels: it is read in the order of those of "
                    f"`{self.name}` ({listing(self.labels, 3)})"
                )
            return None
        if axis.labels is self.labels:
            return None
        labels = np.arange(self.size) if self.labels is None else self.labels
        pairings = [(axis.labels, labels), (axis.labels, self.ids), (axis.ids, labels)]
        attempts = [(own, known) for own, known in pairings if not (own is None or known is None)]
        found = [places for pair in attempts if (places := find(*pair)).min(initial=0) >= 0]
        if not found:
            raise self._mismatch(claim, attempts)
        if found[1:] and axis.ids is None and not np.array_equal(found[0], found[1]):
            notes.append(f"{claim.origin} is joined by the labels of {self.origin}, not by its ids")
        return found[0]

    def _mismatch(self, claim: Claim, attempts: list[tuple[np.ndarray, np.ndarray]]) -> DataError:
        own, known = max(attempts, key=lambda pair: np.count_nonzero(find(*pair) >= 0))
        unknown = own[find(own, known) < 0]
        hint = suggest(str(unknown[0]), map(str, known[:10_000])) if is_text(known) else None
        if own.dtype.kind == known.dtype.kind == "i" and len(known):
            shift = int(known.min() - own.min())
            if abs(shift) == 1 and find(own + shift, known).min() >= 0:
                hint = (
                    f"the ids look shifted by one: {claim.origin} counts from {own.min()}, and "
                    f"{self.origin} from {known.min()}; renumber one of them"
                )
        return DataError(
            f"{claim.origin} names {listing(unknown)}, which {self.origin} does not",
            hint=hint or f"the labels of `{self.name}` are {listing(known)}",
        )


def find(labels: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The position of each label among the known ones, or -1."""
    if labels.dtype.kind == known.dtype.kind == "i" and len(known):
        order = np.argsort(known, kind="stable")
        places = order[np.searchsorted(known[order], labels).clip(max=len(known) - 1)]
        return np.where(known[places] == labels, places, -1)
    position = {str(label): k for k, label in enumerate(known.tolist())}
    return np.array([position.get(str(label), -1) for label in labels.tolist()], int)


def settle(
    name: str,
    claims: Sequence[Claim],
    given: tuple[int, str] | None,
    default: Callable[[], int | None],
    notes: list[str],
) -> IndexSet:
    """The index set that the claims, strongest first, agree on.

    `given` is a size that the data cannot change, with the words for where it comes from.
    """
    labelled = [claim for claim in claims if claim.axis.labels is not None]
    fixing = [claim for claim in claims if claim.fixes_size]
    owner = next((claim for claim in labelled if claim.fixes_size), None)
    # Labelled sources that differ get a better message from `locate`.
    stated = [given] if given else []
    stated += [(c.axis.size, c.origin) for c in fixing if c is owner or c.axis.labels is None]
    named = None
    if owner:
        named = IndexSet(name, owner.axis.size, owner.origin, owner.axis.labels, owner.axis.ids)
    elif labelled:
        named = _gather(name, labelled, notes)
    for other in stated[1:]:
        if other[0] != stated[0][0]:
            raise _conflict(name, stated[0], other)

    numbered = [c for c in claims if c.axis.labels is None and not c.axis.complete]
    widest = max(numbered, key=lambda claim: claim.axis.size, default=None)
    if stated:
        plain = IndexSet(name, *stated[0])
    elif widest:
        plain = IndexSet(name, _with_isolated(widest, default()), widest.origin)
    else:
        assert named is not None
        return _without_size(named, labelled[0].role, default)
    if named is None:
        return plain
    is_numbered = any(c.role == "graph" and c.axis.labels is None for c in claims)
    if not stated and _run_start(named.labels) == 0 and named.size >= plain.size:
        return _sorted(named)
    if named.size == plain.size and (stated or is_text(np.asarray(named.labels))):
        if is_numbered and _run_start(named.labels) != 0:
            notes.append(f"{plain.origin} has no labels: it takes those of {named.origin} in order")
        return named if owner and owner.role == "graph" else _sorted(named)
    if labelled[0].role != "graph" and named.labels is not None and named.labels.dtype.kind == "i":
        return plain
    return _padded(named, plain, notes)


def _gather(name: str, claims: Sequence[Claim], notes: list[str]) -> IndexSet:
    """The labels of the strongest sources together, or of a weaker one that has them all."""
    role, axis = claims[0].role, claims[0].axis
    found = IndexSet(name, axis.size, claims[0].origin, axis.labels, axis.ids)
    for claim in claims[1:]:
        known, labels = found.labels, claim.axis.labels
        assert known is not None and labels is not None
        if labels is known or not (new := np.count_nonzero(find(labels, known) < 0)):
            continue
        if find(known, labels).min(initial=0) >= 0:
            labels = np.sort(labels) if labels.dtype.kind == "i" else labels
        elif claim.role == role and role in ("graph", "observe", "clamp"):
            both = np.concatenate([known, labels])
            labels, _ = factorize(as_labels(objects(map(str, both))) if is_text(both) else both)
        else:
            continue
        notes.append(f"{claim.origin} adds {new:,} to the labels of `{name}` from {found.origin}")
        found = IndexSet(name, len(labels), claim.origin, labels)
    return found


def _without_size(named: IndexSet, role: str, default: Callable[[], int | None]) -> IndexSet:
    """Labels alone give the size, unless they are just some indices of the model as written."""
    labels = named.labels
    assert labels is not None
    is_partial = role in ("clamp", "start") or (role != "graph" and _run_start(labels) is None)
    if is_partial and labels.dtype.kind == "i" and (size := default()) is not None:  # noqa: SIM102
        if labels.min(initial=0) >= 0 and labels.max(initial=0) < size:
            return IndexSet(named.name, size, "the model")
    return _sorted(named)


def _padded(named: IndexSet, plain: IndexSet, notes: list[str]) -> IndexSet:
    """A numbered edge list within a larger size: the numbers that it skips are isolated nodes."""
    labels = named.labels
    if labels is not None and labels.dtype.kind == "i" and named.size < plain.size:
        first = int(labels.max(initial=0) == plain.size)
        if labels.min(initial=first) >= first and labels.max(initial=0) < plain.size + first:
            notes.append(
                f"`{plain.name}` is {plain.size:,} from {plain.origin}: counting from {first}, "
                f"{plain.size - named.size:,} of its nodes are not in {named.origin}"
            )
            return replace(plain, labels=np.arange(first, plain.size + first))
    raise _conflict(plain.name, (plain.size, plain.origin), (named.size, named.origin))


def _with_isolated(claim: Claim, default: int | None) -> int:
    """The model's own size, if the nodes past the last index could be isolated by chance."""
    size, tuples = claim.axis.size, claim.entries.tuples
    assert tuples is not None
    if default is None or default <= size or not size:
        return size or default or 0
    same = [k for k, axis in enumerate(claim.entries.axes) if axis.size == size]
    is_isolated = np.ones(size, bool)
    for k in same:
        is_isolated[tuples[:, k]] = False
    return default if float(is_isolated.mean()) ** (default - size) >= _LEAST_CHANCE else size


def _run_start(labels: np.ndarray | None) -> int | None:
    """The least label, if the labels are consecutive integers in some order."""
    if labels is None or labels.dtype.kind != "i" or not len(labels):
        return None
    return int(labels.min()) if int(labels.max()) - int(labels.min()) == len(labels) - 1 else None


def _sorted(named: IndexSet) -> IndexSet:
    """Consecutive integers in their own order, which a chain or a matrix beside them relies on."""
    if named.labels is None or _run_start(named.labels) is None:
        return named
    if np.all(named.labels[1:] > named.labels[:-1]):
        return named
    order = np.argsort(named.labels, kind="stable")
    ids = None if named.ids is None else named.ids[order]
    return replace(named, labels=named.labels[order], ids=ids)


def _conflict(name: str, one: tuple[int, str], other: tuple[int, str]) -> DataError:
    return DataError(f"`{name}` is {one[0]:,} from {one[1]}, but {other[0]:,} from {other[1]}")
