"""The commands, and their exit statuses."""

from __future__ import annotations

import atexit
import gc
import json
import shlex
import sys
import time
from pathlib import Path
from typing import Any

import click

from fgdsl import api
from fgdsl.cli import options
from fgdsl.errors import DataError, FgdslError
from fgdsl.report.files import check_destination
from fgdsl.report.summary import aligned, printable

FAULT, NO_FIXED_POINT = 2, 3
_SOURCES = ("data", "truth", "start", "teacher")  # The options that may name files to read.


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except FgdslError as error:
            click.echo(
                f"{click.style('error:', fg='red', bold=True)} {printable(str(error))}", err=True
            )
            sys.exit(FAULT)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="fgdsl")
def main() -> None:
    """Compile a factor-graph model to message-passing kernels, and run them.

    MODEL is a .fg file, or one of the names that `fgdsl models` lists.
    """
    # Collecting numba's many long-lived objects would take a third of a short run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


@main.command()
@options.model
@options.instance
@options.method
@options.solver
@click.option("--out", metavar="FILE", help="Write each variable's results: .csv or .npz.")
@click.option("--trace", metavar="FILE", help="Write the figures of each sweep: .csv.")
@options.as_json
def run(
    model: str,
    params: dict[str, str],
    method: str,
    out: str | None,
    trace: str | None,
    as_json: bool,
    **rest: Any,
) -> None:
    """Solve the posterior. What is not supplied is drawn, and the answer is scored."""
    check_outputs(out, trace, [*params.values(), *(v for k in _SOURCES for v in rest[k].values())])
    began = time.perf_counter()
    program = api.compile(api.load(model, **params), method)
    parsing = time.perf_counter() - began
    from fgdsl.jit import skip_blas_probe

    skip_blas_probe()
    result = program.run(trace=bool(trace), progress=True, **rest)
    result.timings["load"] += parsing
    click.echo(json.dumps(result.to_dict()) if as_json else result)
    if out:
        result.write(out)
    if trace:
        result.write_trace(trace)
    if not result.converged:
        sys.exit(NO_FIXED_POINT)


def check_outputs(out: str | None, trace: str | None, inputs: list[str]) -> None:
    taken = {
        Path(part).resolve()
        for text in inputs
        for part in (text, text.rpartition(":")[0])
        if len(part) < 1000
    }
    for path, suffixes in ((out, (".csv", ".npz")), (trace, (".csv",))):
        if path:
            check_destination(path, suffixes)
            if Path(path).resolve() in taken:
                raise DataError(f"writing {path} would replace another file of this run")
            taken.add(Path(path).resolve())


@main.command()
@options.model
@options.as_json
def check(model: str, params: dict[str, str], as_json: bool) -> None:
    """Parse and check a model, nothing more."""
    loaded = api.load(model, **params)
    loaded.check()
    roles = {name: declaration.role for name, declaration in loaded.graph.declarations.items()}
    record = {"model": loaded.graph.file, "ok": True, "declarations": roles}
    click.echo(json.dumps(record) if as_json else f"{loaded.graph.file}: ok")


@main.command()
@options.model
@options.instance
@options.method
@click.option("--latex", is_flag=True, help="Print the update equations as LaTeX.")
@click.option("--source", is_flag=True, help="Print the generated kernels.")
@options.as_json
def explain(
    model: str,
    params: dict[str, str],
    method: str,
    latex: bool,
    source: bool,
    as_json: bool,
    **rest: Any,
) -> None:
    """Show the factor graph, the method and why, and the derived updates."""
    explanation = api.compile(api.load(model, **params), method).explain(**rest)
    asked = [explanation.latex] * latex + [explanation.source] * source
    click.echo(json.dumps(explanation.to_dict()) if as_json else "\n\n".join(asked) or explanation)


@main.command()
@options.model
@options.instance
@click.option("--out", metavar="DIR", required=True, help="The folder to write to.")
@options.as_json
def sample(model: str, params: dict[str, str], out: str, as_json: bool, **rest: Any) -> None:
    """Write one instance from the teacher, as files that `run` reads back."""
    draw = api.load(model, **params).sample(**rest)
    paths = draw.write(out)
    files = {
        key: {name: str(paths[name]) for name in getattr(draw, key)} for key in ("data", "truth")
    }
    pairs = (("--set", params), ("--data", files["data"]), ("--truth", files["truth"]))
    words = [
        word for option, given in pairs for n, v in given.items() for word in (option, f"{n}={v}")
    ]
    command = shlex.join(["fgdsl", "run", model, *words, "--seed", str(rest["seed"])])
    if as_json:
        click.echo(
            json.dumps(files | {"drawn": draw.drawn, "command": command, "remarks": draw.remarks})
        )
        return
    notes = "".join(f"\nnote: {remark}" for remark in draw.remarks)
    click.echo(
        printable(f"drew {', '.join(draw.drawn) or 'nothing'}; solve it with\n  {command}{notes}")
    )


@main.command()
@click.argument("name", required=False)
@options.as_json
def models(name: str | None, as_json: bool) -> None:
    """List the shipped models, or print the one named."""
    listed = {name: api.load(name).text} if name else api.models()
    text = listed[name].rstrip() if name else aligned(listed.items())
    click.echo(json.dumps(listed) if as_json else text)
