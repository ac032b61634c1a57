"""The `spectrum` command."""

from __future__ import annotations

import json
import sys
from typing import Any

import click

from fgdsl import api, spectra
from fgdsl.cli import options
from fgdsl.cli.commands import NO_FIXED_POINT, check_outputs, main
from fgdsl.errors import FgdslError
from fgdsl.report.files import check_destination
from fgdsl.report.spectrum import PICTURES


@main.command()
@options.model
@options.instance
@click.option("--method", metavar="auto|bp", help="Whose updates to linearise.")
@click.option("--groups", type=int, help="How many groups to cut a bare graph into.")
@click.option("--out", metavar="FILE", help="Write the estimate and eigenvectors: .csv or .npz.")
@click.option("--plot", metavar="FILE", help="Draw the complex plane: .png, .svg or .pdf.")
@options.as_json
def spectrum(
    model: str,
    params: dict[str, str],
    out: str | None,
    plot: str | None,
    as_json: bool,
    **rest: Any,
) -> None:
    """Find the outliers of the non-backtracking operator, and estimate from them.

    MODEL may also be a bare graph file. Label its nodes with --truth group=FILE to score them.
    """
    check_outputs(
        out, None, [model, *params.values(), *rest["data"].values(), *rest["truth"].values()]
    )
    if plot:
        check_destination(plot, PICTURES)
    is_model = spectra.names_a_model(model)
    if params and not is_model:
        raise FgdslError("a bare graph has no params", hint="`--groups` sets the number of groups")
    given = {name: value for name, value in rest.items() if value is not None}
    found = spectra.spectrum(api.load(model, **params) if is_model else model, **given)
    click.echo(json.dumps(found.to_dict()) if as_json else found)
    if out:
        found.write(out)
    if plot:
        found.plot(plot)
    if not found.converged:
        sys.exit(NO_FIXED_POINT)
