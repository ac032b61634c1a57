"""The outcome of a run, by the user's own names and labels."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from fgdsl.data.instance import Instance
from fgdsl.data.plates import dimensions
from fgdsl.errors import FgdslError
from fgdsl.report import files, summary
from fgdsl.solve.options import Options
from fgdsl.solve.scores import Scores
from fgdsl.solve.solution import Solution

# Reading `log_evidence` may add a note, so the notes come after it.
_JSON_KEYS = (
    *("method", "reason", "converged", "exact", "iterations", "log_z", "log_evidence"),
    *("params", "scores", "timings", "drawn", "remarks", "notes"),
)


@dataclass(repr=False, eq=False)
class Result:
    """Arrays are by variable and have its plate's shape. Marginals add an axis, the domain."""

    method: str
    reason: str
    converged: bool
    exact: bool
    iterations: int
    log_z: float | None
    scores: Scores
    timings: dict[str, float]
    trace: list[dict[str, float]]
    drawn: tuple[str, ...]
    remarks: list[str]
    notes: dict[str, str]
    instance: Instance
    options: Options
    log_normaliser: Callable[[], float]
    marginals: dict[str, np.ndarray] = field(default_factory=dict)
    mean: dict[str, np.ndarray] = field(default_factory=dict)
    variance: dict[str, np.ndarray] = field(default_factory=dict)
    estimate: dict[str, np.ndarray] = field(default_factory=dict)
    domains: dict[str, np.ndarray] = field(default_factory=dict)

    def add_beliefs(self, solution: Solution) -> None:
        instance = self.instance
        for name in filter(solution.beliefs.__contains__, instance.store.model.declarations):
            belief, layout = solution.beliefs[name], instance.store.layout(name)
            arrays = [(self.mean, belief.mean), (self.variance, belief.variance)]
            if belief.values is None or belief.marginals is None:
                arrays.append((self.estimate, belief.mean))
            else:
                self.domains[name] = domain = domain_of(instance, name, belief.values)
                arrays += [
                    (self.estimate, domain[belief.mode]),
                    (self.marginals, belief.marginals.T),
                ]
            for home, array in arrays:
                if layout.tuples:
                    blank = "" if array.dtype.kind == "U" else np.nan
                    array = np.where(layout.inside().ravel(), array.T, blank).T
                home[name] = array.reshape((*layout.shape, *array.shape[1:]))

    @cached_property
    def params(self) -> dict[str, Any]:
        store = self.instance.store
        return {d.name: plain(store.array(d.name)) for d in store.model.with_role("param")}

    @cached_property
    def labels(self) -> dict[str, np.ndarray]:
        """By plate size, and by each variable with one index, wherever the data had labels."""
        labels = dict(self.instance.labels)
        for name, mean in self.mean.items():
            plate = dimensions(self.instance.store.model[name])
            if len(plate) == 1 and plate[0].size in self.instance.labels:
                ((_, labels[name]),) = self.instance.coordinates(name, np.arange(mean.size))
        return labels

    @cached_property
    def log_evidence(self) -> float | None:
        """Computed when first read: with factors, it takes a run with nothing observed."""
        if self.log_z is None:
            self.notes["log_evidence"] = "there is no log_z"
            return None
        if not self.instance.store.model.observations and not self.instance.clamps:
            return 0.0
        try:
            return self.log_z - self.log_normaliser()
        except FgdslError as error:
            self.notes["log_evidence"] = error.message
            return None

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        record = {key: getattr(self, key) for key in _JSON_KEYS}
        return jsonable(record | {"scores": self.scores or None})

    def write(self, path: str | os.PathLike[str]) -> None:
        """The results of each variable, as `.csv` or `.npz`."""
        files.write_results(self, path)

    def write_trace(self, path: str | os.PathLike[str]) -> None:
        """The figures of each sweep, as CSV."""
        files.write_trace(self.trace, path)

    def __repr__(self) -> str:
        return summary.summarise(self)


def domain_of(instance: Instance, name: str, values: np.ndarray) -> np.ndarray:
    """Names that came only with the truth say nothing about the solver's slots."""
    names = instance.store.model[name].value_names
    if name in instance.clamps or name in instance.store:
        names = instance.value_names.get(name, names)
    if names:
        return np.array(names)
    are_whole = ((values == np.floor(values)) & (np.abs(values) < 2**53)).all()
    return values.astype(np.int64) if are_whole else values


def plain(array: np.ndarray) -> Any:
    """A single value as a Python number, whole if it can be."""
    if array.ndim:
        return array
    value = array.item()
    return (
        int(value)
        if isinstance(value, float) and value.is_integer() and abs(value) < 2**53
        else value
    )


def jsonable(value: Any) -> Any:
    match value:
        case dict():
            return {key: jsonable(item) for key, item in value.items()}
        case np.ndarray() | np.generic():
            return jsonable(value.tolist())
        case list() | tuple():
            return list(map(jsonable, value))
        case complex():
            return [value.real, value.imag]
    return None if isinstance(value, float) and not math.isfinite(value) else value
