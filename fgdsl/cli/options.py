"""The options that several commands share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import click

from fgdsl.solve.options import INITS, METHODS, Options

Decorator = Callable[[Any], Any]


def _as_dict(_: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    values: dict[str, str] = {}
    for pair in pairs:
        name, value = map(str.strip, pair.partition("=")[::2])
        if not name or not value:
            raise click.BadParameter(f"`{pair}` should look like {option.metavar}")
        if name in values:
            raise click.BadParameter(f"`{name}` is given twice")
        values[name] = value
    return values


def _pairs(*names: str, metavar: str, help: str) -> Decorator:
    return click.option(*names, metavar=metavar, help=help, multiple=True, callback=_as_dict)


def _all_of(*decorators: Decorator) -> Decorator:
    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


model = _all_of(
    click.argument("model"),
    _pairs("--set", "params", metavar="NAME=VALUE", help="Set a param, for teacher and student."),
)

teacher = _pairs("--teacher", metavar="NAME=VALUE", help="Set a param for the teacher alone.")

instance = _all_of(
    teacher,
    _pairs(
        "--data", metavar="NAME=FILE", help="Supply data, or clamp a var: FILE[:KEY] or a value."
    ),
    _pairs("--truth", metavar="NAME=FILE", help="The true hidden values, to score and draw from."),
    click.option("--seed", default=Options.seed, show_default=True, help="For the draw and start."),
)

method = _all_of(
    click.option("--method", metavar="|".join(METHODS), default="auto", help="The algorithm."),
    click.option("--precision", default=Options.precision, metavar="32|64", help="Bits a message."),
)

solver = _all_of(
    click.option("--init", metavar="|".join(INITS), default="auto", help="Where messages start."),
    _pairs("--start", metavar="NAME=FILE", help="Starting values for a variable."),
    click.option("--max-iter", default=Options.max_iter, show_default=True, help="Most sweeps."),
    click.option("--tol", type=float, help="Stop below this change; 0 runs every sweep."),
    click.option(
        "--damping", type=float, help="The share of each old message to keep. [automatic]"
    ),
    click.option("--threads", type=int, help="The most threads to use. [all cores]"),
)

as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object, no more.")
