"""What users call: load a model, draw from it, compile it and run it."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

import numpy as np

from fgdsl.data.bind import bind
from fgdsl.data.instance import Instance
from fgdsl.data.requirements import check_names
from fgdsl.errors import FgdslError, ModelError, UnsupportedError, suggest
from fgdsl.ir.build import build
from fgdsl.ir.model import FactorGraph
from fgdsl.report.checking import check_values
from fgdsl.report.explanation import Explanation, explain
from fgdsl.report.progress import Monitor
from fgdsl.report.result import Result
from fgdsl.solve.options import Options
from fgdsl.solve.posterior import log_normaliser, solve
from fgdsl.solve.scores import score_solution
from fgdsl.solve.solution import Solution, Stopwatch
from fgdsl.syntax import parser
from fgdsl.teacher import complete, compute_graph

Supplied = Mapping[str, Any] | None


def models() -> dict[str, str]:
    """The shipped models, each with the first line of its description."""
    texts = {name: file.read_text("utf-8") for name, file in _shipped().items()}
    return {name: text.partition("\n")[0].lstrip("# ") for name, text in texts.items()}


def _shipped() -> dict[str, Traversable]:
    files = sorted(resources.files("fgdsl.models").iterdir(), key=lambda file: file.name)
    return {file.name.removesuffix(".fg"): file for file in files if file.name.endswith(".fg")}


def load(model: str | os.PathLike[str], /, **params: Any) -> Model:
    """Read a `.fg` file or a shipped model. Keywords override its params."""
    if not isinstance(model, str | os.PathLike):
        raise FgdslError(f"`load` takes a name or a path, not {type(model).__name__}")
    name = os.fspath(model)
    if not os.path.isfile(name) and ("\n" in name or " ~ " in name):
        raise FgdslError("this looks like the text of a model", hint="give it to `fgdsl.parse`")
    if not os.path.isfile(name) and (file := _shipped().get(name.removesuffix(".fg"))):
        return Model(file.read_text("utf-8"), file.name, params)
    try:
        return Model(Path(name).read_text("utf-8"), name, params)
    except UnicodeDecodeError:
        raise ModelError(f"{name} is not UTF-8 text", hint="save it as UTF-8") from None
    except (OSError, ValueError) as error:
        hint = suggest(Path(name).stem, _shipped()) or "`fgdsl models` lists the shipped models"
        raise ModelError(
            f"cannot read {name}: {getattr(error, 'strerror', error)}", hint=hint
        ) from None


def parse(text: str, /, **params: Any) -> Model:
    """Read a model from its text. Keywords override its params."""
    if not isinstance(text, str):
        hint = "`fgdsl.load` reads a file"
        raise FgdslError(f"`parse` takes text, not {type(text).__name__}", hint=hint)
    return Model(text, "<text>", params)


def compile(model: Model, method: str = "auto") -> Program:
    """Kernels depend on the structure of the data too, so they are built by the first run."""
    if not isinstance(model, Model):
        raise FgdslError(
            "`compile` takes a model", hint="get one from `fgdsl.load` or `fgdsl.parse`"
        )
    return Program(model, Options(method=method))


class Model:
    """A checked model, with the params that were set for it."""

    def __init__(self, text: str, file: str, params: Mapping[str, Any]) -> None:
        self.text, self.params = text, dict(params)
        self.graph: FactorGraph = build(parser.parse(text, file))
        check_names(self.graph, "--set", params)

    def check(self) -> None:
        """Also check all that follows from the params alone: their kinds, sizes and laws."""
        with resource_guard():
            check_values(self._bind(None, None, None))

    def sample(
        self,
        seed: int = 0,
        *,
        data: Supplied = None,
        truth: Supplied = None,
        teacher: Supplied = None,
    ) -> Draw:
        """One instance from the teacher: the same that `run` draws with this seed."""
        with resource_guard():
            instance = self._bind(data, truth, None)
            drawn = self._complete(instance, teacher, Options(seed=seed), always_truth=True)
        store = instance.store
        known = {
            d.name: store.graphs[d.name].tuples if d.role == "graph" else store.arrays[d.name]
            for d in self.graph.with_role("data", "observe", "graph")
            if not d.derived or d in self.graph.observations
        }
        sizes = {d.name: store.array(d.name) for d in self.graph.with_role("param")}
        return Draw(self, known | instance.clamps, instance.truth, sizes, drawn, instance.notes)

    def _bind(self, data: Supplied, truth: Supplied, start: Supplied) -> Instance:
        supplied = [
            as_mapping(data, "data"),
            as_mapping(truth, "truth"),
            as_mapping(start, "start"),
        ]
        return bind(self.graph, self.params, *supplied, compute_graph=compute_graph)

    def _complete(
        self, instance: Instance, teacher: Supplied, options: Options, always_truth: bool = False
    ) -> tuple[str, ...]:
        # Binding the teacher's params as if they were set lets them be literals and files too.
        teacher = as_mapping(teacher, "teacher")
        check_names(self.graph, "--teacher", teacher)
        read = (
            bind(self.graph, self.params | dict(teacher), compute_graph=compute_graph)
            if teacher
            else instance
        )
        overrides = {name: read.store.array(name) for name in teacher}
        rng = np.random.default_rng(options.seed)
        drawn = complete(instance, overrides, rng, always_truth=always_truth)
        if teacher and not drawn:
            instance.notes.append("nothing was drawn, so the teacher's params had no effect")
        instance.store.check_sizes()
        return drawn

    def __repr__(self) -> str:
        return f"<fgdsl model {self.graph.file}: {', '.join(self.graph.declarations)}>"


@dataclass(frozen=True, repr=False, eq=False)
class Draw:
    """One instance. A graph is an integer array with one edge a row."""

    model: Model
    data: dict[str, np.ndarray]
    truth: dict[str, np.ndarray]
    params: dict[str, np.ndarray]
    drawn: tuple[str, ...]
    remarks: list[str]

    def write(self, folder: str | os.PathLike[str]) -> dict[str, Path]:
        """One file for each name, which `run` reads back."""
        from fgdsl.data.writing import write_instance

        return write_instance(self.model.graph, self.data, self.truth, self.params, folder)

    def __repr__(self) -> str:
        return f"<fgdsl draw: data {list(self.data)}, truth {list(self.truth)}>"


@dataclass(frozen=True)
class Program:
    """A model with a method. It keeps nothing between runs, so threads may share it."""

    model: Model
    options: Options

    def run(
        self,
        data: Supplied = None,
        *,
        truth: Supplied = None,
        teacher: Supplied = None,
        start: Supplied = None,
        trace: bool = False,
        progress: bool = False,
        **options: Any,
    ) -> Result:
        """Solve the posterior. The teacher draws what `data` leaves out.

        `options` are `seed`, `init`, `max_iter`, `tol`, `damping`, `threads` and `precision`.
        `trace` adds each sweep's scores to `result.trace`; `progress` shows a bar in a terminal.
        """
        chosen, clock = self._with(options), Stopwatch()
        with resource_guard(), Monitor(chosen, clock, progress, trace) as monitor:
            instance, drawn = self._instance(data, truth, teacher, start, chosen, clock)
            monitor.instance = instance
            solution = _solve(instance, chosen, clock, monitor)
            with clock.stage("score"):
                monitor.rescore(solution)
                scores = score_solution(instance, solution.beliefs, solution.symmetries)
                if not scores:
                    solution.notes["scores"] = "there is no truth to score against"
                result = Result(
                    solution.method,
                    solution.reason,
                    solution.converged,
                    solution.exact,
                    solution.iterations,
                    solution.log_z,
                    scores,
                    clock.seconds,
                    monitor.rows,
                    drawn,
                    instance.notes,
                    solution.notes,
                    instance,
                    chosen,
                    functools.partial(log_normaliser, instance, chosen),
                )
                result.add_beliefs(solution)
        return result

    def explain(
        self,
        data: Supplied = None,
        *,
        truth: Supplied = None,
        teacher: Supplied = None,
        **options: Any,
    ) -> Explanation:
        """What `run` would do with these arguments. Forms are chosen from data, so it draws too."""
        chosen = self._with(options)
        with resource_guard():
            return explain(
                self._instance(data, truth, teacher, None, chosen, Stopwatch())[0], chosen
            )

    def _with(self, options: dict[str, Any]) -> Options:
        known = [field.name for field in dataclasses.fields(Options)]
        for name in options.keys() - known:
            hint = suggest(name, known) or f"the options are {', '.join(known)}"
            if name in self.model.graph.declarations:
                hint = f"set params with `fgdsl.load(..., {name}=...)`, and pass data as a dict"
            raise FgdslError(f"there is no option `{name}`", hint=hint)
        return dataclasses.replace(self.options, **options)

    def _instance(
        self,
        data: Supplied,
        truth: Supplied,
        teacher: Supplied,
        start: Supplied,
        options: Options,
        clock: Stopwatch,
    ) -> tuple[Instance, tuple[str, ...]]:
        for param in self.model.graph.with_role("param"):
            if param.learned and param.name not in self.model.params:
                hint = f"fix it with `--set {param.name}=...`, or declare it `param`"
                raise UnsupportedError("no available method learns params", param.span, hint)
        with clock.stage("load"):
            instance = self.model._bind(data, truth, start)
        with clock.stage("draw"):
            return instance, self.model._complete(instance, teacher, options)


def as_mapping(supplied: Supplied, name: str) -> Mapping[str, Any]:
    if supplied is not None and not isinstance(supplied, Mapping):
        hint = 'key it by the names in the model, as in `{"G": edges}`'
        raise FgdslError(f"`{name}` must be a dict, not {type(supplied).__name__}", hint=hint)
    return supplied or {}


def _solve(instance: Instance, options: Options, clock: Stopwatch, monitor: Monitor) -> Solution:
    """The spectral start costs more than a run, so `auto` tries it only if the plain one fails."""
    plain = None
    if options.init != "spectral":
        plain = solve(instance, options, clock, monitor.record)
        is_free = options.init == "auto" and options.tol != 0 and not instance.start
        if not (is_free and plain.merges_groups and plain.converged):
            return plain
    started = dataclasses.replace(instance, start=dict(instance.start), notes=[])
    with clock.stage("plan"):
        from fgdsl.theory.spectral.instance import add_spectral_start

        add_spectral_start(started, options)
    if plain is None:
        instance.start, instance.notes = started.start, instance.notes + started.notes
        return solve(instance, options, clock, monitor.record)
    rows = list(monitor.rows)
    second = solve(started, options, clock, monitor.record) if started.start else plain
    if not second.converged or (second.log_z or 0) <= (plain.log_z or 0) + 1:
        monitor.rows[:] = rows
        return plain
    instance.start = started.start
    instance.notes.append("the plain start merged two groups; the spectral start did better")
    return second


@contextlib.contextmanager
def resource_guard() -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise UnsupportedError(
            f"there is not enough memory: {error}", hint="use smaller sizes"
        ) from None
    except RecursionError:
        hint = "write a long chain of declarations as one declaration with a plate"
        raise UnsupportedError("too many declarations depend on each other", hint=hint) from None
