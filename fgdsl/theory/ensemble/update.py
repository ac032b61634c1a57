"""The compiler's table update, run on arrays instead of written out as source."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fgdsl.codegen.bp.arithmetic import Arithmetic
from fgdsl.codegen.bp.updates import table
from fgdsl.codegen.source import Eager
from fgdsl.theory.ensemble.process import Regime

_FLOOR = 1e-100  # Stands for a zero weight where a logarithm is needed.


class _SumProduct(Arithmetic):
    zero: Any = 0
    one: Any = 1

    def add(self, a: Any, b: Any) -> Any:
        return a + b

    def times(self, a: Any, b: Any) -> Any:
        return a * b


def messages(tables: np.ndarray, cavities: Sequence[np.ndarray]) -> list[np.ndarray]:
    """What a factor sends to each slot. States come last, and all other axes broadcast."""
    states = [cavity.shape[-1] for cavity in cavities]
    flat = tables.reshape(*tables.shape[: -len(states)], -1)
    *inputs, weights = (np.moveaxis(array, -1, 0) for array in (*cavities, flat))
    vectors: Any = inputs, weights
    sent = table(Eager(), _SumProduct(), states, *vectors)
    entries: Any = ([message[s] for s in range(q)] for message, q in zip(sent, states, strict=True))
    return [np.stack(np.broadcast_arrays(*message), axis=-1) for message in entries]


def log_message(regime: Regime, message: np.ndarray) -> np.ndarray:
    """With mean zero over the states."""
    if regime == "sparse":
        total = np.maximum(message.sum(axis=-1, keepdims=True), _FLOOR**3)
        message = np.log(np.maximum(message / total, _FLOOR))
    logs = np.log1p(message) if regime == "dense" else message
    return logs - logs.mean(axis=-1, keepdims=True)


def jacobians(
    regime: Regime, tables: np.ndarray, cavities: Sequence[np.ndarray], source: int
) -> dict[int, np.ndarray]:
    """For each other slot: d log message(a) / d log cavity(b) of `source`, relative to state 0.

    The update is linear in each cavity, so its derivative is the update of each unit vector.
    """
    cavity = cavities[source]
    probes = [c[..., None, :] for c in cavities]
    probes[source] = np.eye(cavity.shape[-1], dtype=int)
    found = {}
    for slot, slopes in enumerate(messages(np.expand_dims(tables, -len(probes) - 1), probes)):
        if slot == source:
            continue
        message = (cavity[..., None] * slopes).sum(axis=-2, keepdims=True)
        weight = {"sparse": message, "dense": 1 + message, "field": 1}[regime]
        # A state that is ruled out stays so.
        change = cavity[..., None] * (slopes - message) / np.where(weight != 0, weight, 1)
        found[slot] = np.swapaxes(change[..., 1:, 1:] - change[..., 1:, :1], -1, -2)
    return found


def beliefs_of(prior: np.ndarray, logs: np.ndarray) -> np.ndarray:
    """A prior times the exponential of summed log-messages, normalised."""
    logs = np.where(prior > 0, logs, -np.inf)
    weights = prior * np.exp(logs - logs.real.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)
