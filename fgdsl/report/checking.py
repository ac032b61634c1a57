"""The checks that need the values of the params, but no data and no draw."""

from __future__ import annotations

import contextlib

import numpy as np

from fgdsl.data.instance import Instance
from fgdsl.distributions import domain, sample
from fgdsl.errors import DataError, UnsupportedError
from fgdsl.ir import expr as ex
from fgdsl.ir.frame import Frame
from fgdsl.ir.signatures import LAWS


def check_values(instance: Instance) -> None:
    store, rng = instance.store, np.random.default_rng(0)
    for declaration in store.model.declarations.values():
        # What still waits for data, or is past a limit at its default size, is not wrong.
        with contextlib.suppress(DataError, UnsupportedError):
            if declaration.role in ("param", "let"):
                store.array(declaration.name)
            store.count(declaration.plate)
            if declaration.role == "var":
                domain(store, declaration)
            law = declaration.body
            if isinstance(law, ex.Law) and law.family in LAWS and not law.indices:
                sample(store, law, Frame(), rng)
    with contextlib.suppress(DataError):
        store.check_sizes()
