"""The update of one node: from its sums to a field, through its denoiser, to its new moments."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Node:
    """`denoiser` is the source of a function `{name}`, from `denoisers`."""

    features: int
    has_constant: bool  # Whether the last feature is always 1. The denoiser does not see it.
    is_discrete: bool
    denoiser: str


_UPDATE = '''

@subroutine
def to_own_{name}(K, sums, row, half, out):
    """K S Kᵀ, for the packed triangle S that starts at `sums` with `row` between its entries."""
    for a in range({n}):
        for q in range({m}):
            total = 0.0
            for p in range({m}):
                total += K[a * {m} + p] * sums[(max(p, q) * (max(p, q) + 1) // 2 + min(p, q)) * row]
            half[q] = total
        for b in range({n}):
            total = 0.0
            for q in range({m}):
                total += half[q] * K[b * {m} + q]
            out[a * {n} + b] = total


@subroutine
def update_{name}(side, first, last, damping):
    """Returns the squared changes of means and of variances, the size of the beliefs, their
    share of log Z, and how many nodes had their reaction cut."""
    moments, memory, sums, _, coupling, units, priors, table, posteriors, tensions = side
    row, count, K = moments.shape[1], memory.shape[1], at(coupling, 0)
    h, B, mean = local(np.float64, {n}), local(np.float64, {n}), local(np.float64, {n})
    V, C, A = local(np.float64, {nn}), local(np.float64, {nn}), local(np.float64, {nn})
    cov, half = local(np.float64, {nn}), local(np.float64, {m})
    prior_step = priors.shape[1] if len(priors) > 1 else 0
    moved = spread = size = log_z = cuts = 0.0
    for i in range(first, last):
        own, past, total = at(moments, i), at(memory, i), at(sums, i)
        to_own_{name}(K, at(total, {width} * row), row, half, V)
        to_own_{name}(K, at(total, {second} * row), row, half, C)
        for a in range({n}):
            h[a] = 0.0
            for p in range({m}):
                h[a] += K[a * {m} + p] * total[p * row]
        prior, posterior = at(priors, i * prior_step), at(posteriors, i * posteriors.shape[1])
        # Far from a fixed point, the reaction can outweigh the prior. Less of it always serves.
        cut = share = 0.0
        for attempt in range({attempts}):
            cut = choose(attempt > 0, larger(2 * cut, {least_cut}), 0.0)
            for a in range({n}):
                B[a], mean[a] = h[a], own[a * row]
                for b in range({n}):
                    A[a * {n} + b] = -C[a * {n} + b] - (1 - cut) * V[a * {n} + b]
                    B[a] -= (1 - cut) * V[a * {n} + b] * past[b * count]
                    cov[a * {n} + b] = 0.0
{denoise}
            is_proper = abs(share) < math.inf
            for a in range({n}):
                is_proper &= A[a * {n} + a] * cov[a * {n} + a] > -{most_widening}
            if is_proper:
                break
        cuts += choose(cut > 0, 1.0, 0.0)
        for a in range({n}):
            old, triangle = own[a * row], a * (a + 1) // 2
            moved += units[a] * (mean[a] - old) ** 2
            spread += (units[a] * (cov[a * {n} + a] - own[({width} + triangle + a) * row])) ** 2
            size += units[a] * (mean[a] ** 2 + cov[a * {n} + a])
            own[a * row] = old + (1 - damping) * (mean[a] - old)
            # What the partners' damped means have so far heard from this node.
            past[a * count] += (1 - damping) * ({heard} - past[a * count])
            share -= 0.5 * h[a] * mean[a]
            for b in range({n}):
                outer, k = mean[a] * mean[b], a * {n} + b
                share += V[k] * (0.5 * outer - 0.25 * cov[k]) - 0.25 * C[k] * (outer + cov[k])
            for b in range(a + 1):
                k = ({width} + triangle + b) * row
                own[k] += (1 - damping) * (cov[a * {n} + b] - own[k])
                own[k + {triangle} * row] = own[k] + own[a * row] * own[b * row]
        log_z += share
{tension}\
    return moved, spread, size, log_z, cuts
'''

_DENOISE = "            share = denoise_{name}(prior, at(table, 0), posterior, A, B, mean, cov)"
_CONSTANT = """\
            for a in range({last}):
                B[a] -= A[a * {n} + {last}]
{denoise}
            share += B[{last}] - 0.5 * A[{corner}]"""

_TENSION = """\
        tension = at(tensions, i * {n} * {n})
        for a in range({free}):
            excess = -B[a]
            for c in range({free}):
                excess += A[a * {n} + c] * mean[c]
            for b in range({n}):
                tension[a * {n} + b] = excess * mean[b]
                for c in range({free}):
                    tension[a * {n} + b] += A[a * {n} + c] * cov[c * {n} + b]
"""

_CUTS = 10  # Doublings from the least cut to the whole reaction.
_MOST_WIDENING = 4.0  # -A σ at which a Gaussian belief is five times as wide as its prior.


def node_source(name: str, node: Node, partner: Node, width: int, is_symmetric: bool) -> str:
    n, triangle, denoise = node.features, width * (width + 1) // 2, _DENOISE.format(name=name)
    if (free := n - node.has_constant) < n:
        denoise = _CONSTANT.format(last=free, n=n, corner=n * n - 1, denoise=denoise)
    return node.denoiser.replace("{name}", f"denoise_{name}") + _UPDATE.format(
        name=name,
        n=n,
        m=partner.features,
        nn=n * n,
        width=width,
        triangle=triangle,
        second=width + triangle,
        attempts=1 if node.is_discrete else _CUTS + 2,
        least_cut=2.0**-_CUTS,
        most_widening=_MOST_WIDENING,
        denoise=denoise,
        tension="" if is_symmetric or node.is_discrete else _TENSION.format(n=n, free=free),
        heard="old" if is_symmetric else "own[a * row]",
    )
