"""The thresholds of invented models, confirmed by running the solver on both sides."""

import numpy as np
import pytest
from invented import PLANTED

import fgdsl


@pytest.mark.parametrize("name", PLANTED)
def test_inference_starts_at_the_threshold(name):
    text, vary, (weak, strong) = PLANTED[name]
    found = fgdsl.thresholds(fgdsl.parse(text), vary, (weak, strong))
    assert {crossing["kind"] for crossing in found.crossings} == {"mean", "variance"}
    step = 0.3 * np.sign(strong - weak)
    overlaps = []
    for factor in (1 - step, 1 + step):
        model = fgdsl.parse(text, **{vary: found.stability * factor})
        scores = fgdsl.compile(model).run(seed=1, max_iter=200, tol=1e-4).scores
        overlaps.append(max(score["overlap"] for score in scores.values()))
    assert overlaps[0] < 0.06
    assert overlaps[1] > 0.15


IN_A_FIELD = """
param N: large = 10000
param beta = 1.0
var s[i in N] in {-1, 1}
graph G[i < j in N] ~ Regular(4)
data J[(i, j) in G] ~ Spin()
factor bond[(i, j) in G] = exp(beta * J[i, j] * s[i] * s[j])
factor field[i in N] = exp(beta * 0.7 * s[i])
"""


@pytest.mark.parametrize(("beta", "unstable"), [(1.1, False), (1.9, True)])
def test_a_sampled_rate_tells_whether_messages_settle(beta, unstable):
    model = fgdsl.parse(IN_A_FIELD, beta=beta)
    assert fgdsl.linearize(model).rates.unstable == unstable
    assert fgdsl.compile(model).run(seed=1, max_iter=400, tol=1e-5).converged != unstable
