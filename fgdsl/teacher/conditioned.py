"""Draw the hidden variables that factors weigh, for which the prior alone would be wrong."""

from __future__ import annotations

import numpy as np

from fgdsl.errors import UnsupportedError
from fgdsl.ir.store import Store
from fgdsl.teacher.entries import has_blanks


def draw_conditioned(store: Store, rng: np.random.Generator) -> set[str]:
    model = store.model
    for factor in model.with_role("factor"):
        if any(has_blanks(store, model[name]) for name in factor.names & model.hidden):
            raise UnsupportedError("cannot draw from this factor", factor.span, "give `--truth`")
    return set()
