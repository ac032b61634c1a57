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
