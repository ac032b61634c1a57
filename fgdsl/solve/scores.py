"""Compare beliefs with the truth, after the best transformation that the symmetries allow."""

from __future__ import annotations

import dataclasses
import heapq
import itertools
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from fgdsl.data.instance import Instance
from fgdsl.solve.solution import Belief, Exchange, Relabelling, Rotation, Symmetry

_MAX_ENUMERATED = 5  # Up to here, trying every order is quicker than importing SciPy.
_MAX_EXCHANGES = 36  # Testing one for symmetry can cost a sweep.

Scores = dict[str, dict[str, float | None]]


def score_solution(
    instance: Instance, beliefs: Mapping[str, Belief], symmetries: Sequence[Symmetry]
) -> Scores:
    declared = (d.name for d in instance.store.model.with_role("var") if d.value_names)
    return score(beliefs, _scored_truth(instance), symmetries, {*declared, *instance.value_names})


def best_exchanges(instance: Instance, beliefs: Mapping[str, Belief]) -> list[Exchange]:
    """The permutations of these discrete variables that would score better, best first."""
    truth, best = _scored_truth(instance), [(0.0, dict[str, tuple[int, ...]]())]
    for name, belief in beliefs.items():
        assert belief.values is not None
        rows = np.arange(len(belief.values))
        orders = [tuple(rows.tolist())]
        if len(rows) <= _MAX_ENUMERATED:
            orders = list(itertools.permutations(orders[0]))
        gains = np.zeros(len(orders))
        if name in truth:
            confusion = _confusion(belief, truth[name])
            orders = list(dict.fromkeys([*orders, tuple(_best_matching(confusion).tolist())]))
            gains = confusion[rows, orders].sum(axis=1) - confusion.trace()
        extended = (
            (total + gain, chosen | {name: order})
            for total, chosen in best
            for gain, order in zip(gains, orders, strict=True)
        )
        best = heapq.nlargest(_MAX_EXCHANGES, extended, key=lambda each: each[0])
    return [Exchange(orders) for gain, orders in best if gain > 0]


def _scored_truth(instance: Instance) -> dict[str, np.ndarray]:
    """Clamped entries are left out."""
    truth = {}
    for name, true in instance.truth.items():
        scored = instance.store.layout(name).inside()
        if name in instance.clamps:
            scored = scored & np.isnan(instance.clamps[name])
        truth[name] = (true if scored.all() else np.where(scored, true, np.nan)).ravel()
    return truth


def score(
    beliefs: Mapping[str, Belief],
    truth: Mapping[str, np.ndarray],
    symmetries: Sequence[Symmetry],
    named: Collection[str],
) -> Scores:
    """`truth` is flat, with NaN at entries to leave out. `named` values have no mse."""
    truth = {n: t for n, t in truth.items() if n in beliefs and not np.isnan(t).all()}
    beliefs = dict(beliefs)
    for exchange in (s for s in symmetries if isinstance(s, Exchange)):
        beliefs |= {n: _relabelled(beliefs[n], order) for n, order in exchange.orders.items()}
    for rotation in (s for s in symmetries if isinstance(s, Rotation)):
        beliefs |= _turned(beliefs, rotation.strides, _best_rotation(beliefs, truth, rotation))
    confusions = {
        n: _confusion(beliefs[n], t) for n, t in truth.items() if beliefs[n].values is not None
    }
    orders: dict[str, np.ndarray] = {}
    for symmetry in (s for s in symmetries if isinstance(s, Relabelling)):
        states = len(symmetry.others[0])
        if scored := [confusions[name] for name in symmetry.names if name in confusions]:
            order = _best_order(np.sum(scored, axis=0), symmetry)
        else:
            order = _best_order(_correlation(beliefs, truth, symmetry.carried, states), symmetry)
        orders |= dict.fromkeys(symmetry.names, order)
        beliefs |= _turned(beliefs, symmetry.carried, np.eye(states)[order])
        confusions |= {
            n: _confusion(beliefs[n], truth[n]) for n in confusions.keys() & symmetry.carried
        }
    scores: Scores = {}
    for name, true in truth.items():
        belief, mean, scores[name] = beliefs[name], beliefs[name].mean, {}
        if belief.values is not None and belief.marginals is not None:
            confusion, order = confusions[name], orders.get(name, np.arange(len(belief.values)))
            accuracy = confusion[np.arange(len(order)), order].sum() / confusion.sum()
            chance = confusion.sum(axis=0).max() / confusion.sum()
            scores[name]["accuracy"] = float(accuracy)
            scores[name]["overlap"] = (
                float((accuracy - chance) / (1 - chance)) if chance < 1 else None
            )
            mean = belief.values[order] @ belief.marginals if name in orders else mean
        if name not in named:
            scores[name]["mse"] = float(np.nanmean(np.abs(mean - true) ** 2))
    return scores


def slots(values: np.ndarray, entries: np.ndarray) -> np.ndarray:
    """The position in the domain of each entry."""
    order = np.argsort(values)
    return order[np.searchsorted(values[order][:-1], entries)]


def _relabelled(belief: Belief, order: Sequence[int]) -> Belief:
    assert belief.values is not None and belief.marginals is not None and belief.mode is not None
    moved = Belief.discrete(belief.values, belief.marginals[np.argsort(order)])
    return dataclasses.replace(moved, mode=np.array(order)[belief.mode])


def _confusion(belief: Belief, true: np.ndarray) -> np.ndarray:
    """Counts by estimated slot, then by true slot."""
    assert belief.values is not None and belief.mode is not None
    states, known = len(belief.values), ~np.isnan(true)
    pairs = belief.mode[known].astype(np.int64) * states + slots(belief.values, true[known])
    return np.bincount(pairs, minlength=states**2).reshape(states, states)


def _best_order(confusion: np.ndarray, symmetry: Relabelling) -> np.ndarray:
    """The true slot that each estimated slot should be read as."""
    candidates = []
    for other in symmetry.others:
        order = np.array(other)
        for members in map(list, symmetry.classes):
            order[members] = order[members][_best_matching(confusion[members][:, order[members]])]
        candidates.append(order)
    return max(candidates, key=lambda order: confusion[np.arange(len(order)), order].sum())


def _correlation(
    beliefs: Mapping[str, Belief],
    truth: Mapping[str, np.ndarray],
    strides: Mapping[str, int],
    rank: int,
) -> np.ndarray:
    """By estimated component, then by true component. Each variable counts in its own units."""
    total = np.zeros((rank, rank))
    for name in filter(truth.__contains__, strides):
        shape = (-1, rank, strides[name])
        mean, true = beliefs[name].mean.reshape(shape), np.nan_to_num(truth[name]).reshape(shape)
        total += np.einsum("iaj,ibj->ab", mean, true.conj()).real / (np.mean(abs(true) ** 2) or 1)
    return total


def _best_rotation(
    beliefs: Mapping[str, Belief], truth: Mapping[str, np.ndarray], symmetry: Rotation
) -> np.ndarray:
    """The matrix that takes estimated components closest to the true ones."""
    correlation = _correlation(beliefs, truth, symmetry.strides, symmetry.rank)
    candidates = []
    for sign in (1, -1) if symmetry.flips else (1,):
        matrix = np.eye(symmetry.rank)
        for freedom, members in symmetry.classes:
            block = np.ix_(members, members)
            gains, unit = sign * correlation[block], np.eye(len(members))
            if freedom == "rotation":
                left, _, right = np.linalg.svd(gains)
                matrix[block] = left @ right
            elif freedom == "order":
                matrix[block] = unit[_best_matching(gains)]
            else:
                matrix[block] = np.copysign(unit[_best_matching(abs(gains))], gains)
        candidates.append(sign * matrix)
    return max(candidates, key=lambda matrix: np.sum(matrix * correlation))


def _turned(
    beliefs: Mapping[str, Belief], strides: Mapping[str, int], matrix: np.ndarray
) -> dict[str, Belief]:
    """Only the means and modes are moved, since scores read nothing else."""

    def turn(name: str, flat: np.ndarray) -> np.ndarray:
        return np.einsum(
            "iaj,ab->ibj", flat.reshape(-1, len(matrix), strides[name]), matrix
        ).ravel()

    turned = {}
    for name in filter(beliefs.__contains__, strides):
        belief, mode = beliefs[name], None
        if belief.values is not None:
            mode = slots(belief.values, turn(name, belief.values[belief.mode]))
        turned[name] = dataclasses.replace(belief, mean=turn(name, belief.mean), mode=mode)
    return turned


def _best_matching(gains: np.ndarray) -> np.ndarray:
    rows = np.arange(len(gains))
    if len(gains) <= _MAX_ENUMERATED:
        orders = np.array(list(itertools.permutations(rows)))
        return orders[gains[rows, orders].sum(axis=1).argmax()]
    from scipy.optimize import linear_sum_assignment

    return linear_sum_assignment(gains, maximize=True)[1]
