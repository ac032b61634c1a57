"""Nanoseconds a row for some derived output functions: python tests/benchmarks/local.py"""

import sys
import timeit
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from weights import channel, prior

ROWS = 500

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    centre, variance, signs = rng.normal(size=ROWS), np.full(ROWS, 0.5), rng.choice([-1, 1], ROWS)
    priors = "~ Spin()", "~ Mixture([0.8, 0.2], [0, Normal(0, 1)])", "~ Laplace(0, 1)"
    channels = {
        "~ Normal(z, 0.1)": centre,
        "= sign(z)": signs,
        "= round(z)": signs,
        "~ Bernoulli(sigmoid(z))": signs > 0,
        "~ Poisson(exp(z))": 1 + signs,
        "~ Normal(tanh(z), 0.1)": signs / 2,
    }
    cases = {f"x {law}": prior(law, size=ROWS) for law in priors}
    cases |= {f"y {law}": channel(law, y) for law, y in channels.items()}
    for name, local in cases.items():
        times = timeit.repeat(lambda f=local.around: f(centre, variance), number=1, repeat=200)
        print(f"{name:46}{min(times) / ROWS * 1e9:6.0f}")
