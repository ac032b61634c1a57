"""What may be supplied for a model, and what must then be supplied with it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator

from fgdsl.data.plates import dimensions
from fgdsl.errors import DataError, listing, suggest
from fgdsl.ir.model import Declaration, FactorGraph, Role

_ACCEPTS: dict[str, tuple[Role, ...]] = {
    "--set": ("param",),
    "--teacher": ("param",),
    "--vary": ("param",),
    "--data": ("data", "observe", "graph", "var"),
    "--truth": ("var",),
    "--start": ("var",),
}


def check_names(model: FactorGraph, option: str, names: Iterable[str]) -> None:
    known = [declaration.name for declaration in model.with_role(*_ACCEPTS[option])]
    for name in names:
        if name in known:
            continue
        hint = f"`{option}` takes {listing(known, 12)}"
        if name not in model.declarations:
            raise DataError(
                f"`{option}` has no use for `{name}`", hint=suggest(str(name), known) or hint
            )
        role = model[name].role
        better = next((other for other, roles in _ACCEPTS.items() if role in roles), None)
        hint = f"give it with `{better}`" if better else hint
        raise DataError(f"`{name}` is declared `{role}`, which `{option}` does not take", hint=hint)


def check_companions(model: FactorGraph, data: Collection[str], others: Collection[str]) -> None:
    """Refuse what would have to be matched with something drawn at random."""
    for name in [*data, *others]:
        declaration = model[name]
        needs = [dimension.graph for dimension in dimensions(declaration) if dimension.graph]
        if name in data and declaration in model.observations:
            needs = sorted(declaration.names)
        missing = list(_unsupplied(model, needs, data, {name}))
        if missing:
            options = " ".join(f"--data {other.name}=..." for other in missing)
            raise DataError(
                f"`{name}` is supplied, but it depends on {listing([d.name for d in missing])}, "
                f"which {'is' if len(missing) == 1 else 'are'} not",
                declaration.span,
                f"add `{options}`",
            )


def is_computed(model: FactorGraph, declaration: Declaration) -> bool:
    """Whether it is a graph that follows from what is known, with nothing drawn."""
    return declaration.derived and not declaration.names & model.hidden


def _unsupplied(
    model: FactorGraph, names: Iterable[str], data: Collection[str], seen: set[str]
) -> Iterator[Declaration]:
    pending = list(names)
    while pending:
        declaration = model[pending.pop(0)]
        if declaration.name in seen:
            continue
        seen.add(declaration.name)
        if declaration.role in ("data", "observe", "graph"):
            if declaration.name in data:
                continue
            if not is_computed(model, declaration):
                yield declaration
                continue
        pending += sorted(declaration.names)
