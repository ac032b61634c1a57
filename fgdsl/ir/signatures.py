"""The distributions that the language knows, by their arguments and defaults."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from fgdsl.errors import ModelError, suggest
from fgdsl.syntax import tree

REQUIRED = None

LAWS: dict[str, dict[str, float | None]] = {
    "Spin": {"h": 0.0},
    "Bernoulli": {"p": REQUIRED},
    "Binomial": {"n": REQUIRED, "p": REQUIRED},
    "Categorical": {"p": REQUIRED},
    "Poisson": {"rate": REQUIRED},
    "Normal": {"mean": REQUIRED, "sd": REQUIRED},
    "ComplexNormal": {"mean": REQUIRED, "sd": REQUIRED},
    "Laplace": {"mean": REQUIRED, "scale": REQUIRED},
    "Exponential": {"rate": REQUIRED},
    "Uniform": {"lo": REQUIRED, "hi": REQUIRED},
    "Beta": {"a": REQUIRED, "b": REQUIRED},
    "StudentT": {"df": REQUIRED, "mean": REQUIRED, "scale": REQUIRED},
    "Truncated": {"D": REQUIRED, "lo": REQUIRED, "hi": REQUIRED},
    "Mixture": {"weights": REQUIRED, "components": REQUIRED},
}

# Laws of a whole graph. `d = 0` leaves the columns of `Regular(k)` free.
GRAPH_LAWS: dict[str, dict[str, float | None]] = {
    "Regular": {"k": REQUIRED, "d": 0.0},
    "Degrees": {"D": REQUIRED},
    "grid": {"rows": REQUIRED, "cols": REQUIRED},
}

VECTOR_ARGUMENTS = {("Categorical", "p"), ("Mixture", "weights"), ("Mixture", "components")}
LAW_ARGUMENTS = {"D", "components"}


def match_arguments(
    call: tree.Call, signature: Mapping[str, float | None], aliases: Mapping[str, str]
) -> list[tuple[str, tree.Node]]:
    """Each argument in the order of the signature, with the name that the caller used for it."""
    usage = f"write `{call.function.name}({', '.join(signature)})`"
    names: Sequence[str] = list(signature)
    given: dict[str, tuple[str, tree.Node]] = {}
    for position, argument in enumerate(call.arguments):
        if isinstance(argument, tree.Keyword):
            used, value = argument.name, argument.value
        elif position >= len(names):
            raise ModelError(f"too many arguments for `{call.function.name}`", argument.span, usage)
        else:
            used, value = names[position], argument
        name = aliases.get(used, used)
        if name not in names:
            raise ModelError(
                f"`{call.function.name}` has no argument `{used}`",
                argument.span,
                suggest(used, [*names, *aliases]) or usage,
            )
        if name in given:
            raise ModelError(f"`{name}` is given twice", argument.span, usage)
        given[name] = used, value
    for name, default in signature.items():
        if name not in given:
            if default is REQUIRED:
                raise ModelError(f"`{call.function.name}` needs `{name}`", call.span, usage)
            given[name] = name, tree.Number(call.span, default)
    return [given[name] for name in names]
