"""Multiply together factors whose scopes are equal or nested, which BP would treat as a loop."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from fgdsl.forms.classify import split
from fgdsl.forms.discrete.problem import Group, Scopes, Tables, flat_scopes
from fgdsl.forms.tabulate import distinct_tables
from fgdsl.ir.evaluate import CHUNK

MAX_MERGED = 1 << 12  # A reduction joins a merge only if it fits a table of this size.


def hiding_a_nested_scope(groups: list[Group], split_up: list[Scopes]) -> set[str]:
    """The families whose factors would take part in a merge, had they been whole tables."""
    split_up = [scopes for scopes in split_up if math.prod(scopes.states) <= MAX_MERGED]
    host = _find_hosts([*split_up, *groups]) if split_up else None
    if host is None:
        return set()
    involved = host != np.arange(len(host))
    involved[host[involved]] = True
    parts = np.split(involved, np.cumsum([len(scopes.nodes) for scopes in split_up]))
    return {scopes.name for scopes, part in zip(split_up, parts, strict=False) if part.any()}


def merge_scopes(groups: list[Group]) -> tuple[list[Group], int]:
    """The new groups, and how many factors were absorbed into others."""
    small = _small(groups)
    host = _find_hosts(small) if small else None
    if host is None:
        return groups, 0
    is_guest = host != np.arange(len(host))
    is_host = np.zeros(len(host), bool)
    is_host[host[is_guest]] = True
    firsts = np.cumsum([0, *(len(group.nodes) for group in small)])
    merged = [group for group in groups if not any(group is other for other in small)]
    for group, first in zip(small, firsts, strict=False):
        own = slice(first, first + len(group.nodes))
        merged.append(group.select(~is_guest[own] & ~is_host[own]))
        hosts = np.flatnonzero(is_host[own])
        if len(hosts) == 0:
            continue
        receiving = _listed(group.select(hosts))
        weights, sources = receiving.log_weights[receiving.kind], receiving.sources
        for other, start in zip(small, firsts, strict=False):
            target = host[start : start + len(other.nodes)] - first
            lodging = (
                is_guest[start : start + len(target)] & (target >= 0) & (target < len(group.nodes))
            )
            if lodging.any():
                at = np.searchsorted(hosts, target[lodging])
                _absorb(weights, receiving.nodes, at, _listed(other.select(lodging)))
                sources = tuple(dict.fromkeys(sources + other.sources))
        merged.append(
            Tables(sources, receiving.nodes, *distinct_tables(np.arange(len(hosts)), weights))
        )
    return [group for group in merged if len(group.nodes)], int(is_guest.sum())


def inside_hosts(
    groups: list[Group], guests: Tables
) -> Iterator[tuple[np.ndarray, Tables, np.ndarray]]:
    """The guests that lie within a factor; those factors; and the guests' tables in their shape."""
    small = _small(groups)
    host = _find_hosts([*small, guests])
    if host is None:
        return
    host = host[-len(guests.nodes) :]
    for group in small:
        rows = np.flatnonzero((host >= 0) & (host < len(group.nodes)))
        if len(rows):
            hosts = _listed(group.select(host[rows]))
            spread = np.zeros((len(rows), *hosts.states))
            _absorb(spread, hosts.nodes, np.arange(len(rows)), guests.select(rows))
            yield rows, hosts, spread
        host = host - len(group.nodes)


def _small(groups: list[Group]) -> list[Group]:
    return [g for g in groups if isinstance(g, Tables) or math.prod(g.states) <= MAX_MERGED]


def _listed(group: Group) -> Tables:
    return group if isinstance(group, Tables) else group.as_tables()


def _absorb(weights: np.ndarray, scopes: np.ndarray, at: np.ndarray, guests: Tables) -> None:
    """Add each guest's table to `weights[at]`, with its axes turned to match."""
    matches = guests.nodes[:, :, None] == scopes[at][:, None, :]
    assert matches.any(axis=2).all(), "two different scopes had the same fingerprint"
    positions = matches.argmax(axis=2)
    for rows, example in split(*positions.T):
        axes = positions[example]
        turned = guests.log_weights.transpose(0, *(1 + np.argsort(axes)))
        absent = tuple(1 + k for k in range(scopes.shape[1]) if k not in axes)
        np.add.at(weights, at[rows], np.expand_dims(turned, absent)[guests.kind[rows]])


def _find_hosts(groups: Sequence[Group | Scopes]) -> np.ndarray | None:
    """For each factor, the one that absorbs it (or itself). None if there is nothing to merge."""
    host = None
    ordered = _fingerprints(groups)
    ordered.sort()
    if (ordered[1:] == ordered[:-1]).any():
        _, first, inverse = np.unique(_fingerprints(groups), return_index=True, return_inverse=True)
        host = first[inverse]
    if len({group.nodes.shape[1] for group in groups}) > 1:
        from fgdsl.forms.discrete.nesting import widest_containers

        starts, members = flat_scopes(groups)
        widest = widest_containers(starts, members)
        if (widest != np.arange(len(widest))).any():
            return widest if host is None else host[widest]
    return host


def _fingerprints(groups: Sequence[Group | Scopes]) -> np.ndarray:
    """A 64-bit hash of each scope, whatever its order."""
    parts = []
    for group in groups:
        for start in range(0, len(group.nodes), CHUNK):
            bits = group.nodes[start : start + CHUNK].T.astype(np.uint64, order="C") + np.uint64(1)
            for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
                bits *= np.uint64(multiplier)
                bits ^= bits >> np.uint64(31)
            parts.append(bits.sum(axis=0))
    return np.concatenate(parts)
