"""The nodes at one end of the pairs: their priors, and the denoiser that suits them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fgdsl.codegen.lowrank import Node, denoisers
from fgdsl.forms.lowrank.bilinear import Basis
from fgdsl.forms.lowrank.pairs import End
from fgdsl.solve.local import Local

MEAN_FIELD = "mean field among its entries"
_MAX_STATES = 1024
_MAX_CHOICES = 64  # Each costs a Cholesky factorisation.


@dataclass(frozen=True)
class Denoiser:
    form: str
    node: Node
    prior: np.ndarray  # A row for each node, or one for all.


class Side:
    """A node is discrete if its joint states can be listed; z is then their one-hot vector."""

    def __init__(self, end: End, priors: Mapping[str, Local]) -> None:
        self.end, self.count = end, len(end.nodes)
        self.priors = [priors[ref.name] for ref in end.refs]
        domains = [prior.values for prior in self.priors if prior.values is not None]
        self.is_discrete = (
            len(domains) == len(end.refs) and math.prod(map(len, domains)) <= _MAX_STATES
        )
        self.slots = np.empty((0, 0), int)  # (states, refs): positions in each entry's domain.
        if self.is_discrete:
            self.slots = np.array(list(itertools.product(*(range(len(d)) for d in domains))))
            self._states = np.array(list(itertools.product(*domains)))

    def entries(self) -> Iterator[tuple[str, Local, np.ndarray]]:
        """For each entry of a node: its variable, that one's prior, and its place at each node."""
        return zip((ref.name for ref in self.end.refs), self.priors, self.end.entries, strict=True)

    @cached_property
    def log_prior(self) -> np.ndarray:
        """(nodes or 1, states)."""
        atoms = (_rows(prior.pieces["atom"], at)[..., 0] for _, prior, at in self.entries())
        return np.ascontiguousarray(sum(a[:, s] for a, s in zip(atoms, self.slots.T, strict=True)))

    @cached_property
    def prior_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Of each component of z, by node. A prior that has none counts as standard normal."""
        if self.is_discrete:
            weights = np.exp(self.log_prior - self.log_prior.max(axis=1, keepdims=True))
            mean = np.tile(
                weights / weights.sum(axis=1, keepdims=True), (self.count // len(weights), 1)
            )
            return mean, mean * (1 - mean)
        mean, variance = np.ones((2, self.count, len(self.priors) + 1))
        tilted = {prior: prior.tilt(0, 0)[1:] for prior in set(self.priors)}
        for k, (_, prior, at) in enumerate(self.entries()):
            mean[:, k], variance[:, k] = (moment[at] for moment in tilted[prior])
        is_known, variance[:, -1] = np.isfinite(mean + variance), 0
        return np.where(is_known, mean, 0), np.where(is_known, variance, 1)

    @cached_property
    def basis(self) -> Basis:
        mean, variance = self.prior_moments
        if self.is_discrete:
            return Basis(self._states, mean.mean(axis=0), np.diag(mean.mean(axis=0)))
        square = mean.T @ mean / self.count + np.diag(variance.mean(axis=0))
        return Basis(None, mean.mean(axis=0), square)

    def z_of(self, values: np.ndarray) -> np.ndarray:
        """For values by node and entry."""
        if self.is_discrete:
            return (values[:, None] == self._states).all(axis=2).astype(float)
        return np.c_[values, np.ones(len(values))]

    @staticmethod
    def moments_of(weights: np.ndarray, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and covariance of a discrete node's features, from the weights of its states."""
        mean = weights @ features
        square = np.tensordot(weights, features[:, :, None] * features[:, None], 1)
        return mean, square - mean[:, :, None] * mean[:, None]

    def denoiser(self, features: int, label: str) -> Denoiser:
        """`label` keeps the names in its source apart from those of the other side."""
        free = len(self.priors)

        def made(form: str, source: str, prior: np.ndarray, kept: int) -> Denoiser:
            table, has_constant = (
                prior.reshape(len(prior), -1),
                not self.is_discrete and features > free,
            )
            step = table.shape[1] * (len(table) > 1)
            return Denoiser(
                form, Node(features, has_constant, self.is_discrete, source, step, kept), table
            )

        if self.is_discrete:
            states = len(self.slots)
            source = denoisers.over_states(states, features)
            return made(f"a sum over {states} states", source, self.log_prior, states)
        if free > 1 and (mixtures := self._mixtures()) is not None:
            pieces = mixtures.shape[2]
            form = f"a sum of {pieces**free} Gaussians" if pieces > 1 else "one Gaussian"
            return made(form, denoisers.over_gaussians(pieces, free, features), mixtures, 0)
        names = {prior: f"{label}_{k}" for k, prior in enumerate(dict.fromkeys(self.priors))}
        source = "".join(f"\n\n{prior.module(name)}" for prior, name in names.items())
        source += denoisers.by_entry(
            [(names[prior], prior.coefficients.shape[1]) for prior in self.priors], features
        )
        tables = [_rows(prior.coefficients, at) for _, prior, at in self.entries()]
        height = max(map(len, tables))
        table = np.hstack([np.broadcast_to(t, (height, t.shape[1])) for t in tables])
        return made(MEAN_FIELD if free > 1 else "its prior's own denoiser", source, table, 2 * free)

    def _mixtures(self) -> np.ndarray | None:
        """(nodes or 1, entries, pieces, 3), if each prior is a few Gaussians and atoms."""
        tables = []
        for _, prior, at in self.entries():
            if prior.values is not None or (table := _as_mixture(prior)) is None:
                return None
            tables.append(_rows(table, at))
        height, pieces = np.max([table.shape[:2] for table in tables], axis=0).tolist()
        if pieces ** len(tables) > _MAX_CHOICES:
            return None
        mixtures = np.zeros((height, len(tables), pieces, 3)) + np.array([-np.inf, 0, 0])
        for k, table in enumerate(tables):
            mixtures[:, k, : table.shape[1]] = table
        return mixtures


def _rows(table: np.ndarray, entries: np.ndarray) -> np.ndarray:
    return table if len(table) == 1 else table[entries]


def _as_mixture(prior: Local) -> np.ndarray | None:
    """The log mass, centre and sd of each piece that has any mass."""
    parts = []
    for kind, table in prior.pieces.items():
        if kind == "atom":
            parts.append(np.dstack([table, np.zeros(table.shape[:2])]))
        elif kind == "line" and (table[..., 3] > 0).all():
            height, anchor, slope, precision = np.moveaxis(table, -1, 0)
            log_mass = height + 0.5 * (slope**2 / precision + np.log(2 * np.pi / precision))
            parts.append(np.dstack([log_mass, anchor + slope / precision, precision**-0.5]))
        else:
            return None
    table = np.hstack(parts)
    is_spare = table[..., :1] == -np.inf
    table = np.take_along_axis(table, np.argsort(is_spare, axis=1, kind="stable"), axis=1)
    return table[:, : (~is_spare).sum(axis=1).max()]
