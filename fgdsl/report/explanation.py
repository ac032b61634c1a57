"""What the compiler made of a model: its factor graph, forms, updates and kernels."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from fgdsl.codegen.equation import Equation
from fgdsl.data.instance import Instance
from fgdsl.distributions import domain
from fgdsl.ir.model import Declaration, FactorGraph
from fgdsl.ir.store import Store
from fgdsl.report.summary import aligned, printable, scalar_params
from fgdsl.solve.options import Options
from fgdsl.solve.posterior import choose_route


@dataclass(frozen=True, repr=False)
class Explanation:
    title: str
    variables: list[tuple[str, str]]
    factors: list[tuple[str, str, str]]  # The family, what it reads, and its form.
    method: str
    reason: str
    updates: dict[str, list[Equation]]  # By what they update.
    source: str

    @property
    def latex(self) -> str:
        lines = []
        for title, equations in self.updates.items():
            body = " \\\\\n".join(f"  {equation.latex}" for equation in equations)
            lines += [f"% {title}", r"\begin{gather*}", body, r"\end{gather*}"]
        return "\n".join(lines)

    def to_dict(self) -> dict[str, Any]:
        updates = {title: [e.text for e in equations] for title, equations in self.updates.items()}
        return vars(self) | {"updates": updates, "latex": self.latex}

    def __repr__(self) -> str:
        updates = (
            "\n".join([f"  {title}", *(f"    {e.text}" for e in equations)])
            for title, equations in self.updates.items()
        )
        sections = (
            self.title,
            "variables\n" + aligned(self.variables, "  "),
            "factors\n" + aligned(self.factors, "  "),
            f"method\n  {self.method}: {self.reason}",
            "updates\n" + "\n".join(updates),
        )
        return printable("\n\n".join(sections))


def explain(instance: Instance, options: Options) -> Explanation:
    store, description = instance.store, choose_route(instance, options).describe(options)
    model = store.model
    return Explanation(
        "\n".join(filter(None, (model.file, scalar_params(store)))),
        [(d.name, _variable(store, d)) for d in model.with_role("var", "observe")],
        [row for name, forms in description.forms.items() for row in _factor(model, name, forms)],
        description.method,
        description.reason,
        description.updates,
        description.source,
    )


def _variable(store: Store, declaration: Declaration) -> str:
    status = "hidden" if declaration.role == "var" else "observed"
    count = f"{store.count(declaration.plate):,.0f} {status}"
    values = domain(store, declaration)
    if values is None:
        return count
    names = declaration.value_names or [f"{value:g}" for value in values]
    shown = [*names[:3], "...", names[-1]] if len(names) > 8 else names
    return f"{count}, in {{{', '.join(shown)}}}"


def _factor(model: FactorGraph, name: str, forms: list[str]) -> list[tuple[str, str, str]]:
    declaration = model[name]
    scope = [d.name for d in model.with_role("var") if d.name in (name, *declaration.names)]
    head = f"{name} (line {declaration.span.line})", f"on {', '.join(scope)}"
    return [(*(("", "") if k else head), form) for k, form in enumerate(forms)]
