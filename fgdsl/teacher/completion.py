"""Decide what may be drawn, and draw it in an order that the model allows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from fgdsl.data.instance import Instance
from fgdsl.data.requirements import check_names
from fgdsl.errors import ContradictionError, DataError, UnsupportedError
from fgdsl.ir.model import Declaration, FactorGraph
from fgdsl.ir.store import Store, missing_value
from fgdsl.teacher.entries import has_blanks
from fgdsl.teacher.graphs import draw_graph


def complete(
    instance: Instance,
    teacher_params: Mapping[str, Any],
    rng: np.random.Generator,
    *,
    always_truth: bool = False,
) -> tuple[str, ...]:
    """Fill in what the caller did not supply, and return the names that were drawn.

    With `always_truth`, a model with no observation gets a hidden draw too, if an exact one exists.
    """
    model, teacher = instance.store.model, _Teacher(instance, teacher_params, rng)
    missing = [d.name for d in model.observations if d.name not in instance.store]
    outcomes = _with_readers(model, missing)
    for declaration in model.with_role("param", "var", "data", "graph"):
        if declaration.name not in outcomes:
            teacher.provide(declaration)
    if len(missing) == len(model.observations):
        if missing:
            teacher.draw_hidden()
        elif always_truth:
            teacher.draw_hidden_if_possible()
    for declaration in model.with_role("var", "data", "observe", "graph"):
        if declaration.name in outcomes:
            teacher.provide(declaration)
    drawn = tuple(name for name in model.declarations if name in teacher.drawn)
    instance.truth |= {name: teacher.store.arrays[name] for name in drawn if name in model.hidden}
    return drawn


class _Teacher:
    """Works in a store of its own, where the hidden variables have values too."""

    def __init__(
        self, instance: Instance, params: Mapping[str, Any], rng: np.random.Generator
    ) -> None:
        self.instance, self.student, self.rng = instance, instance.store, rng
        self.model, self.mismatched = instance.store.model, bool(params)
        self.store = Store(self.model)
        self.store.graphs = self.student.graphs
        self.store.arrays.update(self.student.arrays)
        self.drawn: set[str] = set()
        self.invents = False  # Whether hidden values may be drawn.
        check_names(self.model, "--teacher", params)
        for name in filter(params.__contains__, self.model.declarations):
            self.store.set_param(name, params[name])

    def provide(self, declaration: Declaration) -> None:
        """Give a declaration its value, unless it has one."""
        name, role = declaration.name, declaration.role
        self._check_plate(declaration)
        if role == "param" or name in self.student:
            return
        if role == "var":
            self._start_hidden(declaration)
            if self.invents:
                self._finish_hidden(declaration)
        elif not self._may_draw(declaration):
            self._leave_unobserved(declaration)
        elif declaration.body is None:
            raise missing_value(declaration)
        else:
            if role == "graph":
                self.store.graphs[name] = draw_graph(self.store, declaration, self.rng)
            else:
                self.store.arrays[name] = np.full(self.store.shape(name), np.nan)
                self._draw_blanks(declaration)
                self.student.arrays[name] = self.store.arrays[name]
            if not declaration.derived or declaration in self.model.observations:
                self.drawn.add(name)

    def draw_hidden(self) -> None:
        """Draw the hidden variables that do not have to wait for an observation."""
        from fgdsl.teacher.conditioned import draw_conditioned

        self.invents = True
        self.drawn |= draw_conditioned(self.store, self.rng)
        for declaration in self.model.with_role("var"):
            if declaration.name in self.store:
                self._finish_hidden(declaration)

    def draw_hidden_if_possible(self) -> None:
        drawn = set(self.drawn)
        try:
            self.draw_hidden()
        except (UnsupportedError, ContradictionError) as error:
            self.drawn = drawn
            self.instance.notes.append(f"no hidden values were drawn: {error.message}")

    def _start_hidden(self, declaration: Declaration) -> None:
        name = declaration.name
        values = np.full(self.store.shape(name), np.nan)
        for given in (self.instance.clamps.get(name), self.instance.truth.get(name)):
            values = values if given is None else np.where(np.isnan(values), given, values)
        self.store.arrays[name] = values

    def _finish_hidden(self, declaration: Declaration) -> None:
        if has_blanks(self.store, declaration):
            self._draw_blanks(declaration)
            self.drawn.add(declaration.name)

    def _draw_blanks(self, declaration: Declaration) -> None:
        from fgdsl.teacher.ancestral import draw_family

        draw_family(self.store, declaration, self.rng)

    def _may_draw(self, declaration: Declaration) -> bool:
        """Beside a supplied observation, another can only be drawn from the truth behind both."""
        if self.invents or declaration not in self.model.observations:
            return True
        inputs = [self.model[name] for name in declaration.names - {declaration.name}]
        return bool(self.instance.truth) and not any(
            has_blanks(self.store, each) for each in inputs if each.role in ("var", "observe")
        )

    def _leave_unobserved(self, declaration: Declaration) -> None:
        name = declaration.name
        if declaration.role == "graph":
            raise DataError(
                f"`{name}` is not supplied, and cannot be drawn to agree with what is",
                declaration.span,
                f"supply it with `--data {name}=...`, or give all the hidden values with `--truth`",
            )
        blank = np.full(self.store.shape(name), np.nan)
        self.store.arrays[name] = self.student.arrays[name] = blank
        self.instance.notes.append(f"`{name}` was not supplied, so it counts as not observed")

    def _check_plate(self, declaration: Declaration) -> None:
        if not self.mismatched or (declaration.role == "param" and declaration.flexible):
            return
        for size in (size for axis in declaration.plate for size in axis.args):
            ours, theirs = self.store.size(size), self.student.size(size)
            if ours != theirs:
                raise DataError(
                    f"`--teacher` changes a size of `{declaration.name}` from {theirs} to {ours}",
                    size.span or declaration.span,
                    "teacher and student share their plates: use `--set`",
                )


def _with_readers(model: FactorGraph, names: Iterable[str]) -> set[str]:
    """These declarations, and all that read them at any remove."""
    found = set(names)
    for declaration in model.declarations.values():
        if declaration.names & found:
            found.add(declaration.name)
    return found
