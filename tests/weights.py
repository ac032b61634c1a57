"""Local functions from model text, and plain references to hold them to."""

import itertools
import warnings

import numpy as np
from scipy import integrate
from teaching import instance_of

from fgdsl.ir import expr as ex
from fgdsl.solve.local import channel_of, prior_of


def prior(law, rest="", size=4, **arrays):
    return prior_of(instance_of(f"var x[i in {size}] {law}\n{rest}", arrays).store, "x")


def channel_parts(law, y):
    """`law` reads the unknown as `z`."""
    plate = f"[i in {len(y)}]"
    text = f"var x{plate} in real\nobserve y{plate} {law.replace('z', 'x[i]')}"
    store = instance_of(text, {"y": y}).store
    family, z = store.model["y"], ex.Index("z")
    body = ex.substitute(family.body, {ex.Ref("x", args=family.entry.args): z})
    return store, family, z, body, store.rows(family.plate)


def channel(law, y):
    store, family, z, body, rows = channel_parts(law, y)
    return channel_of(store, [family], z, [body], rows)


def reference(log_density=None, atoms=(), marks=(), A=0.0, centre=0.0, B=0.0):
    """The log mass, mean and variance of a weight times exp(B x - A (x - centre)² / 2).

    `atoms` are (position, mass). `marks` are where the density jumps or peaks.
    """

    def tilt(x):
        return B * x - 0.5 * A * (x - centre) ** 2

    parts = [(np.log(mass) + tilt(x), x, 0.0) for x, mass in atoms]
    if log_density:
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            parts += _density(
                lambda x: np.fmax(log_density(x) + tilt(x), -np.inf), [centre, *marks]
            )
    logs, means, variances = np.array(parts).T
    log_z = np.logaddexp.reduce(logs)
    shares = np.exp(logs - logs.max()) / np.exp(logs - logs.max()).sum()
    mean = shares @ means
    return log_z, mean, shares @ (variances + (means - mean) ** 2)


def _density(log_f, marks):
    """Tanh-sinh on panels that shrink geometrically towards each mark and towards the top."""
    steps = np.r_[0, np.outer([-1, 1], np.geomspace(1e-6, 1e6, 40)).ravel()]
    grid = np.add.outer(marks, np.r_[steps, np.linspace(-50, 50, 20001)]).ravel()
    values = log_f(grid)
    best = grid[np.where(values < np.inf, values, -np.inf).argmax()]
    edges = np.unique(
        np.r_[np.add.outer([*marks, best], steps).ravel(), best + np.arange(-9, 9, 0.1)]
    )
    lo, hi = np.array(
        [pair for pair in itertools.pairwise(edges) if np.diff(pair) > 1e-14 * abs(pair[0])]
    ).T
    top = log_f(best)
    mass, first, second = (
        integrate.tanhsinh(
            lambda x, k=k: np.exp(log_f(x) - top) * (x - best) ** k, lo, hi, atol=1e-30, maxlevel=5
        ).integral
        for k in range(3)
    )
    mass, first, second = map(np.nansum, (mass, first, second))
    return [(top + np.log(mass), best + first / mass, second / mass - (first / mass) ** 2)]
