"""The types of node on a plate, and the states that the student weighs at each."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fgdsl.distributions import domain, moments
from fgdsl.ir import expr as ex
from fgdsl.theory.ensemble.cases import Cases, Numbers, distinct, listed
from fgdsl.theory.ensemble.local import Part, no_ensemble
from fgdsl.theory.ensemble.positions import DATA_POINTS


@dataclass(frozen=True)
class Stencil:
    """How continuous hidden values are put on a few states.

    With a `spread` they lie on a cross that has their mean and covariance; otherwise each takes a
    quadrature rule of `points`.
    """

    spread: float = 1.0
    points: int = 0


@dataclass(frozen=True)
class Plate:
    """A type is a node's known data together with the teacher's value for it."""

    types: Cases
    states: Cases
    prior: np.ndarray  # (types, states), with the weights on one node.
    is_continuous: bool
    is_gaussian: bool


def plate_of(
    types: Cases, parts: Sequence[Part], teacher: Numbers, student: Numbers, stencil: Stencil
) -> Plate:
    """`types` has what is known of a node before its data is drawn."""
    hidden = [part for part in parts if part.role == "var"]
    domains = {part: domain(student.store, part.declaration) for part in hidden}
    continuous = [part for part in hidden if domains[part] is None]
    states = _placed(Cases(), continuous, student, stencil)
    for part, values in domains.items():
        if values is not None:
            states *= listed(part.column, student.constants(values))

    for part in (part for part in parts if part.role == "data"):
        types = teacher.draw(types, part.column, part.body, DATA_POINTS)
    if teacher.store.model.observations:
        types = _with_truth(types, parts, continuous, teacher, stencil)
    log_prior = sum((part.log_weight for part in parts if part not in continuous), ex.ZERO)
    weights = student.weights(student.values(log_prior, types * states).reshape(len(types), -1))
    weights = weights * states.chance
    prior = student.limit(weights / weights.sum(axis=1, keepdims=True))
    is_gaussian = all(
        part.role == "var" and isinstance(part.body, ex.Law) and part.body.family == "Normal"
        for part in parts
    )
    return Plate(types, states, prior, bool(continuous), is_gaussian)


def _with_truth(
    types: Cases, parts: Sequence[Part], continuous: list[Part], teacher: Numbers, stencil: Stencil
) -> Cases:
    """The teacher draws from priors times factors, given the data, and then observes."""
    data = list(types.columns)
    types = _placed(types, continuous, teacher, stencil)
    for part in (part for part in parts if part.role == "var" and part not in continuous):
        types = teacher.draw(types, part.column, part.body, DATA_POINTS)
    if factors := [part.log_weight for part in parts if part.role == "factor"]:
        tilted = (
            types.chance * teacher.weights(teacher.values(sum(factors, ex.ZERO), types)[None])[0]
        )
        kind, first = distinct([types.columns[key] for key in data], len(types))
        same = kind == np.arange(len(first))[:, None]
        scale = (same * types.chance).sum(axis=1) / (same * tilted).sum(axis=1)
        chance = teacher.limit(tilted * scale[kind])
        types = Cases(chance, types.columns).take(np.flatnonzero(chance != 0))
    for part in (part for part in parts if part.role == "observe"):
        types = teacher.draw(types, part.column, part.body, DATA_POINTS)
    return types


def _placed(cases: Cases, parts: list[Part], side: Numbers, stencil: Stencil) -> Cases:
    for part in parts:
        if part.body.indices or (stencil.points and len(parts) > 1):
            hint = "give it a prior that reads only params, and read it through `x[i] * x[j]`"
            raise no_ensemble(part.declaration, "is continuous, and needs state evolution", hint)
    if not parts or stencil.points:
        return side.draw(cases, parts[0].column, parts[0].body, stencil.points) if parts else cases
    count = len(parts)
    arms = math.sqrt(count) * stencil.spread * np.eye(count)
    cross = np.vstack([arms, -arms, np.zeros((1, count))])
    share = stencil.spread**-2
    chance = np.r_[np.full(2 * count, share / (2 * count)), 1 - share]
    columns = {}
    for part, offsets in zip(parts, cross.T, strict=True):
        mean, variance = (side.values(moment)[0] for moment in moments(part.body))
        if not (math.isfinite(mean) and math.isfinite(variance)):
            hint = "give it a prior that has one, such as `Normal(0, 1)`"
            raise no_ensemble(part.declaration, "has no finite variance", hint)
        columns[part.column] = mean + math.sqrt(variance) * offsets
    return cases * Cases(chance, columns).take(np.flatnonzero(chance))
