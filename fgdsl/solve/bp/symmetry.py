"""Find the relabellings of a domain that the posterior cannot tell apart.

A relabelling is a symmetry if it changes no prior, and no factor's mean weight under random
independent beliefs. The kernels compute those means, so every form is covered.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from fgdsl.codegen.bp.arithmetic import MAXIMA
from fgdsl.forms import Block, Reductions
from fgdsl.ir import expr as ex
from fgdsl.ir.model import FactorGraph
from fgdsl.solve.bp.engine import Engine
from fgdsl.solve.solution import Exchange, Relabelling, Solution, Symmetry

_MAX_JOINT = 4  # More variables on one size of domain are tried only alone and all together.
_MAX_GROUP = 1000
_NUDGE, _PENALTY = 1e-6, 1e4  # In log-weight: far below and far above any coupling that matters.

Permutation = tuple[int, ...]


def break_ties(engine: Engine, solution: Solution, seed: int) -> None:
    """On a symmetric tree, exact marginals are flat. Estimate one copy, not a mix of copies.

    Among the assignments that give each variable one of its modes, this takes the likeliest. A
    random nudge leaves only one such, so max-sum finds it node by node.
    """
    layout, slack = engine.layout, _rounding(engine) ** (2 / 3)
    is_mode = {
        name: belief.marginals > belief.marginals.max(axis=0) - slack
        for name, belief in solution.beliefs.items()
        if belief.marginals is not None
    }
    if not layout.problem.groups or all((m.sum(axis=0) == 1).all() for m in is_mode.values()):
        return
    rng, priors = np.random.default_rng([seed, 0]), {}
    for name, modes in is_mode.items():
        priors[name] = engine.log_priors[name] + _NUDGE * rng.random(modes.shape)
        if "#" not in name:  # The head of a counter follows from its members.
            priors[name] -= _PENALTY * ~modes
    maxima = Engine(layout, MAXIMA, priors)
    maxima.compile("sweep")
    maxima.restart()
    maxima.sweep_forest()
    for name, modes in is_mode.items():
        best = layout.per_node(maxima.belief, layout.problem.blocks[name])
        chosen = (best[0] > 0).astype(np.int32) if len(modes) == 2 else best.argmax(axis=0)
        mode = solution.beliefs[name].mode
        assert mode is not None
        np.copyto(mode, chosen, where=modes[chosen, np.arange(len(chosen))])
    solution.notes["estimate"] = "some exact marginals are tied; the estimates agree on one choice"


def _rounding(engine: Engine) -> float:
    return float(np.spacing(engine.ring.dtype(1)))


def find_symmetries(
    engine: Engine, model: FactorGraph, exchanges: Iterable[Exchange] = ()
) -> list[Symmetry]:
    """Of the `exchanges`, the first that is a symmetry is kept. Overwrites the messages."""
    probe = _Probe(engine)
    kept = (exchange for exchange in exchanges if probe.keeps(exchange.orders, {}))
    found: list[Symmetry] = list(itertools.islice(kept, 1))
    blocks = engine.layout.problem.blocks
    by_states: dict[int, list[str]] = {}
    for name in sorted(model.hidden & blocks.keys()):
        by_states.setdefault(blocks[name].states, []).append(name)
    for states, names in by_states.items():
        sizes = range(1, len(names) + 1) if len(names) <= _MAX_JOINT else (1, len(names))
        taken: set[str] = set()
        for subset in (c for size in sizes for c in itertools.combinations(names, size)):
            if taken.isdisjoint(subset):
                carried = _selected_by(subset, model, blocks)
                holds = functools.partial(probe.holds, carried=carried)
                relabelling = relabelling_of(subset, states, holds)
                if len(relabelling.classes) < states or len(relabelling.others) > 1:
                    found.append(dataclasses.replace(relabelling, carried=carried))
                    taken.update(subset)
    return found


def _selected_by(
    labels: tuple[str, ...], model: FactorGraph, blocks: Mapping[str, Block]
) -> dict[str, int]:
    """The variables with an entry for each label, as in `centre[g[i]]`, and its stride."""

    def selects(index: ex.Expr) -> bool:
        return isinstance(index, ex.Ref) and index.name in labels

    bodies = ex.Expr(args=tuple(d.body for d in model.declarations.values() if d.body))
    others = (model.hidden & blocks.keys()).difference(labels)
    return {
        ref.name: math.prod(blocks[ref.name].shape[axis + 1 :])
        for ref in ex.find(
            bodies,
            lambda e: isinstance(e, ex.Ref) and e.name in others and any(map(selects, e.args)),
        )
        if isinstance(ref, ex.Ref)
        for axis, (index, size) in enumerate(zip(ref.args, blocks[ref.name].shape, strict=False))
        if selects(index) and size == blocks[labels[0]].states
    }


def relabelling_of(
    names: tuple[str, ...], states: int, holds: Callable[[tuple[str, ...], Permutation], bool]
) -> Relabelling:
    identity = tuple(range(states))

    def swap(a: int, b: int) -> Permutation:
        return tuple({a: b, b: a}.get(s, s) for s in identity)

    def rotation(shift: int) -> Permutation:
        return identity[shift:] + identity[:shift]

    rotates = holds(names, rotation(1))
    if states < 2 or (rotates and holds(names, swap(0, 1))):
        return Relabelling(names, (identity,), (identity,))
    classes: list[list[int]] = []
    for slot in identity:
        # Only the likeliest partners are tried, so that many states do not cost states² tests.
        partners = [] if rotates and states > 8 else classes[-8:]
        home = next((c for c in partners if holds(names, swap(c[0], slot))), None)
        classes.append([slot]) if home is None else home.append(slot)
    candidates = [identity[::-1], *(rotation(k) for k in range(1, states) if states % k == 0)]
    generators = [p for p in candidates if holds(names, p)]
    group = [identity]
    for member in group:
        products = (tuple(member[s] for s in generator) for generator in generators)
        group += [p for p in dict.fromkeys(products) if p not in group and len(group) < _MAX_GROUP]
    return Relabelling(names, tuple(map(tuple, classes)), tuple(group))


class _Probe:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._blocks = engine, engine.layout.problem.blocks
        self._tilts: dict[str, np.ndarray] = {}
        self._reference: list[np.ndarray] = []
        self._answers: dict[tuple[tuple[str, ...], Permutation], bool] = {}

    def holds(
        self, names: tuple[str, ...], permutation: Permutation, carried: Mapping[str, int]
    ) -> bool:
        if (names, permutation) not in self._answers:
            moves = dict.fromkeys(names, permutation)
            self._answers[names, permutation] = self.keeps(moves, carried)
        return self._answers[names, permutation]

    def keeps(self, permutations: Mapping[str, Permutation], carried: Mapping[str, int]) -> bool:
        """The entries of a `carried` variable move as the first variable's values do."""
        order, names = list(next(iter(permutations.values()))), [*permutations, *carried]

        def moved(name: str, logs: np.ndarray) -> np.ndarray:
            if name in permutations:
                return logs[list(permutations[name])]
            if logs.shape[1] == 1:  # All entries share it.
                return logs
            by_label = logs.reshape(len(logs), -1, len(order), carried[name])
            return by_label[:, :, order].reshape(logs.shape)

        priors = {name: self._blocks[name].log_prior for name in names}
        if not all(np.allclose(moved(n, p), p, rtol=1e-12, atol=1e-12) for n, p in priors.items()):
            return False
        if not self._tilts:
            rng = np.random.default_rng(0)
            self._tilts = {
                n: 3 * rng.random((b.states, b.count), np.float32) for n, b in self._blocks.items()
            }
            for group in self._engine.layout.problem.groups:
                if isinstance(group, Reductions) and group.has_head:
                    self._tilts[self._engine.layout.problem.block_of(group.nodes[0, -1]).name] *= 0
            self._reference = self._means(self._tilts)
        permuted = self._means(self._tilts | {n: moved(n, self._tilts[n]) for n in names})
        slack = _rounding(self._engine) ** 0.6
        pairs: Iterable[tuple[np.ndarray, np.ndarray]] = zip(self._reference, permuted, strict=True)
        if carried:  # The factors on its entries may change places.
            pairs = ((np.sort(a), np.sort(b)) for a, b in pairs)
        return all(np.allclose(a, b, rtol=slack, atol=slack) for a, b in pairs)

    def _means(self, tilts: dict[str, np.ndarray]) -> list[np.ndarray]:
        """The head of a counter starts flat, and takes the law of its members' count."""
        engine = self._engine
        engine.impose(tilts)
        for kernel in engine.kernels:
            if kernel.batch.structure.has_head:
                kernel.sweep(kernel.batch.tiles, 0, engine.belief, engine.belief, 0)
        return engine.assess()[1]
