"""The message updates, each written once for every arithmetic, size and loop.

Tables and reductions are both trellises. Reading a factor's nodes in turn moves a state `u` to
`step(u, s)`: for a table the state is the configuration so far, and for a reduction it is the
counter. `advance` carries the weight of each state forwards and `retreat` carries the factor's
weights backwards, which gives all messages for about the price of two.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from fgdsl.codegen.bp.arithmetic import Arithmetic, largest
from fgdsl.codegen.source import Code, Int, Sym, Vector

Step = Callable[[Int, Int], Int]


def advance(
    code: Code, ring: Arithmetic, ahead: Vector, cavity: Vector, sizes: Sequence[Int], step: Step
) -> Vector:
    """ahead'(step(u, s)) += ahead(u) cavity(s). `sizes` counts the u, the s and the next u."""
    later = code.each("ahead", sizes[2], lambda _: ring.zero)
    for u in code.loop(sizes[0], "u"):
        for s in code.loop(sizes[1]):
            onto = step(u, s)
            later[onto] = ring.add(later[onto], ring.times(ahead[u], cavity[s]))
    return later


def retreat(
    code: Code, ring: Arithmetic, behind: Vector, cavity: Vector, sizes: Sequence[Int], step: Step
) -> Vector:
    """behind'(u) = sum over s of cavity(s) behind(step(u, s))."""

    def entry(u: Int) -> Sym:
        return dot(code, ring, sizes[1], cavity.__getitem__, lambda s: behind[step(u, s)])

    return code.each("behind", sizes[0], entry)


def meet(
    code: Code, ring: Arithmetic, ahead: Vector, behind: Vector, sizes: Sequence[Int], step: Step
) -> Vector:
    """message(s) = sum over u of ahead(u) behind(step(u, s))."""
    message = code.each("out", sizes[1], lambda _: ring.zero)
    for u in code.loop(sizes[0], "u"):
        for s in code.loop(sizes[1]):
            message[s] = ring.add(message[s], ring.times(ahead[u], behind[step(u, s)]))
    return message


def dot(
    code: Code, ring: Arithmetic, size: Int, left: Callable[[Int], Sym], right: Callable[[Int], Sym]
) -> Sym:
    return code.fold("total", size, lambda s: ring.times(left(s), right(s)), ring.add, ring.zero)


def append_digit(states: Int, u: Int, s: Int) -> Int:
    return u * states + s


def table(
    code: Code, ring: Arithmetic, states: Sequence[int], cavities: Sequence[Vector], weights: Vector
) -> list[Vector]:
    """All messages of a table whose shape is known."""
    steps = [functools.partial(append_digit, q) for q in states]
    aheads, sizes, reached = [code.each("ahead", 1, lambda _: ring.one)], [], 1
    for q in states:
        sizes.append((reached, q, reached := reached * q))
    for j in range(len(states) - 1):
        aheads.append(advance(code, ring, aheads[j], cavities[j], sizes[j], steps[j]))
    messages, behind = [], weights
    for j in reversed(range(len(states))):
        messages.append(meet(code, ring, aheads[j], behind, sizes[j], steps[j]))
        if j:
            behind = retreat(code, ring, behind, cavities[j], sizes[j], steps[j])
    return messages[::-1]


def diagonal(
    code: Code, ring: Arithmetic, states: Sequence[int], cavities: Sequence[Vector], weights: Vector
) -> list[Vector]:
    """Both messages of a pair table with `weights[s]` on its diagonal and `weights[q]` off it.

    The other states are summed from both ends, because total minus own would lose small values.
    """
    q, messages = states[0], []
    for cavity in reversed(cavities):
        below, above = code.vector("below", q), code.vector("above", q)
        below[0], above[q - 1] = ring.zero, ring.zero
        for s in code.loop(q - 1):
            below[s + 1] = ring.add(below[s], cavity[s])
            above[q - 2 - s] = ring.add(above[q - 1 - s], cavity[q - 1 - s])
        messages.append(code.vector("out", q))
        for s in code.loop(q):
            others = ring.times(weights[q], ring.add(below[s], above[s]))
            messages[-1][s] = ring.add(ring.times(weights[s], cavity[s]), others)
    return messages


def features(code: Code, rank: int, states: int, basis: Vector, marginal: Vector) -> Vector:
    """What a node adds to the shared sums."""
    own = code.vector("own", rank * states)
    for r in code.loop(rank, "r"):
        for s in code.loop(states):
            own[r * states + s] = basis[r] * marginal[s]
    return own


def shared_field(
    code: Code, rank: int, states: int, basis: Vector, marginal: Vector, shared: Vector
) -> Vector:
    """The log-weight that all other nodes give each state.

    `shared` holds the field of all nodes, then the matrix that removes a node's own share of it.
    """
    size, own = rank * states, features(code, rank, states, basis, marginal)
    pulls = code.each("pull", size, shared.__getitem__)
    for b in code.loop(size, "b"):
        for a in code.loop(size, "a"):
            pulls[a] = pulls[a] - shared[(b + 1) * size + a] * own[b]

    def entry(s: Int) -> Sym:
        return code.fold("total", rank, lambda r: basis[r] * pulls[r * states + s])

    return code.each("field", states, entry)


def exponentiate(code: Code, ring: Arithmetic, states: int, logs: Vector) -> Vector:
    top = largest(code, states, logs)
    return code.each("out", states, lambda s: ring.from_log(logs[s] - top))
