"""One iteration of low-rank AMP beside a plain NumPy/BLAS one, as a ratio within one run.

    python tests/benchmarks/lowrank.py [N ...]

Sizes above 5,000 run only the symmetric rank-one model; N = 15,000 needs 4 GB.
"""

import sys
import time

import numpy as np

import fgdsl

LAM = 2.0
RANK = 3
REPEATS = 3


def spiked(size, rng):
    x, Y = rng.choice([-1.0, 1.0], size), rng.standard_normal((size, size))
    for i in range(size):
        Y[i, i:] += np.sqrt(LAM / size) * x[i] * x[i:]
    for start in range(0, size, 256):
        rows = slice(start, start + 256)
        corner = np.triu(Y[rows, rows], 1)
        Y[start:, rows] = Y[rows, start:].T.copy()
        Y[rows, rows] = corner + corner.T
    return Y, {"x": x}


def factorised(size, rng):
    u, v = rng.standard_normal((2, size, RANK))
    return np.sqrt(LAM / size) * u @ v.T + rng.standard_normal((size, size)), {"u": u, "v": v}


def plain_spins(Y, iterations, rng):
    size, scale = len(Y), np.sqrt(LAM / len(Y))
    mean, old = 0.1 * rng.standard_normal(size), np.zeros(size)
    for _ in range(iterations):
        field = scale * (Y @ mean) - LAM * (1 - mean @ mean / size) * old
        old, mean = mean, np.tanh(field)
        residual = np.linalg.norm(mean - old)
    return residual


def plain_factors(Y, iterations, rng):
    size, scale, one = len(Y), np.sqrt(LAM / len(Y)), np.eye(RANK)
    u, v, v_cov = np.zeros((size, RANK)), 0.1 * rng.standard_normal((size, RANK)), one
    for _ in range(iterations):
        u_cov = np.linalg.inv(one + LAM / size * v.T @ v)
        u = (scale * (Y @ v) - LAM * u @ v_cov) @ u_cov
        v_cov = np.linalg.inv(one + LAM / size * u.T @ u)
        old, v = v, (scale * (u.T @ Y).T - LAM * v @ u_cov) @ v_cov
        residual = np.linalg.norm(v - old)
    return residual


def compare(name, draw, plain, size):
    rng, iterations = np.random.default_rng(0), int(np.clip(2e9 / size**2, 20, 1000))
    Y, truth = draw(size, rng)
    program = fgdsl.compile(fgdsl.load(name, N=size, lam=LAM), "amp")
    ours, theirs = [], []
    for _ in range(REPEATS):
        timings = program.run({"Y": Y}, truth=truth, tol=0, max_iter=iterations).timings
        ours.append(timings["iterate"] / iterations)
        began = time.perf_counter()
        plain(Y, iterations, rng)
        theirs.append((time.perf_counter() - began) / iterations)
        time.sleep(0.3)  # BLAS threads spin for a while after their last product.
    rest = ", ".join(f"{stage} {timings[stage]:.2f} s" for stage in ("load", "plan", "score"))
    print(
        f"{name:14} N = {size:6,}: {min(ours) * 1e3:7.3f} ms, NumPy {min(theirs) * 1e3:7.3f} ms, "
        f"{min(theirs) / min(ours):4.2f}x  ({rest})",
        flush=True,
    )


def main():
    for size in map(int, sys.argv[1:] or (500, 2000, 15000)):
        compare("spiked_wigner", spiked, plain_spins, size)
        if size <= 5000:
            compare("low_rank", factorised, plain_factors, size)


if __name__ == "__main__":
    main()
