"""Belief propagation beside its peers, through the public interface, as ratios within one run.

    python tests/benchmarks/bp.py --peers PATH/TO/THE/PEERS/python

docs/performance.md says how to install the peers. Without them, only our own times are printed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import fgdsl

SPINS = """
param N = 100000
param beta = 0.8
var s[i in N] in {-1, 1}
graph G[i < j in N] ~ Bernoulli(3 / N)
data J[(i, j) in G] ~ Spin()
"""
LABELS = """
param N = 100000
param q = 4
param beta = 0.3
var g[i in N] in range(q)
graph G[i < j in N] ~ Bernoulli(16 / N)
"""
SPIN_SPELLINGS = {
    "as a factor": "factor f[(i, j) in G] = exp(beta * J[i, j] * s[i] * s[j])",
    "as a conditional": "factor f[(i, j) in G] = exp(2 * beta) if s[i] * s[j] == J[i, j] else 1",
    "as a sum at each node": (
        "factor f[i in N] = exp(beta / 2 * s[i] * sum(J[i, j] * s[j] for j in G[i]))"
    ),
}
POTTS_SPELLINGS = {
    "": "factor f[(i, j) in G] = exp(beta * (g[i] == g[j]))",
    "as a table": (
        "param W[a in q, b in q] = exp(beta) if a == b else 1\n"
        "factor f[(i, j) in G] = W[g[i], g[j]]"
    ),
}
LARGE_RUN = """
import resource, fgdsl
fgdsl.compile(fgdsl.load("planted_spin_glass", N=10**7)).run(max_iter=5)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20)
"""


def peer(python, name, **arrays):
    if not python:
        return {"sweep": np.nan, "setup": np.nan}
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder, "instance.npz"), **arrays)
        command = [python, Path(__file__).with_name("peers.py"), name, path]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def sweep_time(model, data, sweeps, **options):
    program = fgdsl.compile(model)
    runs = (program.run(data, tol=0, max_iter=sweeps, **options) for _ in range(4))
    return min(result.timings["iterate"] for result in runs) / sweeps


def report(title, model, data, messages, theirs, sweeps):
    settings = {}, {"threads": 1}, {"precision": 32}
    times = [sweep_time(model, data, sweeps, **options) for options in settings]
    cells = [f"{t / messages * 1e9:.2f} ns, {theirs / t:.1f}x" for t in times]
    print(f"| {title} | {theirs / messages * 1e9:.1f} ns | {' | '.join(cells)} |", flush=True)


def spin_glass(python, nodes):
    model = fgdsl.load("planted_spin_glass", N=nodes)
    data = model.sample().data
    tables = 0.8 * data["J"][:, None, None] * np.array([[1, -1], [-1, 1]])
    theirs = peer(python, "pgmax", edges=data["G"], log_tables=tables, nodes=nodes, sweeps=20)
    report(f"Spin glass, N = {nodes:,}", model, data, data["G"].size, theirs["sweep"], 50)
    for spelling, factor in SPIN_SPELLINGS.items():
        respelled = fgdsl.parse(SPINS + factor, N=nodes)
        report(spelling, respelled, data, data["G"].size, theirs["sweep"], 50)
    began = time.perf_counter()
    fgdsl.compile(model).run(data, max_iter=1)
    return time.perf_counter() - began, theirs["setup"]


def potts(python):
    models = {name: fgdsl.parse(LABELS + factor) for name, factor in POTTS_SPELLINGS.items()}
    data = models[""].sample().data
    tables = 0.3 * np.eye(4)
    theirs = peer(python, "pgmax", edges=data["G"], log_tables=tables, nodes=10**5, sweeps=10)
    models["as `sbm`, non-edges included"] = fgdsl.load("sbm", N=10**5, q=4, c=16, eps=0.3)
    for spelling, model in models.items():
        title = spelling or "Potts, q = 4, degree 16, N = 100,000"
        report(title, model, data, data["G"].size, theirs["sweep"], 30)


def code(python, bits):
    """Above the decoding threshold, so that neither decoder stops early."""
    model = fgdsl.load("ldpc", N=bits, p=0.1)
    data = model.sample().data
    arrays = {"edges": data["H"], "syndrome": data["syndrome"]}
    theirs = peer(python, "ldpc", **arrays, nodes=bits, p=0.1, sweeps=50)
    report(f"(3,6) code, n = {bits:,}", model, data, len(data["H"]), theirs["sweep"], 200)


def wall_time(*arguments, repeats=1, **environment):
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        command = [sys.executable, *arguments]
        subprocess.run(command, check=True, capture_output=True, env=os.environ | environment)
        times.append(time.perf_counter() - began)
    return min(times)


def start_up():
    baseline = wall_time("-c", "import numba", repeats=7)
    for model in (
        "sprinkler",
        "ldpc --set N=1000",
        "sbm --set N=2000",
        "planted_colouring --set N=2000",
        "logistic --set N=200",
        "low_rank --set N=400",
    ):
        command = "-m", "fgdsl", "run", *model.split()
        with tempfile.TemporaryDirectory() as cache:
            cold = wall_time(*command, FGDSL_CACHE=cache)
            warm = wall_time(*command, repeats=7, FGDSL_CACHE=cache)
        print(
            f"`fgdsl run {model}`: {cold:.1f} s from an empty cache, then {warm:.2f} s, "
            f"{warm / baseline:.1f}x the {baseline:.2f} s of `import numba`"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", help="the Python of an environment with PGMax and ldpc")
    python = parser.parse_args().peers
    print("| Time a message | Peer | Default | One thread | `--precision 32` |")
    print("| --- | --- | --- | --- | --- |")
    spin_glass(python, 10**5)
    ours, theirs = spin_glass(python, 10**6)
    potts(python)
    code(python, 10**4)
    code(python, 10**5)
    print(f"\nEdge array to first result, N = 1e6: {ours:.2f} s, {theirs / ours:.0f}x PGMax")
    memory = float(subprocess.check_output([sys.executable, "-c", LARGE_RUN]))
    print(f"Peak memory at N = 1e7, drawing and scoring included: {memory:.2f} GiB")
    start_up()


if __name__ == "__main__":
    main()
