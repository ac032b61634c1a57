"""Message passing for factors on weighted sums: relaxed BP, G-AMP, swept AMP and VAMP."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fgdsl.distributions import domain
from fgdsl.errors import UnsupportedError
from fgdsl.forms.discrete.separable import MAX_RANK
from fgdsl.ir import expr as ex
from fgdsl.ir.store import Store
from fgdsl.solve.options import Options
from fgdsl.solve.route import Route

if TYPE_CHECKING:
    from fgdsl.forms.linear.form import Channel, LinearForm

METHODS = ("rbp", "amp", "vamp", "swamp")
# Exact BP on a sum of discrete variables is tried first if a row costs this little, or all do.
_CHEAP_ROW, _CHEAP_SWEEP = 4096, 2e6
_FEW_WEIGHTS = 8


def recognise(store: Store, options: Options) -> Route | None:
    """A model that only this form could serve is refused here, at the factor that does not fit."""
    if options.method not in ("auto", *METHODS):
        return None
    bp_may_serve = options.method == "auto" and _is_discrete(store)
    if bp_may_serve and not _has_plain_sum(store):
        return None
    from fgdsl.forms.linear.form import LinearForm
    from fgdsl.forms.local.weight import sole_entry
    from fgdsl.solve.linear.route import LinearRoute

    try:
        form = LinearForm(store)
    except UnsupportedError:
        if bp_may_serve:
            return None
        raise
    families = [family for channel in form.channels for family in channel.families]
    families += [term.family for term in form.quadratics]
    if all(sole_entry(form.store, family) for family in families):
        return None
    if bp_may_serve and form.quadratics:
        return None
    return LinearRoute(form, bp_may_serve and all(_suits_bp(form, c) for c in form.channels))


def _is_discrete(store: Store) -> bool:
    return all(
        domain(store, variable) is not None
        or (variable.name in store and not np.isnan(store.array(variable.name)).any())
        for variable in store.model.with_role("var")
    )


def _has_plain_sum(store: Store) -> bool:
    """Whether some family adds up hidden variables, and none takes a remainder of them."""
    bodies = ex.Expr(args=tuple(d.body for d in store.model.declarations.values() if d.body))

    def has(operator: str) -> bool:
        found = ex.find(bodies, lambda e: getattr(e, "operator", None) == operator)
        return any(not node.names.isdisjoint(store.model.hidden) for node in found)

    return has("sum") and not has("%")


def _suits_bp(form: LinearForm, channel: Channel) -> bool:
    """Sums of whole steps are counted, in time quadratic in their length. Others need tables.

    The squares of a few sums make a shared field.
    """
    store, terms = form.store, form.terms_per_sum(channel)
    known = (d.name for d in store.model.with_role("data") if d.name in channel.sum.names)
    samples = [store.array(name).flat[:4096] for name in known]
    has_square = any(ex.find(channel.bodies[0], lambda e: getattr(e, "operator", None) == "**"))
    is_field = channel.families[0].role == "factor" and channel.frame.size <= MAX_RANK
    if not samples or (is_field and has_square):
        return True
    costs = terms**2
    if any(len(np.unique(sample)) > _FEW_WEIGHTS for sample in samples):
        domains = (domain(store, store.model[name]) for name in form.unknowns.spans)
        costs = max(len(values) for values in domains if values is not None) ** np.fmin(terms, 50)
        if all(np.array_equal(sample, sample.round()) for sample in samples):
            costs = np.fmin(costs, terms**2 * abs(np.concatenate(samples)).max())
    return bool(costs.mean() <= max(_CHEAP_ROW, _CHEAP_SWEEP / channel.frame.size))
