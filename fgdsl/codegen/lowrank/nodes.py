"""The update of the nodes: from their sums to a field, through a denoiser, to new moments.

Nodes go a tile at a time. Their new values are first written to the stack, which nothing can
alias, so that the loop over a tile vectorises.
"""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Node:
    """`denoiser` is the source of a function `{name}`, from `denoisers`."""

    features: int
    has_constant: bool  # Whether the last feature is always 1. The denoiser does not see it.
    is_discrete: bool
    denoiser: str
    prior_step: int  # Between the priors of successive nodes: 0 if they share one.
    kept: int  # How many numbers the denoiser leaves in each node's `posterior`.


_PROPOSE = '''

@subroutine
def to_own_{name}(K, sums, row, out):
    """K S Kᵀ, for the packed triangle S that starts at `sums` with `row` between its entries."""
    half = local(np.float64, {m})
    for a in range({n}):
        for q in range({m}):
            half[q] = 0.0
            for p in range({m}):
                k = max(p, q) * (max(p, q) + 1) // 2 + min(p, q)
                half[q] += K[a * {m} + p] * sums[k * row]
        for b in range({n}):
            total = 0.0
            for q in range({m}):
                total += half[q] * K[b * {m} + q]
            out[a * {n} + b] = total


@subroutine
def propose_{name}(own, past, total, row, K, prior, table, cut, new):
    """One node's new moments. Returns its share of log Z, or NaN if its belief is improper."""
    h, B, mean = local(np.float64, {n}), local(np.float64, {n}), local(np.float64, {n})
    V, G, A = local(np.float64, {nn}), local(np.float64, {nn}), local(np.float64, {nn})
    cov, posterior = local(np.float64, {nn}), local(np.float64, {kept} + 1)
    to_own_{name}(K, at(total, {width} * row), row, V)
    to_own_{name}(K, at(total, {second} * row), row, G)
    for k in range({nn}):
        G[k] *= K[{n} * {m}]  # The temperature. K holds its inverse, which G should have only once.
    for a in range({n}):
        h[a] = 0.0
        for p in range({m}):
            h[a] += K[a * {m} + p] * total[p * row]
        B[a], mean[a] = h[a], own[a * row]
        for b in range({n}):
            A[a * {n} + b], cov[a * {n} + b] = -G[a * {n} + b] - (1 - cut) * V[a * {n} + b], 0.0
            B[a] -= (1 - cut) * V[a * {n} + b] * past[b * row]
{denoise}
    for a in range({n}):
        share = choose(A[a * {n} + a] * cov[a * {n} + a] > -{most_widening}, share, math.nan)
        share -= 0.5 * h[a] * mean[a]
        new[a * {tile}] = mean[a]
        for b in range({n}):
            outer, k = mean[a] * mean[b], a * {n} + b
            share += V[k] * (0.5 * outer - 0.25 * cov[k]) - 0.25 * G[k] * (outer + cov[k])
            new[({n} + k) * {tile}] = cov[k]
    for k in range({kept}):
        new[({n} + {nn} + k) * {tile}] = posterior[k]
{tension}\
    return share
'''

_DENOISE = "    share = denoise_{name}(prior, table, posterior, A, B, mean, cov)"
_CONSTANT = """\
    for a in range({free}):
        B[a] -= A[a * {n} + {free}]
{denoise}
    share += B[{free}] - 0.5 * A[{n} * {n} - 1]"""
_TENSION = """\
    for a in range({free}):
        excess = -B[a]
        for c in range({free}):
            excess += A[a * {n} + c] * mean[c]
        for b in range({n}):
            tension = excess * mean[b]
            for c in range({free}):
                tension += A[a * {n} + c] * cov[c * {n} + b]
            new[({n} + {nn} + {kept} + a * {n} + b) * {tile}] = tension
"""

_UPDATE = '''

@summing
def accept_{name}(side, start, count, new, step):
    """Move a tile towards its new moments, and measure the whole distance."""
    moments, memory, units, extras, row = side[0], side[1], side[5], side[8], side[0].shape[1]
    moved = spread = size = 0.0
    for a in range({n}):
        mean, fresh, unit = at(moments, a * row + start), at(new, a * {tile}), units[a]
        past = at(memory, a * row + start)
        for i in range(count):
            old = mean[i]
            moved, size = moved + unit * (fresh[i] - old) ** 2, size + unit * fresh[i] ** 2
            mean[i] = damped = old + step * (fresh[i] - old)
            past[i] += step * ({heard} - past[i])  # What the partners' damped means have heard.
        for b in range(a + 1):
            k, weight = ({width} + a * (a + 1) // 2 + b) * row + start, unit * (a == b)
            cov, square = at(moments, k), at(moments, k + {triangle} * row)
            other, fresh = at(moments, b * row + start), at(new, ({n} + a * {n} + b) * {tile})
            for i in range(count):
                spread += (weight * (fresh[i] - cov[i])) ** 2
                size += weight * fresh[i]
                cov[i] = damped = cov[i] + step * (fresh[i] - cov[i])
                square[i] = damped + mean[i] * other[i]
    for k in range({extras}):
        extra, fresh = at(extras, k * row + start), at(new, ({n} + {nn} + k) * {tile})
        for i in range(count):
            extra[i] = fresh[i]
    return moved, spread, size


@spliced
def update_{name}(side, first, last, damping):
    """Returns the squared changes of means and of variances, the size of the beliefs, their
    share of log Z, and how many nodes had their reaction cut."""
    moments, memory, sums, priors = at(side[0], 0), at(side[1], 0), at(side[2], 0), at(side[6], 0)
    row, K, table = side[0].shape[1], at(side[4], 0), at(side[7], 0)
    new = local(np.float64, {room})
    cuts, shares = local(np.float64, {tile}), local(np.float64, {tile})
    moved = spread = size = log_z = cut_nodes = 0.0
    for start in range(first, last, {tile}):
        count = min({tile}, last - start)
        for lane in range({tile}):
            cuts[lane] = 0.0
        # Far from a fixed point, the reaction can outweigh the prior. Less of it then serves.
        for _ in range({attempts}):
            for lane in range(count):
                i = start + lane
                own, past, total = at(moments, i), at(memory, i), at(sums, i)
                prior, cut, out = at(priors, i * {prior_step}), cuts[lane], at(new, lane)
                shares[lane] = propose_{name}(own, past, total, row, K, prior, table, cut, out)
            share = add_up(shares, count)
            if math.isfinite(share):
                break
            for lane in range(count):
                if not math.isfinite(shares[lane]):
                    cut_nodes += cuts[lane] == 0
                    cuts[lane] = larger(2 * cuts[lane], {least_cut})
        a, b, c = accept_{name}(side, start, count, new, 1 - damping)
        moved, spread, size, log_z = moved + a, spread + b, size + c, log_z + share
    return moved, spread, size, log_z, cut_nodes
'''

_CUTS = 10  # Doublings from the least cut to the whole reaction.
_MOST_WIDENING = 4.0  # -A σ at which a Gaussian belief is five times as wide as its prior.
_MAX_TILE, _MAX_ROOM = 64, 1 << 14


def tension_rows(node: Node, is_symmetric: bool) -> int:
    """Of E[(A φ - B) φᵀ]: the slope of the free entropy under a linear map of the features."""
    return 0 if is_symmetric or node.is_discrete else node.features - node.has_constant


def node_source(name: str, node: Node, partner: Node, width: int, is_symmetric: bool) -> str:
    n, triangle, tensions = (
        node.features,
        width * (width + 1) // 2,
        tension_rows(node, is_symmetric),
    )
    extras = node.kept + tensions * n
    tile = max(1, min(_MAX_TILE, _MAX_ROOM // (n + n * n + extras)))
    sizes = {"n": n, "nn": n * n, "free": n - node.has_constant, "kept": node.kept, "tile": tile}
    denoise = _DENOISE.format(name=name)
    return node.denoiser.replace("{name}", f"denoise_{name}") + (_PROPOSE + _UPDATE).format(
        name=name,
        m=partner.features,
        width=width,
        triangle=triangle,
        second=width + triangle,
        extras=extras,
        room=(n + n * n + extras) * tile,
        prior_step=node.prior_step,
        attempts=1 if node.is_discrete else _CUTS + 2,
        least_cut=2.0**-_CUTS,
        most_widening=_MOST_WIDENING,
        denoise=_CONSTANT.format(denoise=denoise, **sizes) if node.has_constant else denoise,
        tension=_TENSION.format(**sizes) if tensions else "",
        heard="old" if is_symmetric else "damped",
        **sizes,
    )
