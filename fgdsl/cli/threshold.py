"""`fgdsl threshold`: the phase transitions along one param."""

from __future__ import annotations

import json

import click

from fgdsl import api
from fgdsl.cli import options
from fgdsl.cli.commands import main
from fgdsl.transitions import thresholds


def _as_range(
    context: click.Context, option: click.Parameter, text: str
) -> tuple[str, float, float]:
    name, _, ends = text.partition("=")
    try:
        low, high = map(float, ends.split(":"))
    except ValueError:
        raise click.BadParameter(f"`{text}` should look like {option.metavar}") from None
    return name.strip(), low, high


@main.command()
@options.model
@click.option(
    "--vary",
    metavar="NAME=LO:HI",
    required=True,
    callback=_as_range,
    help="The param to vary, and its range. `teacher.NAME` varies it for the teacher alone.",
)
@click.option("--only", type=click.Choice(["stability"]), help="Find just this threshold.")
@options.teacher
@options.as_json
def threshold(
    model: str,
    params: dict[str, str],
    vary: tuple[str, float, float],
    only: str | None,
    teacher: dict[str, str],
    as_json: bool,
) -> None:
    """Find where inference starts to work, or order appears, in the large limit."""
    found = thresholds(api.load(model, **params), vary[0], vary[1:], teacher)
    click.echo(json.dumps(found.to_dict()) if as_json else found)
    if not (only or as_json):
        click.echo("note: the dynamic, information and algorithmic thresholds are not computed")
