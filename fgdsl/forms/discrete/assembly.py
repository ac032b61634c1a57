"""Put a family's factors into the problem, each in its simplest form."""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from fgdsl.errors import ContradictionError, ModelError
from fgdsl.forms.discrete.problem import Problem, Reductions, Tables
from fgdsl.forms.tabulate import Piece, distinct_tables


class Assembly:
    def __init__(self, problem: Problem, name: str) -> None:
        self.problem, self.name = problem, name

    def add(self, part: Piece | Reductions) -> None:
        if isinstance(part, Reductions):
            self._check(part.log_weights)
            # Uneven steps can give a few members more counts than they have configurations.
            if len(part.states) <= 2 or math.prod(part.states) < 2 * part.counts:
                self._add_tables(part.as_tables())
                return
            rule = f"modulo {part.counts}" if part.cyclic else f"up to {part.counts - 1}"
            self.problem.record(self.name, f"reduction that counts {rule}")
            self.problem.groups.append(part)
        else:
            self._check(part.values)
            self._add_tables(Tables((self.name,), part.nodes, part.kind, part.values))

    def _add_tables(self, tables: Tables) -> None:
        arity = tables.nodes.shape[1]
        if arity == 1:
            self._add_unary(tables)
            return
        kind, weights = distinct_tables(tables.kind, tables.log_weights)
        tables = dataclasses.replace(tables, kind=kind, log_weights=weights)
        flat = weights.reshape(len(weights), -1)
        if (is_constant := (flat == flat[:, :1]).all(axis=1)).any():
            self.add_constant(flat[kind[is_constant[kind]], 0])
            tables = tables.select(~is_constant[kind])
        if len(tables.nodes):
            self.problem.record(self.name, f"table of {' x '.join(map(str, tables.states))}")
            self.problem.groups.append(tables)

    def _add_unary(self, tables: Tables) -> None:
        self.problem.record(self.name, "unary, folded into the prior")
        for block in self.problem.blocks.values():
            entries = tables.nodes[:, 0] - block.first
            inside = (entries >= 0) & (entries < block.count)
            if not inside.any():
                continue
            if len(tables.log_weights) == 1 and np.array_equal(entries, np.arange(block.count)):
                block.log_prior = block.log_prior + tables.log_weights.T
                continue
            block.log_prior = np.array(
                np.broadcast_to(block.log_prior, (block.states, block.count)), order="C"
            )
            entries, kind = entries[inside], tables.kind[inside]
            for prior, weights in zip(block.log_prior, tables.log_weights.T, strict=True):
                np.add.at(prior, entries, weights[kind])

    def add_constant(self, log_weights: np.ndarray) -> None:
        self._check(log_weights)
        if (log_weights == -np.inf).any():
            raise ContradictionError(
                f"the known values are impossible: `{self.name}` gives them weight 0",
                hint="check the data and the clamps against this line",
            )
        self.problem.log_constant += float(log_weights.sum())

    def _check(self, log_weights: np.ndarray) -> None:
        if np.iscomplexobj(log_weights) or not (log_weights < np.inf).all():
            raise ModelError(
                f"`{self.name}` has a weight that is infinite or not a number",
                hint="look for a division by zero, or the root or logarithm of a negative number",
            )
