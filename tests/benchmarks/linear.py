"""G-AMP through the public interface, against plain NumPy on the same matrix in the same run.

    python tests/benchmarks/linear.py [N ...]

Each ratio is NumPy's time over fgdsl's, the best of a few alternating runs. Unset
OPENBLAS_CORETYPE and OPENBLAS_L2_SIZE first, if they are set: they can slow NumPy.
"""

import functools
import sys
import time
import tracemalloc

import numpy as np

import fgdsl

RHO, DELTA = 0.2, 1e-8
SETTLE = 0.15  # Seconds for the BLAS threads to stop spinning.


def numpy_amp(F, y, steps, squares=None, is_done=lambda mean: False):
    """Two products a step, or four with the stored squares of the entries."""
    rows, columns = F.shape
    a, v, g = np.zeros(columns), np.full(columns, RHO), np.zeros(rows)
    for _ in range(steps):
        V = v.mean() if squares is None else squares @ v
        h = 1 / (DELTA + V)
        g = h * (y - F @ a + V * g)
        A = h * rows / columns if squares is None else h @ squares
        spread = 1 / (1 + A)
        slab = spread * (g @ F + A * a)
        odds = (1 - RHO) / RHO * np.exp(-0.5 * slab * slab / spread) / np.sqrt(spread)
        share = 1 / (1 + odds)
        a = share * slab
        v = share * (spread + odds * a * slab)
        if is_done(a):
            break
    return a


def best_times(tasks, repeats):
    """A task may return its own time."""
    best = [np.inf] * len(tasks)
    for _ in range(repeats):
        for k, task in enumerate(tasks):
            time.sleep(SETTLE)
            began = time.perf_counter()
            own = task()
            best[k] = min(best[k], own if isinstance(own, float) else time.perf_counter() - began)
    return best


def report(what, ours, theirs, remark=""):
    print(
        f"  {what:36}{ours * 1e3:10.3f} ms   NumPy {theirs * 1e3:10.3f} ms"
        f"   {theirs / ours:5.2f}x  {remark}",
        flush=True,
    )


def compare_steps(what, program, F, y, squares=None):
    steps = 10 if F.size > 1e7 else 40

    def ours():
        result = program.run({"F": F, "y": y}, tol=0, max_iter=steps, method="amp")
        assert ("own variance" in result.reason) == (squares is not None)
        return result.timings["iterate"]

    times = best_times([ours, functools.partial(numpy_amp, F, y, steps, squares)], repeats=4)
    report(what, *(each / steps for each in times))


def compare_runs(program, F, y, x):
    """NumPy is told the truth, and stops once its error is within 5% of fgdsl's."""
    result = program.run({"F": F, "y": y})
    error = np.mean((result.mean["x"] - x) ** 2)

    def theirs():
        numpy_amp(F, y, 200, is_done=lambda mean: np.mean((mean - x) ** 2) < 1.05 * error)

    times = best_times([functools.partial(program.run, {"F": F, "y": y}), theirs], repeats=2)
    tracemalloc.start()
    program.run({"F": F, "y": y})
    extra = tracemalloc.get_traced_memory()[1] / F.nbytes
    tracemalloc.stop()
    report("whole default run", *times, f"MSE {error:.1e}, extra memory {extra:.2f}x")


def main(sizes):
    for N in sizes:
        model = fgdsl.load("compressed_sensing", N=N, rho=RHO, Delta=DELTA)
        draw, program = model.sample(), fgdsl.compile(model)
        F, y, x = draw.data["F"], draw.data["y"], draw.truth["x"]
        print(f"{len(F):,} x {N:,}")
        compare_steps("one step", program, F, y)
        compare_steps("one step, Fortran order", program, np.asfortranarray(F), y)
        compare_runs(program, F, y, x)
        F[: len(F) // 2, : N // 2] *= 3
        F[len(F) // 2 :, N // 2 :] *= 3
        compare_steps("one step, a variance for each entry", program, F, F @ x, squares=F * F)


if __name__ == "__main__":
    main(map(int, sys.argv[1:] or (500, 2000, 16000)))
