"""Bind what the caller supplied to a model's declarations."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from fgdsl.data.instance import Instance
from fgdsl.data.requirements import check_companions, check_names
from fgdsl.ir.model import FactorGraph
from fgdsl.ir.store import Store

if TYPE_CHECKING:
    from fgdsl.data.binder import ComputeGraph

Supplied = Mapping[str, Any]
_NOTHING: Supplied = MappingProxyType({})


def bind(
    model: FactorGraph,
    params: Supplied = _NOTHING,
    data: Supplied = _NOTHING,
    truth: Supplied = _NOTHING,
    start: Supplied = _NOTHING,
    *,
    compute_graph: ComputeGraph,
) -> Instance:
    """Nothing is drawn: what was not supplied stays absent from the store.

    `compute_graph` gives a `graph G = ...` its edges, if values are supplied on them.
    """
    options = {"--set": params, "--data": data, "--truth": truth, "--start": start}
    for option, supplied in options.items():
        check_names(model, option, supplied)
    check_companions(model, data, [*params, *truth, *start])
    if not any(options.values()):
        return Instance(Store(model))

    from fgdsl.data.binder import fill_instance

    return fill_instance(model, list(options.values()), compute_graph)
