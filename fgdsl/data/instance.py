"""A model together with everything that the caller supplied for it."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from fgdsl.ir.store import Store


@dataclass
class Instance:
    """Arrays are in the store's layout, with NaN where nothing is known.

    The arrays in `store` may share memory with the caller's, so nothing may write to them.
    """

    store: Store  # params set or implied by sizes; supplied `data`, `observe` and graphs
    clamps: dict[str, np.ndarray] = field(default_factory=dict)  # data supplied for a `var`
    truth: dict[str, np.ndarray] = field(default_factory=dict)
    start: dict[str, np.ndarray] = field(default_factory=dict)
    labels: dict[str, np.ndarray] = field(default_factory=dict)  # by plate size, where data had any
    # The user's name for each slot of a domain, where values came as text or as class labels.
    value_names: dict[str, tuple[str, ...]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
