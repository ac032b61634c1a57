"""Denoisers of a vector φ: its prior times exp(B · φ - φ · A · φ / 2).

Each returns log z and fills `mean` and `cov`, which arrive holding the last mean and zero. Rows
of `A` and `cov` have length `n`, of which only the first `free` entries may be hidden.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

_HEAD = """

@subroutine
def {{name}}(prior, table, posterior, A, B, mean, cov):
"""

_STATES = '''\
    """A sum over the states of a discrete node, whose features are the rows of `table`."""
    weights, top = local(np.float64, {states}), -math.inf
    for s in range({states}):
        energy = prior[s]
        for a in range({n}):
            field = B[a]
            for b in range({n}):
                field -= 0.5 * A[a * {n} + b] * table[s * {n} + b]
            energy += field * table[s * {n} + a]
        weights[s], top = energy, larger(energy, top)
    total = 0.0
    for s in range({states}):
        weights[s] = exp(weights[s] - top)
        total += weights[s]
    for a in range({n}):
        mean[a] = 0.0
    for s in range({states}):
        posterior[s] = weights[s] = weights[s] * (1 / total)
        for a in range({n}):
            mean[a] += weights[s] * table[s * {n} + a]
    for s in range({states}):
        for a in range({n}):
            gap = weights[s] * (table[s * {n} + a] - mean[a])
            for b in range({n}):
                cov[a * {n} + b] += gap * (table[s * {n} + b] - mean[b])
    return top + log(total)
'''

_GAUSSIANS = '''\
    """A sum over the choices of one Gaussian or atom for each entry: (log mass, centre, sd).

    With D the diagonal of sds and L Lᵀ = 1 + D A D, a choice has covariance Zᵀ Z, for Z = L⁻¹ D.
    """
    centre, sd, y = local(np.float64, {free}), local(np.float64, {free}), local(np.float64, {free})
    L, Z, log_z = local(np.float64, {square}), local(np.float64, {square}), -math.inf
    for choice in range({choices}):
        log_mass, rest, determinant = 0.0, choice, 1.0
        for a in range({free}):
            piece, rest = at(prior, 3 * (a * {pieces} + rest % {pieces})), rest // {pieces}
            log_mass, centre[a], sd[a] = log_mass + piece[0], piece[1], piece[2]
        if {choices} > 1 and log_mass == -math.inf:
            continue
        for a in range({free}):
            pull = 0.0
            for b in range({free}):
                pull += A[a * {n} + b] * centre[b]
            log_mass += centre[a] * (B[a] - 0.5 * pull)
            y[a], pivot = sd[a] * (B[a] - pull), 1 + sd[a] * A[a * {n} + a] * sd[a]
            for b in range(a):
                entry = sd[a] * A[a * {n} + b] * sd[b]
                for c in range(b):
                    entry -= L[a * {free} + c] * L[b * {free} + c]
                L[a * {free} + b] = entry = entry * L[b * {free} + b]
                y[a], pivot = y[a] - entry * y[b], pivot - entry * entry
            L[a * {free} + a] = inverse = 1 / math.sqrt(pivot)  # The diagonal is kept inverted.
            y[a], determinant = y[a] * inverse, determinant * inverse
            log_mass += 0.5 * y[a] * y[a]
            Z[a * {free} + a] = sd[a] * inverse
            for b in range(a):
                entry = 0.0
                for c in range(b, a):
                    entry -= L[a * {free} + c] * Z[c * {free} + b]
                Z[a * {free} + b] = entry * inverse
        log_mass += log(determinant)
        top, old, new = larger(log_z, log_mass), 0.0, 1.0
        if choice:
            old, new = exp(log_z - top), exp(log_mass - top)
            top, old, new = top + log(old + new), old / (old + new), new / (old + new)
        log_z = top
        for a in range({free}):
            for c in range(a, {free}):
                centre[a] += Z[c * {free} + a] * y[c]
        for a in range({free}):
            for b in range({free}):
                entry = old * (centre[a] - mean[a]) * (centre[b] - mean[b])
                for c in range(max(a, b), {free}):
                    entry += Z[c * {free} + a] * Z[c * {free} + b]
                cov[a * {n} + b] = old * cov[a * {n} + b] + new * entry
        for a in range({free}):
            mean[a] = old * mean[a] + new * centre[a]
    return log_z
'''

_ENTRIES = '''\
    """Each entry is denoised in the field of the others' means, which `posterior` keeps."""
    log_z = 0.0
    for _ in range({rounds}):
        log_z = 0.0
{entries}\
    for a in range({free}):
        for b in range(a):
            log_z += A[a * {n} + b] * mean[a] * mean[b]
    return log_z
'''
_ENTRY = """\
        for a in range({first}, {last}):
            field, k = B[a], a * {n} + a
            for b in range({free}):
                field -= choose(b == a, 0.0, A[a * {n} + b] * mean[b])
            posterior[2 * a], posterior[2 * a + 1] = A[k], field
            coefficients = at(prior, {offset} + (a - {first}) * {width})
            share, mean[a], cov[k] = {function}_natural(coefficients, A[k], field)
            log_z += share
"""
_ROUNDS = 3  # Each iteration resumes from the last means, so a few are enough.


def over_states(states: int, n: int) -> str:
    return (_HEAD + _STATES).format(states=states, n=n)


def over_gaussians(pieces: int, free: int, n: int) -> str:
    sizes = {"pieces": pieces, "free": free, "square": free * free, "choices": pieces**free}
    return (_HEAD + _GAUSSIANS).format(n=n, **sizes)


def by_entry(entries: Sequence[tuple[str, int]], n: int) -> str:
    """Each entry has the name of a scalar denoiser, and a number of coefficients."""
    free, first, offset, loops = len(entries), 0, 0, ""
    for (function, width), run in itertools.groupby(entries):
        last = first + len(list(run))
        loops += _ENTRY.format(
            first=first, last=last, n=n, free=free, offset=offset, width=width, function=function
        )
        first, offset = last, offset + (last - first) * width
    rounds = _ROUNDS if free > 1 else 1
    return (_HEAD + _ENTRIES).format(entries=loops, rounds=rounds, free=free, n=n)
