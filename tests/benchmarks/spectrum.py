"""The non-backtracking outliers beside SciPy's `eigs`, as ratios within one run.

    python tests/benchmarks/spectrum.py [SIZE ...]

SciPy is told that there are two outliers, gets its matrix ready made, and is timed at its default
tolerance and at ours. Our times cover the whole call: binding, the count and the estimate.
On a busy machine set OPENBLAS_NUM_THREADS=1, or SciPy's threads stall and flatter the ratios.
"""

import sys

import numpy as np
from peers import best_of
from scipy import sparse
from scipy.sparse.linalg import eigs

import fgdsl


def compare(size):
    model = fgdsl.load("sbm", N=size)
    data, repeats = model.sample(0).data, 3 if size < 500_000 else 1
    upper = sparse.csr_array((np.ones(len(data["G"])), data["G"].T), shape=(size, size))
    adjacency = upper + upper.T
    excess = sparse.diags_array(1 - adjacency.sum(axis=1))
    matrix = sparse.block_array([[adjacency, excess], [sparse.eye_array(size), None]], format="csr")
    start, values = np.random.default_rng(0).random(2 * size), {}

    def timed(name, function):
        return best_of(repeats, lambda: values.update({name: function()}))

    peers = [timed(tol, lambda tol=tol: eigs(matrix, 2, v0=start, tol=tol)[0]) for tol in (0, 1e-6)]
    bare = timed("bare", lambda: fgdsl.spectrum(data["G"]).eigenvalues)
    own = timed("own", lambda: fgdsl.spectrum(model, data).eigenvalues)
    np.testing.assert_allclose(values["bare"], np.sort(values[0].real)[::-1], rtol=1e-6)
    print(f"N = {size:,}: eigs {peers[0]:.2f} s, or {peers[1]:.2f} s at tol 1e-6")
    for name, seconds in (("the bare graph", bare), ("the model's operator", own)):
        ratios = " and ".join(f"{peer / seconds:.1f}x" for peer in peers)
        print(f"  {name}: {seconds:.2f} s, {ratios}")


if __name__ == "__main__":
    fgdsl.spectrum(fgdsl.load("sbm", N=2000))  # Compiles the kernels.
    for size in sys.argv[1:] or (1e5, 1e6):
        compare(int(float(size)))
