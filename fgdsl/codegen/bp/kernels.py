"""The loops that drive the updates over tiles of factors.

Every function of a kernel takes the same arguments. `sweep` reads beliefs from `source`, applies
its changes to `target`, and returns the largest undamped move of a marginal. `assess` writes each
factor's log normaliser to `report` and returns the factors' share of the Bethe log Z. A field also
has `collect`, which writes the shared sums to `report`.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterator

import numpy as np

from fgdsl.codegen.bp import updates
from fgdsl.codegen.bp.arithmetic import Arithmetic, Scale, Slot, common_constants, width
from fgdsl.codegen.bp.structure import MAX_UNROLLED_ARITY, Column, Structure
from fgdsl.codegen.source import MAX_TEMPORARIES, Code, Int, Memory, Sym, Vector, call

_ARGUMENTS = (
    "tiles, nodes, messages, weights, states, steps, scratch, source, target, report, damping"
)
_LOOP_NAMES = """belief carried common count frame j keep lane members message node number own_rows
reached read result room row share sizes step take tile weight worst write"""
_IMPORTS = """from math import inf

from numpy import complex128, float32, float64

from fgdsl.codegen.primitives import add_up, at, choose, exp, larger, local, log, log_add
from fgdsl.codegen.primitives import opaque, rough_inverse, smaller
from fgdsl.jit import jit
"""


def scratch_size(structure: Structure, room: int) -> int:
    """`room` bounds the frames of one factor, and so any one temporary vector."""
    if structure.form == "field":
        features = structure.rank * structure.states[0]
        return features * (features + 1) + 1
    return room * (structure.lanes if structure.unrolled else MAX_TEMPORARIES + 1)


@functools.cache
def kernel_source(structure: Structure, ring: Arithmetic) -> str:
    constants = {**common_constants(ring.dtype), **ring.constants}
    parts = [
        f'"""Belief propagation in {ring.name} for {structure}."""\n',
        _IMPORTS,
        f"real = {np.dtype(ring.dtype).name}",
        *(f"{name} = real({value!r})" for name, value in constants.items()),
    ]
    for function in ("sweep", "assess", "collect")[: 2 + (structure.form == "field")]:
        code = _Function(structure, ring, function).write()
        body = "\n".join("    " + line for line in (*code.prologue, *code.lines))
        parts.append(f"\n\n@jit\ndef {function}({_ARGUMENTS}):\n{body}")
    return "\n".join(parts) + "\n"


class _Function:
    def __init__(self, structure: Structure, ring: Arithmetic, name: str) -> None:
        self.structure, self.ring, self.name = structure, ring, name
        self.sweeps, self.lanes = name == "sweep", structure.lanes
        self.code = Code(structure.unrolled, [*_ARGUMENTS.split(", "), *_LOOP_NAMES.split()])

    def write(self) -> Code:
        code, lanes = self.code, self.lanes
        code.prologue += [
            "keep, take = real(damping), real(1 - damping)",
            "read, write = at(source, 0), at(target, 0)",
        ]
        if not self.structure.states:
            code.prologue.append(f"room = len(scratch) // {MAX_TEMPORARIES + 1}")
        tally = "worst" if self.sweeps else "share"
        kind = "real" if self.sweeps and self.ring.uses_beliefs else "float64"
        code.prologue.append(f"{tally} = local({kind}, {lanes})")
        with code.block(f"for lane in range({lanes})"):
            code.line(f"{tally}[lane] = 0")
        with code.block("for number in range(len(tiles))"):
            code.line(f"tile = at(tiles, number * {len(Column)})")
            code.line(f"count = tile[{Column.COUNT}]" if lanes > 1 else "lane = 0")
            code.line(f"node = at(nodes, tile[{Column.NODE}])")
            code.line(f"message = at(messages, tile[{Column.MESSAGE}])")
            code.line(f"weight = at(weights, tile[{Column.WEIGHT}])")
            if self.structure.states and self.structure.form != "reduction":
                self._fixed_shape()
            else:
                self._walk()
        code.line("result = 0.0")
        with code.block(f"for lane in range({lanes})"):
            code.line(
                "result = larger(worst[lane], result)" if self.sweeps else "result += share[lane]"
            )
        code.line("return result")
        return code

    def _each_lane(self) -> contextlib.AbstractContextManager[None]:
        if self.lanes == 1:
            return contextlib.nullcontext()
        return self.code.block("for lane in range(count)")

    def _scale(self, arity: int) -> Scale:
        """Messages ignore the scale of the cavities, so long as products stay in range."""
        if not (self.sweeps and self.structure.unrolled):
            return "exact"
        return "any" if arity <= 2 else "rough"

    def _rows(self, pointer: str, first: Int = 0) -> Memory:
        return Memory(self.code, pointer, first, self.lanes)

    def _weights(self, count: Int) -> Vector:
        if self.structure.weights_vary or not self.structure.unrolled:
            return self._rows("weight")
        return self.code.each("w", count, Memory(self.code, "weight").__getitem__)

    def _transfer(self, slots: list[Slot], widths: list[Int], scatter: bool) -> None:
        """Gather beliefs into rows, or apply the changes left there. Random access is only here."""
        code = self.code
        if not self.ring.uses_beliefs:
            return
        code.line("# Apply the changes to the beliefs." if scatter else "# Gather the beliefs.")
        with self._each_lane():
            for j, (slot, size) in enumerate(zip(slots, widths, strict=True)):
                pointer = call("at", "write" if scatter else "read", self._rows("node")[j])
                belief = Memory(code, code.let("own", pointer).text)
                for s in code.loop(size):
                    if scatter:
                        belief[s] = self.ring.times(belief[s], slot.belief[s])
                    else:
                        slot.belief[s] = belief[s]

    def _share_overlap(self, slot: Slot, cavity: Vector) -> None:
        stored = self.ring.stored(self.code, slot)
        overlap = updates.dot(
            self.code, self.ring, slot.states, cavity.__getitem__, stored.__getitem__
        )
        self.code.line(f"share[lane] -= {self.ring.to_log(overlap)}")

    def _report(self, log_normaliser: Sym) -> None:
        value = self.code.let("log_normaliser", log_normaliser)
        self.code.line(f"at(report, number * {self.lanes})[lane] = {value}")
        self.code.line(f"share[lane] += {value}")

    def _fixed_shape(self) -> None:
        code, structure = self.code, self.structure
        widths: list[Int] = [width(q) for q in structure.states]
        firsts = list(itertools.accumulate(map(width, structure.states), initial=0))
        code.prologue.append(f"belief = local(real, {firsts[-1] * self.lanes})")
        slots = [
            Slot(q, self._rows("belief", first), self._rows("message", first))
            for q, first in zip(structure.states, firsts, strict=False)
        ]
        weights = self._weights(structure.weight_count)
        self._transfer(slots, widths, scatter=False)
        if structure.form == "field":
            self._field(slots[0], weights)
        else:
            with self._each_lane():
                self._table(slots, weights)
        if self.sweeps:
            self._transfer(slots, widths, scatter=True)

    def _table(self, slots: list[Slot], weights: Vector) -> None:
        code, ring, states = self.code, self.ring, self.structure.states
        update = updates.diagonal if self.structure.form == "diagonal" else updates.table
        code.line("# Divide each old message out of its belief.")
        cavities = [ring.cavity(code, slot, self._scale(len(slots))) for slot in slots]
        code.line("# Sum over the other nodes.")
        outgoing = update(code, ring, states, cavities, weights)
        for j, (slot, cavity, message) in enumerate(zip(slots, cavities, outgoing, strict=True)):
            code.line(f"# The message to node {j}.")
            if self.sweeps:
                ring.send(code, slot, cavity, message)
            else:
                self._share_overlap(slot, cavity)
        if not self.sweeps:
            total = updates.dot(
                code, ring, states[0], cavities[0].__getitem__, outgoing[0].__getitem__
            )
            self._report(ring.to_log(total))

    def _field(self, slot: Slot, basis: Vector) -> None:
        """`scratch` holds the shared field and its own-term matrix, then one over the arity."""
        code, ring, rank, (states,) = (
            self.code,
            self.ring,
            self.structure.rank,
            self.structure.states,
        )
        size = rank * states
        if self.name == "collect":
            code.prologue.append(f"own_rows = local(real, {size * self.lanes})")
            with self._each_lane():
                own = updates.features(code, rank, states, basis, ring.marginal(code, slot))
                code.fill(self._rows("own_rows"), size, own.__getitem__)
            with code.block(f"for row in range({size})"):
                rows = f"at(own_rows, row * {self.lanes})"
                code.line(f"report[row] += add_up({rows}, {'count' if self.lanes > 1 else 1})")
            return
        code.line("common = at(scratch, 0)")
        shared: Vector = Memory(code, "common")
        if self.structure.unrolled:
            shared = code.each("shared", size * (size + 1) + 1, shared.__getitem__)
        with self._each_lane():
            marginal = ring.marginal(code, slot)
            field = updates.shared_field(code, rank, states, basis, marginal, shared)
            if self.sweeps:
                message = updates.exponentiate(code, ring, states, field)
                ring.send(code, slot, ring.cavity(code, slot, self._scale(1)), message)
                return
            stored = ring.stored(code, slot)
            received = code.fold("total", states, lambda s: marginal[s] * ring.to_log(stored[s]))
            code.line(f"share[lane] -= {received}")
            energy = code.fold("energy", states, lambda s: marginal[s] * field[s])
            self._report(energy * shared[size * (size + 1)])

    def _walk(self) -> None:
        """Pass forwards over a factor's nodes and back again, with one frame for each node."""
        code, ring, structure = self.code, self.ring, self.structure
        is_table = structure.form == "table"
        code.line(f"members = tile[{Column.ARITY}]{' - 1' * structure.has_head}")
        reached: Int = Sym("reached")
        if structure.unrolled:
            reached = structure.states[1]
            code.line("frame = at(scratch, 0)")
            code.prologue.append(f"carried = local(real, {reached * self.lanes})")
        else:
            code.line(f"sizes = at(states, tile[{Column.STATES}])")
            code.line(f"reached = {1 if is_table else f'sizes[tile[{Column.ARITY}]]'}")
            code.line(f"frame = at(scratch, {MAX_TEMPORARIES} * room)")
            code.prologue.append(f"carried = at(scratch, {MAX_TEMPORARIES - 1} * room)")
        if not is_table:
            code.line(f"step = at(steps, tile[{Column.STEP}])")
        with self._each_lane():
            code.fill(self._rows("frame"), reached, lambda _: ring.zero)[0] = ring.one
        with code.block("for j in range(members)"):
            self._forwards(reached)
        if structure.has_head:
            self._head(reached)
        else:
            weights = self._weights(reached)
            with self._each_lane():
                code.fill(self._rows("carried"), reached, weights.__getitem__)
        with code.block("for j in range(members - 1, -1, -1)"):
            self._backwards(reached)
        if not self.sweeps:
            with self._each_lane():
                self._report(ring.to_log(self._rows("carried")[0]))

    def _member(
        self, reached: Int
    ) -> tuple[Slot, Int, tuple[Int, Int, Int], list[tuple[str, Int]]]:
        """Node j's slot, its width, its trellis sizes, and how far each pointer moves past it."""
        structure = self.structure
        states: Int = (
            structure.states[0] if structure.unrolled else self.code.let("q", Sym("sizes[j]"))
        )
        size = self._width(states)
        slot = Slot(states, self._rows("frame", reached + states), self._rows("message"))
        strides = [("frame", reached + 2 * states), ("message", size), ("node", 1)]
        if structure.form == "reduction" and (structure.flips or not structure.unrolled):
            strides.append(("step", 1 if structure.flips else states))
        return (
            slot,
            size,
            (reached, states, reached * states if structure.form == "table" else reached),
            strides,
        )

    def _width(self, states: Int) -> Int:
        if isinstance(states, int):
            return width(states)
        return self.code.let("width", Sym(f"{states} - ({states} == 2)"))

    def _step(self, sizes: tuple[Int, Int, Int]) -> updates.Step:
        structure, counts = self.structure, sizes[0]
        if structure.form == "table":
            return functools.partial(updates.append_digit, sizes[1])

        def step(u: Int, s: Int) -> Int:
            if isinstance(u, int) and isinstance(s, int) and isinstance(counts, int):
                total = u + structure.steps[s]
                return total % counts if structure.cyclic else min(total, counts - 1)
            onto = self.code.let("onto", u + Sym(f"step[{s}]"))
            past = onto - counts if structure.cyclic else counts - 1
            return self.code.let("onto", call("choose", f"{onto} < {counts}", onto, past))

        return step

    def _flipped(self, pair: Vector) -> Vector:
        if not self.structure.flips:
            return pair
        return self.code.each(
            "flipped", 2, lambda s: call("choose", "step[lane] > 0", pair[1 - s], pair[s])
        )

    def _forwards(self, reached: Int) -> None:
        code = self.code
        slot, size, sizes, strides = self._member(reached)
        self._transfer([slot], [size], scatter=False)
        with self._each_lane():
            cavity = self.ring.cavity(code, slot, self._scale(MAX_UNROLLED_ARITY))
            code.fill(self._rows("frame", reached), slot.states, cavity.__getitem__)
            for _ in self._unless_last_of_table():
                ahead = self._rows("frame")
                later = updates.advance(
                    code, self.ring, ahead, self._flipped(cavity), sizes, self._step(sizes)
                )
                code.fill(self._rows("frame", strides[0][1]), sizes[2], later.__getitem__)
        for pointer, stride in strides:
            code.line(f"{pointer} = at({pointer}, {stride * self.lanes})")
        if self.structure.form == "table":
            code.line("reached *= sizes[j]")

    def _unless_last_of_table(self) -> Iterator[None]:
        """The weights ahead of the whole table are its largest vector, and nothing reads them."""
        is_table = self.structure.form == "table"
        with self.code.block("if j + 1 < members") if is_table else contextlib.nullcontext():
            yield

    def _head(self, counts: Int) -> None:
        """The head's cavity weighs the final count, and the count's distribution is its message."""
        code, ring = self.code, self.ring
        slot, size = (
            Slot(counts, self._rows("frame", counts), self._rows("message")),
            self._width(counts),
        )
        self._transfer([slot], [size], scatter=False)
        with self._each_lane():
            cavity = ring.cavity(code, slot)
            code.fill(self._rows("carried"), counts, cavity.__getitem__)
            if self.sweeps:
                ring.send(code, slot, cavity, self._rows("frame"))
            else:
                self._share_overlap(slot, cavity)
        if self.sweeps:
            self._transfer([slot], [size], scatter=True)

    def _backwards(self, reached: Int) -> None:
        code, ring = self.code, self.ring
        if self.structure.form == "table":
            code.line("reached //= sizes[j]")
        slot, size, sizes, strides = self._member(reached)
        for pointer, stride in strides:
            code.line(f"{pointer} = opaque(at({pointer}, -({stride * self.lanes})))")
        with self._each_lane():
            cavity, behind, step = (
                self._rows("frame", reached),
                self._rows("carried"),
                self._step(sizes),
            )
            earlier = updates.retreat(code, ring, behind, self._flipped(cavity), sizes, step)
            if self.sweeps:
                message = updates.meet(code, ring, self._rows("frame"), behind, sizes, step)
                ring.send(code, slot, cavity, self._flipped(message))
            else:
                self._share_overlap(slot, cavity)
            code.fill(behind, reached, earlier.__getitem__)
        if self.sweeps:
            self._transfer([slot], [size], scatter=True)
