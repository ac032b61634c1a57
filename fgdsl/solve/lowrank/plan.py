"""Everything that is derived from a model of the all-pairs form before any iteration."""

from __future__ import annotations

from fgdsl.codegen.lowrank import module_source
from fgdsl.distributions import log_density, log_of
from fgdsl.errors import UnsupportedError
from fgdsl.forms.local.weight import hidden_refs
from fgdsl.forms.lowrank.bilinear import as_bilinear
from fgdsl.forms.lowrank.expansion import expand
from fgdsl.forms.lowrank.operands import Operands, is_cheap, on_all_pairs
from fgdsl.forms.lowrank.pairs import Pairs
from fgdsl.ir import expr as ex
from fgdsl.ir.evaluate import evaluate
from fgdsl.ir.frame import Frame
from fgdsl.ir.model import Declaration
from fgdsl.solve.local import prior_of, unary_families
from fgdsl.solve.lowrank.sides import MEAN_FIELD, Side
from fgdsl.solve.solution import Belief

_ROUGH, _USELESS = 0.1, 0.6  # Errors of the expansion that earn a note, and a refusal.
_RUNAWAY = 0.35  # The overshoot that earns a refusal.


class Plan:
    def __init__(self, pairs: Pairs) -> None:
        self.pairs, self.store = pairs, pairs.store
        names = [declaration.name for declaration in self.store.model.with_role("var")]
        self.unary = [family for name in names for family in unary_families(self.store, name)]
        self._constants = self._other_families()
        self.priors = {name: prior_of(self.store, name) for name in names}
        ends = (pairs.rows,) if pairs.symmetric else (pairs.rows, pairs.columns)
        self.sides = [Side(end, self.priors) for end in ends]
        self.bases = self.sides[0].basis, self.sides[-1].basis
        self.term = as_bilinear(pairs, pairs.log_weight, *self.bases)
        self.expansion = expansion = expand(pairs, self.term, *self.bases)
        runs_away = expansion.overshoot > _RUNAWAY
        if (expansion.error > _USELESS or runs_away) and not expansion.by_secants:
            raise UnsupportedError(
                "the pairs are too strong for a second-order expansion: it misses "
                f"{max(expansion.error, expansion.overshoot):.0%} of a pair's log-weight",
                pairs.span,
                "use `Normal` noise, which is exact at any strength, or a weaker term",
            )
        self.denoisers = [
            side.denoiser(features.shape[1], label)
            for side, features, label in zip(
                self.sides, expansion.features, ("row_prior", "column_prior"), strict=False
            )
        ]
        self._sums_base = is_cheap(pairs, expansion.base)
        self.operands = Operands(
            pairs,
            {
                "score": expansion.score,
                "curvature": expansion.curvature,
                "base": expansion.base if self._sums_base else ex.ZERO,
            },
        )
        formulas = self.operands.formulas
        by_curvature = expansion.reacts_by_curvature
        formulas["reaction"] = -formulas["curvature"] if by_curvature else formulas["score"] ** 2

    @property
    def work(self) -> float:
        """The cost of a pass, in pairs of rank one."""
        return self.pairs.count * max(self.expansion.coupling.shape)

    @property
    def source(self) -> str:
        return module_source(self.operands, tuple(each.node for each in self.denoisers))

    @property
    def caveats(self) -> list[str]:
        expansion, name, notes = self.expansion, self.pairs.families[0].name, []
        if expansion.error > _ROUGH and not expansion.by_secants:
            notes.append(
                f"the pairs of `{name}` are strong: their expansion misses {expansion.error:.0%} "
                "of a pair's log-weight"
            )
        for side, denoiser in zip(self.sides, self.denoisers, strict=True):
            if denoiser.form == MEAN_FIELD:
                notes.append(
                    f"the {len(side.priors)} entries of a node of `{side.end.refs[0].name}` are "
                    "treated as independent, so their variances may be too small"
                )
        return notes

    def log_constant(self) -> float:
        """The part of log Z that neither the nodes nor a pass over the pairs accounts for."""
        store, total = self.store, 0.0
        for family in self._constants:
            assert family.body is not None
            y = family.entry
            if family.role == "factor":
                weight = log_of(family.body, family.span)
            else:
                weight = ex.cond(ex.op("==", y, y), log_density(family.body, y), 0)
            total += evaluate(store, weight, store.rows(family.plate)).sum()
        if not self._sums_base:
            total += sum(
                values.sum() for *_, values in on_all_pairs(self.pairs, self.expansion.base)
            )
        return float(total)

    def log_diagonal(self, beliefs: dict[str, Belief]) -> float:
        """The pairs (i, i) of a full square are too weak to inform. They count at the estimates."""
        rows = self.pairs.rows
        values = {n: b.mean if b.values is None else b.values[b.mode] for n, b in beliefs.items()}
        columns = {
            ref: values[ref.name][at] for ref, at in zip(rows.refs, rows.entries, strict=True)
        }
        frame = Frame(len(rows.nodes), {rows.index: rows.nodes} | columns)
        return float(evaluate(self.store, self.pairs.diagonal, frame).sum())

    def _other_families(self) -> list[Declaration]:
        model = self.store.model
        placed = {family.name for family in (*self.pairs.families, *self.unary)}
        others = [
            f for f in (*model.with_role("factor"), *model.observations) if f.name not in placed
        ]
        for family in others:
            if family.role == "graph" or hidden_refs(self.store, family):
                raise UnsupportedError(
                    f"beside the pairs of `{self.pairs.families[0].name}`, a factor may read only "
                    "one hidden entry, and each entry only once",
                    family.span,
                    "move it into the weight of the pairs, or into the prior",
                )
        return others
