"""Population dynamics, in which each cavity carries a perturbation as its imaginary part.

The update is analytic, so a tiny imaginary part moves through it by the exact derivative.
"""

from __future__ import annotations

import copy

import numpy as np

from fgdsl.ir import expr as ex
from fgdsl.theory.ensemble.cases import Numbers
from fgdsl.theory.ensemble.process import TYPE, Factors, Port, Process
from fgdsl.theory.ensemble.update import beliefs_of, log_message, messages
from fgdsl.theory.stability.growth import ByPort, InformativeError, Rates, flatten

_SIZE, _LEAST_OF_A_TYPE = 20_000, 200
_MAX_NUMBERS = 1 << 21  # In the tables, or the messages, that one sweep gathers.
_SETTLING, _MEASURING, _MEAN_STEPS = 30, 40, 16
_STEP = 1e-20
_RESOLVED = 8.0  # Standard errors by which a mean must stand out.
_DEGREE = ex.Index("degree")


def sampled_rates(process: Process, teacher: Numbers) -> Rates:
    """The seed is fixed, so the rates vary smoothly enough with a param to be solved for."""
    for factors in process.factors:
        if factors.regime == "dense":
            raise InformativeError(
                "there is no uninformative fixed point, and one of sparse and dense factors "
                "together is not followed",
                factors.declaration.span,
            )
    population = Population(process, teacher, np.random.default_rng(0))
    population.square_growth(_SETTLING)
    # The mean is measured first, before noise has had time to leave a point that is unstable.
    mean = copy.copy(population).mean_rate()
    blocks = np.reshape(population.square_growth(_MEASURING), (8, -1)).mean(axis=1)
    return Rates(
        mean, float(blocks.mean()), "sampled", float(blocks.std(ddof=1)) / len(blocks) ** 0.5
    )


class Population:
    """For each port, the summed log-messages in its cavity: (types, members, states)."""

    def __init__(self, process: Process, teacher: Numbers, rng: np.random.Generator) -> None:
        self._process, self._rng = process, rng
        self._factors = {port: f for f in process.factors for port in f.ports}
        self._priors = {p: process.plates[p.plate].prior[:, None] for p in process.ports}
        self._means = {port: self._arrivals(port)[2] for port in process.ports}
        self._degrees = {port: self._degree_law(port, teacher) for port in process.ports}
        cost = max(
            max(f.tables[0].size, self._means[p].max() * f.tables.shape[1] * (f.regime != "field"))
            for p, f in self._factors.items()
        )
        size = min(_SIZE, _MAX_NUMBERS / cost) / max(map(len, self._priors.values()))
        self._members = max(int(size), _LEAST_OF_A_TYPE)
        self.logs: ByPort = {
            port: np.zeros((len(prior), self._members, prior.shape[-1]), complex)
            for port, prior in self._priors.items()
        }
        self._perturb(is_common=False)

    def square_growth(self, sweeps: int) -> list[float]:
        """Half are replaced at a time, so that the population settles even if BP oscillates."""
        rates = []
        for _ in range(sweeps):
            before, fresh = self._square(self.logs), self.sweep(scrambled=True)
            rates.append(self._square(fresh) / before if before > 0 else 0.0)
            for port, logs in self.logs.items():
                replaced = self._rng.random((*logs.shape[:2], 1)) < 0.5
                mixed = np.where(replaced, fresh[port], logs)
                self.logs[port] = mixed.real + 1j * mixed.imag / np.sqrt((1 + rates[-1]) / 2)
        return rates

    def mean_rate(self) -> float:
        """From the steps for which a common push still stands out of the noise that it makes."""
        self._perturb(is_common=True)
        sizes = []
        for _ in range(_MEAN_STEPS + 1):
            moves = {port: self._beliefs(port, logs).imag for port, logs in self.logs.items()}
            size = np.linalg.norm(flatten({p: move.mean(axis=1) for p, move in moves.items()}))
            noise = np.linalg.norm(flatten(moves)) / self._members
            sizes.append(float(size))
            if not size > _RESOLVED * noise:
                break
            self.logs = self.sweep(scrambled=False)
        span = min(2 * (len(sizes) // 4) or 1, len(sizes) - 1)  # Even, for a bipartite cycle.
        return (sizes[-1] / sizes[-1 - span]) ** (1 / span) if span else 0.0

    def sweep(self, scrambled: bool) -> ByPort:
        """Random signs keep the perturbation's mean out of its mean square."""
        beliefs = {port: self._beliefs(port, logs) for port, logs in self.logs.items()}
        sent = {port: self._messages(port, beliefs) for port in beliefs}
        return {
            port: sum(
                (
                    self._summed(o, sent[o], o is port, scrambled)
                    for o in sent
                    if o.plate == port.plate
                ),
                np.zeros_like(self.logs[port]),
            )
            for port in sent
        }

    def _beliefs(self, port: Port, logs: np.ndarray) -> np.ndarray:
        return beliefs_of(self._priors[port], logs)

    def _perturb(self, is_common: bool) -> None:
        members = 1 if is_common else self._members
        self.logs = {
            port: logs.real + 1j * _STEP * self._rng.normal(size=logs[:, :members].shape)
            for port, logs in self.logs.items()
        }

    def _square(self, population: ByPort) -> float:
        """Measured on beliefs, where a change to a message that is nearly certain counts little."""
        total = 0.0
        for port, logs in population.items():
            moves = (self._beliefs(port, logs).imag ** 2).sum(axis=2).mean(axis=1)
            total += moves @ self._process.plates[port.plate].types.chance
        return total

    def _arrivals(self, port: Port) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The type and the count of each slot and row that meets this port; the mean by type."""
        factors = self._factors[port]
        counts = (factors.counts * np.array([[own is port] for own in factors.ports])).ravel()
        types = factors.types.ravel()
        return types, counts, np.bincount(types, counts, len(self._priors[port]))

    def _degree_law(self, port: Port, teacher: Numbers) -> tuple[np.ndarray, ...] | None:
        if port.degree is None:
            return None
        types = self._process.plates[port.plate].types
        types = types.with_column(TYPE, np.arange(len(types)))
        drawn = teacher.draw(types, _DEGREE, port.degree, 1)
        return drawn.columns[TYPE], drawn.chance, drawn.columns[_DEGREE].astype(int)

    def _choose(self, port: Port, types: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """For each type and member, a row of that type, drawn in proportion to its weight."""
        count, order = len(self._priors[port]), np.argsort(types, kind="stable")
        totals = np.bincount(types, weights, count)
        shares = np.where(totals[types] > 0, weights, 1)[order]
        ends = np.cumsum(shares / np.bincount(types[order], shares, count)[types[order]])
        # Stratified levels give each row its share to within one member.
        levels = (np.arange(self._members) + self._rng.random((count, 1))) / self._members
        levels = self._rng.permuted(levels, axis=1) + np.arange(count)[:, None]
        return order[np.searchsorted(ends, levels, side="right").clip(max=len(order) - 1)]

    def _messages(self, port: Port, beliefs: ByPort) -> np.ndarray:
        factors: Factors = self._factors[port]
        slots, rows = np.divmod(self._choose(port, *self._arrivals(port)[:2]), len(factors.kind))
        inputs = [
            beliefs[own][types[rows], self._rng.integers(self._members, size=rows.shape)]
            for own, types in zip(factors.ports, factors.types, strict=True)
        ]
        message = np.empty_like(self.logs[port])
        for slot, sent in enumerate(messages(factors.tables[factors.kind[rows]], inputs)):
            if factors.ports[slot] is port:
                message[slots == slot] = sent[slots == slot]
        return log_message(factors.regime, message)

    def _summed(self, port: Port, sent: np.ndarray, is_excess: bool, scrambled: bool) -> np.ndarray:
        """The messages that each member gets through a port, added up."""
        if self._factors[port].regime == "field":
            field = self._means[port][:, None, None] * sent.mean(axis=1, keepdims=True)
            return field.real if scrambled else field
        if (law := self._degrees[port]) is None:
            degrees = self._rng.poisson(self._means[port][:, None], sent.shape[:2])
        else:
            types, chances, values = law
            chosen = self._choose(port, types, chances * values if is_excess else chances)
            degrees = np.maximum(values[chosen] - is_excess, 0)
        owners = np.repeat(np.arange(degrees.size), degrees.ravel())
        picked = sent[owners // self._members, self._rng.integers(self._members, size=len(owners))]
        if scrambled:
            picked.imag *= self._rng.choice((-1, 1), (len(owners), 1))
        total = np.zeros((degrees.size, sent.shape[2]), complex)
        firsts = np.flatnonzero(np.diff(owners, prepend=-1))
        total[owners[firsts]] = np.add.reduceat(picked, firsts)
        return total.reshape(sent.shape)
