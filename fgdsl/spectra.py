"""The spectrum of a model on an instance, or of a bare graph."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fgdsl import api
from fgdsl.data.instance import Instance
from fgdsl.errors import DataError, FgdslError
from fgdsl.report.result import Result, domain_of
from fgdsl.report.spectrum import Spectrum
from fgdsl.report.summary import scalar_params
from fgdsl.solve.options import Options
from fgdsl.solve.scores import score, score_solution
from fgdsl.solve.solution import Belief, Relabelling, Stopwatch

if TYPE_CHECKING:
    from fgdsl.theory.spectral.instance import Linearised
    from fgdsl.theory.spectral.spectrum import Analysis

_BARE_GRAPH = "param N\ngraph G[i < j in N]\nvar group[i in N] in {}"
_NO_ESTIMATE = "no eigenvalue outside the bulk tells the values apart, so there is no estimate"


def spectrum(
    subject: Any, /, data: api.Supplied = None, *, groups: int | None = None, **options: Any
) -> Spectrum:
    """The eigenvalues outside the bulk of a non-backtracking operator, and what they reveal.

    `subject` is a model, and then the rest is as for `Linearization.spectrum`. Or it is a graph in
    any form that data takes: then `truth` may label its nodes, and `groups` sets how many to form.
    """
    if names_a_model(subject):
        subject = api.load(subject)
    if isinstance(subject, api.Model):
        if groups is not None:
            raise FgdslError("a model sets its own number of groups", hint="set its param instead")
        return of_model(subject, data, **options)
    for name, value in (options | {"data": data}).items():
        if name not in ("truth", "seed") and not _is_absent(value):
            raise FgdslError(f"a bare graph takes no `{name}`", hint="name a model to use one")
    with api.resource_guard():
        return _of_graph(subject, options.get("truth"), groups, options.get("seed", 0))


def names_a_model(subject: Any) -> bool:
    """A name with no suffix that is no file is taken for a misspelt model."""
    if not isinstance(subject, str | os.PathLike):
        return False
    suffix = Path(subject).suffix.lower()
    return suffix in (".fg", ".uai", ".bif", ".cnf") or not (suffix or os.path.isfile(subject))


def at_fixed_point(
    model: api.Model,
    data: api.Supplied,
    around: Result | None,
    clock: Stopwatch,
    truth: api.Supplied = None,
    teacher: api.Supplied = None,
    **options: Any,
) -> tuple[Linearised, Instance, tuple[str, ...]]:
    """The linearised updates, their instance, and what was drawn."""
    with clock.stage("compile"):
        from fgdsl.theory.spectral.instance import linearise

    program = api.compile(model)
    if around is None:
        chosen = program._with(options)
        instance, drawn = program._instance(data, truth, teacher, None, chosen, clock)
    elif isinstance(around, Result) and around.instance.store.model is model.graph:
        instance, drawn, chosen = around.instance, around.drawn, around.options
    else:
        raise FgdslError("`around` must be the result of running this model")
    with clock.stage("plan"):
        return linearise(instance, chosen, of_run=around is not None), instance, drawn


def of_model(
    model: api.Model, data: api.Supplied, around: Result | None = None, **options: Any
) -> Spectrum:
    clock, rng = Stopwatch(), _generator(options.get("seed", 0))
    with api.resource_guard():
        point, instance, drawn = at_fixed_point(model, data, around, clock, **options)
        with clock.stage("iterate"):
            analysis = point.analyse(rng)
        title = ", ".join(filter(None, [model.graph.file, scalar_params(instance.store)]))
        found = _report(title, analysis, instance, clock)
        found.converged, found.drawn = point.converged, drawn
        found.remarks += point.notes
        found.notes["percolation_threshold"] = "it is a property of a bare graph"
        if point.stated_groups:
            found.groups = analysis.groups
            if 1 < found.groups < point.stated_groups:
                found.remarks.append(
                    f"the model has {point.stated_groups} groups; the others are absent, or too "
                    "faint at this size to leave the bulk"
                )
        else:
            found.notes["groups"] = (
                "they are counted at the uninformative point of one variable with an observed graph"
            )
        with clock.stage("score"):
            beliefs = point.estimate(analysis, rng)
            _add_estimates(found, beliefs, point.vectors(analysis))
            if beliefs and instance.truth:
                found.scores = score_solution(instance, beliefs, point.symmetries())
    return _explained(found)


def _of_graph(graph: Any, truth: Any, groups: int | None, seed: int) -> Spectrum:
    clock, rng = Stopwatch(), _generator(seed)
    with clock.stage("compile"):
        from fgdsl.theory.spectral.spectrum import analyse_graph, partition

    with clock.stage("load"):
        instance = _bind_graph(graph, truth)
    edges, nodes = instance.store.graph("G").tuples, instance.store.graph("G").sizes[0]
    if groups is not None and not (isinstance(groups, int | np.integer) and 2 <= groups <= nodes):
        raise FgdslError(f"`groups` must be a whole number from 2 to {nodes}, not {groups!r}")
    with clock.stage("iterate"):
        analysis = analyse_graph(edges, nodes, rng)
    name = Path(graph).name if isinstance(graph, str | os.PathLike) else "a graph"
    title = f"{name}, with {nodes:,} nodes and {len(edges):,} edges"
    found = _report(title, analysis, instance, clock)
    found.groups = analysis.groups
    if analysis.radius > 1 + 1e-9:
        found.percolation_threshold = analysis.radius**-2
    else:
        found.notes["percolation_threshold"] = "paths do not multiply, so nothing percolates"
    true = instance.truth.get("group", np.empty(0))
    classes = np.unique(true[~np.isnan(true)])
    if groups is None and len(classes) > 1 and len(classes) != found.groups and analysis.signals:
        found.remarks.append(f"the estimate has {len(classes)} groups, as many as the truth")
    groups = groups or len(classes) or analysis.groups
    with clock.stage("score"):
        slots = partition(analysis, groups, rng)
        found.vectors["group"] = analysis.found[0][1].patterns.T
        if slots is not None:
            found.estimate["group"] = slots
        if slots is not None and len(classes):
            values = tuple(range(max(groups, len(classes))))
            belief = Belief.certain(np.array(values), slots)
            true = np.where(np.isnan(true), np.nan, np.searchsorted(classes, true))
            any_order = Relabelling(("group",), (values,), (values,))
            found.scores = score({"group": belief}, {"group": true}, [any_order], ["group"])
    return _explained(found)


def _bind_graph(graph: Any, truth: Any) -> Instance:
    """Labels may be any numbers, or names."""
    if isinstance(truth, Mapping) and len(truth) <= 1:
        truth = next(iter(truth.values()), None)
    supplied = {"G": graph}, {} if truth is None else {"group": truth}, None
    try:
        return api.parse(_BARE_GRAPH.format("real"))._bind(*supplied)
    except DataError:
        if truth is None:
            raise
    instance = api.parse(_BARE_GRAPH.format("range(N)"))._bind(*supplied)
    instance.notes[:] = [note for note in instance.notes if "(unnamed" not in note]
    return instance


def _is_absent(value: Any) -> bool:
    return value is None or (isinstance(value, Mapping) and not value)


def _generator(seed: int) -> np.random.Generator:
    return np.random.default_rng([Options(seed=seed).seed, 2])


def _report(title: str, analysis: Analysis, instance: Instance, clock: Stopwatch) -> Spectrum:
    found = Spectrum(
        title, analysis.eigenvalues, analysis.radius, analysis.bulk, instance, clock.seconds
    )
    found.remarks += instance.notes
    if analysis.signals and not analysis.informative:
        found.remarks.append("an eigenvalue lies just beyond the bulk, which may be by chance")
    if not analysis.complete:
        found.remarks.append("more eigenvalues lie outside the bulk, too close together to resolve")
    return found


def _add_estimates(
    found: Spectrum, beliefs: Mapping[str, Belief], vectors: Mapping[str, np.ndarray]
) -> None:
    store = found.instance.store
    for name in filter(vectors.__contains__, store.model.declarations):
        shape = store.layout(name).shape
        found.vectors[name] = vectors[name].reshape(*shape, vectors[name].shape[-1])
        if belief := beliefs.get(name):
            values = belief.mean
            if belief.values is not None:
                values = domain_of(found.instance, name, belief.values)[belief.mode]
            found.estimate[name] = values.reshape(shape)


def _explained(found: Spectrum) -> Spectrum:
    if not found.estimate:
        found.notes["estimate"] = found.notes["scores"] = _NO_ESTIMATE
    elif not found.scores:
        found.notes["scores"] = "there is no truth to score against"
    return found
