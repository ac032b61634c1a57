"""Tell a chain of priors, whose product sums to 1, from one that may close into a ring."""

from __future__ import annotations

from typing import Any

import numpy as np

from fgdsl.errors import ModelError
from fgdsl.forms.tabulate import Tabulator
from fgdsl.ir import expr as ex
from fgdsl.ir.evaluate import expand, locate
from fgdsl.ir.model import Declaration
from fgdsl.ir.store import Store


def may_form_a_cycle(store: Store, declaration: Declaration) -> bool:
    """False if each entry reads only earlier entries of its own family, or only later ones."""
    if declaration.body is None or declaration.name not in declaration.body.names:
        return False
    own: dict[str, Any] = {declaration.name: None}  # Only the names matter: nothing is tabulated.
    tabulator, directions = Tabulator(store, own), set()
    pending = [(declaration.body, store.rows(declaration.plate))]
    while pending:
        for case, rows in tabulator.cases(*pending.pop()):
            for gather in tabulator.gathers(case):
                pending.append((gather.body, expand(store, gather.axis, rows)[0]))
                case = ex.substitute(case, {gather: ex.ZERO})
            for ref in tabulator.hidden_refs(case):
                if any(not store.model.hidden.isdisjoint(arg.names) for arg in ref.args):
                    return True
                try:
                    steps = locate(store, ref, rows) - locate(store, declaration.entry, rows)
                except ModelError:  # Only a hidden condition keeps this index in range.
                    return True
                directions.update(np.unique(np.sign(steps)).tolist())
    return len(directions) > 1 or 0 in directions
