"""One continuous scalar among discrete variables: BP at each point of a grid, then an average.

Fixing the scalar cuts every loop that runs through it, so this is exact if the rest is a tree.
"""

from __future__ import annotations

import dataclasses
import math

import numpy as np
from numpy.polynomial import chebyshev

from fgdsl.codegen.local.equations import posterior_equations
from fgdsl.data.instance import Instance
from fgdsl.errors import ContradictionError, UnsupportedError
from fgdsl.forms.local.pieces import pieces_of
from fgdsl.forms.local.weight import hidden_refs, prior_weight
from fgdsl.ir import expr as ex
from fgdsl.ir.store import Store
from fgdsl.solve.bp import BeliefPropagation
from fgdsl.solve.options import Options
from fgdsl.solve.quadrature.separate import METHOD, continuous_unknowns
from fgdsl.solve.quadrature.unknown import Points, Unknown
from fgdsl.solve.route import Description, Route
from fgdsl.solve.solution import Belief, Observer, Solution, Stopwatch

_COARSE, _FINE = 12, 48  # Points of a grid that looks for the peak, and of the last.
_NEGLIGIBLE = 20.0
_MAX_ZOOMS = 40
_TOLERANCE = 1e-5  # On the last terms of the series for Z.


def recognise(store: Store, options: Options) -> Route | None:
    if options.method not in ("auto", METHOD):
        return None
    match continuous_unknowns(store):
        case [scalar] if not scalar.plate and not hidden_refs(store, scalar):
            try:
                return Grid(store, scalar.name)
            except UnsupportedError:
                return None
    return None


class Grid:
    yields_to_bp = False

    def __init__(self, store: Store, name: str) -> None:
        self.store, self.name = store, name
        self.pieces = pieces_of(store, prior_weight(store, name, ()))
        with np.errstate(all="ignore"):
            prior = self._prior(-np.inf, np.inf)
            log_z, mean, _ = prior.moments(1)
        if not np.isfinite(log_z[0]):
            raise UnsupportedError("a grid needs a prior with a finite integral")
        likely = prior.x[prior.log_mass > log_z - 2 * _NEGLIGIBLE]
        self.lo, self.hi = likely.min(), likely.max()
        self.example = self._given(mean[0])
        self.reason = f"`{name}` goes on a grid, and BP solves the rest at each of its points"

    def _prior(self, lo: float, hi: float) -> Points:
        bounds = np.array([lo]), np.array([hi])
        points = Unknown(self.store, self.pieces, lambda _, x: 0 * x, *bounds).points(64)
        log_mass = np.where((lo <= points.x) & (points.x <= hi), points.log_mass, -np.inf)
        return dataclasses.replace(points, log_mass=log_mass)

    def _given(self, value: float) -> BeliefPropagation:
        """The scalar's own prior is left out, since it may have poles, kinks and atoms."""
        store, model = self.store.copy(), self.store.model
        flat = dataclasses.replace(model[self.name], body=ex.Law("Real"))
        store.model = dataclasses.replace(
            model, declarations={**model.declarations, self.name: flat}
        )
        store.arrays[self.name] = np.array(value)
        return BeliefPropagation(store)

    def solve(
        self, instance: Instance, options: Options, clock: Stopwatch, observer: Observer
    ) -> Solution:
        def run(value: float, observer: Observer = lambda *_: None) -> Solution:
            try:
                quiet = dataclasses.replace(instance, notes=[])
                return self._given(value).solve(quiet, options, clock, observer)
            except ContradictionError:
                return Solution(METHOD, True, 0, {}, -math.inf, exact=True)

        lo, hi = self.lo, self.hi
        for _ in range(_MAX_ZOOMS):
            grid = _grid(lo, hi, _COARSE)
            scores = _log_zs([run(value) for value in grid]) + self._log_shares(grid, lo, hi)
            kept = np.flatnonzero(scores >= scores.max() - _NEGLIGIBLE)
            fenced, width = np.r_[lo, grid, hi], hi - lo
            lo, hi = fenced[kept[0]], fenced[kept[-1] + 2]
            if hi - lo > 0.75 * width:
                break
        grid = _grid(lo, hi, _FINE)
        runs = [run(value) for value in grid]
        log_zs = _log_zs(runs)
        if log_zs.max() == -np.inf:
            span = self.store.model[self.name].span
            raise ContradictionError(f"no value of `{self.name}` on its grid fits the data", span)
        return self._average(run(grid[log_zs.argmax()], observer), runs, lo, hi)

    def _log_shares(self, grid: np.ndarray, lo: float, hi: float) -> np.ndarray:
        """The prior mass that is nearest to each point."""
        with np.errstate(all="ignore"):
            prior, shares = self._prior(lo, hi), np.full(len(grid), -np.inf)
            nearest = np.searchsorted((grid[1:] + grid[:-1]) / 2, prior.x)
            np.logaddexp.at(shares, nearest, prior.log_mass)
        return shares

    def _average(self, best: Solution, runs: list[Solution], lo: float, hi: float) -> Solution:
        """Interpolate Z by a polynomial, and integrate that against the prior."""
        with np.errstate(all="ignore"):
            prior = self._prior(lo, hi)
        log_zs, grid = _log_zs(runs), _grid(lo, hi, _FINE)
        z, mass = np.exp(log_zs - log_zs.max()), np.exp(prior.log_mass - prior.log_mass.max())
        to_series = np.linalg.inv(chebyshev.chebvander(chebyshev.chebpts1(_FINE), _FINE - 1))
        scaled = np.clip((2 * prior.x - lo - hi) / (hi - lo), -1, 1)
        shares = mass @ chebyshev.chebvander(scaled, _FINE - 1) @ to_series * z
        log_z = log_zs.max() + prior.log_mass.max() + math.log(shares.sum())
        shares /= shares.sum()
        used = [(share, run) for share, run in zip(shares, runs, strict=True) if share]
        for name in best.beliefs:
            best.beliefs[name] = _mixture([(share, run.beliefs[name]) for share, run in used])
        error = np.abs(to_series[-2:] @ z).sum()
        if error > _TOLERANCE:
            note = f"the grid of {len(grid)} points resolves `{self.name}` to about {error:.1g}"
            best.notes[self.name] = note
        best.method, best.reason, best.log_z = METHOD, self.reason, float(log_z)
        best.exact = all(run.exact for run in runs)
        best.converged = all(run.converged for share, run in used if share > _TOLERANCE)
        return best

    def describe(self, options: Options) -> Description:
        rest = self.example.describe(options)
        forms = {self.name: [f"grid of {_FINE} points"], **rest.forms}
        updates = {self.name: posterior_equations(self.pieces, [])[:1], **rest.updates}
        return Description(METHOD, self.reason, forms, updates, rest.source)


def _grid(lo: float, hi: float, count: int) -> np.ndarray:
    return lo + (hi - lo) * (1 + chebyshev.chebpts1(count)) / 2


def _log_zs(runs: list[Solution]) -> np.ndarray:
    return np.array([-np.inf if run.log_z is None else run.log_z for run in runs])


def _mixture(parts: list[tuple[float, Belief]]) -> Belief:
    values = parts[0][1].values
    if values is not None:
        marginals = np.sum([share * np.asarray(part.marginals) for share, part in parts], axis=0)
        return Belief.discrete(values, np.clip(marginals, 0, 1))
    mean = np.sum([share * part.mean for share, part in parts], axis=0)
    spreads = [share * (part.variance + (part.mean - mean) ** 2) for share, part in parts]
    return Belief(mean, np.maximum(np.sum(spreads, axis=0), 0))
