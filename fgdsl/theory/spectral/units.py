"""Changes of log-weight, in units of a belief's own fluctuations.

A change d to a belief b has the coordinates Qᵀ (√b d), where the q - 1 columns of Q are orthonormal
and orthogonal to √b. Adding a constant to d moves nothing, and neither does a state with no weight.
Arrays have a row for each state and a column for each belief.
"""

from __future__ import annotations

import numpy as np

from fgdsl.jit import jit, subroutine

_NEGLIGIBLE = 1e-30


def probabilities(logs: np.ndarray, states: int) -> np.ndarray:
    """From log-weights as the solver stores them: one row for two states."""
    logs = np.nan_to_num(logs, nan=-1e300, posinf=1e300, neginf=-1e300)
    logs = np.r_[np.zeros_like(logs), logs] if states == 2 else logs
    weights = np.exp(logs - logs.max(axis=0))
    return weights / weights.sum(axis=0)


def roots(belief: np.ndarray) -> np.ndarray:
    return np.sqrt(belief, where=belief > _NEGLIGIBLE, out=np.zeros(belief.shape))


def moves(belief: np.ndarray) -> np.ndarray:
    """√b Q, by coordinate: how each moves the probabilities, and how it reads a log-weight."""
    root = roots(belief)
    columns = np.repeat(np.eye(len(root))[1:, :, None], root.shape[1], axis=2)
    for column in columns:
        _reflect_all(root, column)
    return root * columns


@subroutine
def _reflect(root: np.ndarray, k: int, y: np.ndarray, column: int) -> None:
    """Householder's reflection of √b onto the first axis. Its other columns are Q."""
    along = y[0, column]
    for s in range(len(y)):
        along += root[s, k] * y[s, column]
    y[0, column] -= along
    along /= 1 + root[0, k]
    for s in range(1, len(y)):
        y[s, column] -= along * root[s, k]


@jit
def _reflect_all(root: np.ndarray, y: np.ndarray) -> None:
    for k in range(y.shape[1]):
        _reflect(root, k, y, k)


@jit
def load(
    x: np.ndarray,
    firsts: np.ndarray,
    root: np.ndarray,
    cavities: np.ndarray,
    places: np.ndarray,
    messages: np.ndarray,
) -> None:
    """Give a tangent kernel its cavities, with the changes that have the coordinates `x`."""
    states = len(root)
    y = np.empty((states, 1))
    for k in range(len(firsts)):
        y[0, 0] = 0
        for s in range(1, states):
            y[s, 0] = x[firsts[k] + s - 1]
        _reflect(root, k, y, 0)
        for s in range(states):
            y[s, 0] = y[s, 0] / root[s, k] if root[s, k] else 0.0
        for s in range(len(places)):
            change = y[1, 0] - y[0, 0] if states == 2 else y[s, 0]
            messages[places[s, k]] = complex(cavities[s, k], change)


@jit
def unload(
    messages: np.ndarray, places: np.ndarray, root: np.ndarray, firsts: np.ndarray, x: np.ndarray
) -> None:
    """The coordinates of the changes that a tangent kernel has made to its messages."""
    states, skipped = len(root), len(root) - len(places)
    y = np.empty((states, 1))
    for k in range(len(firsts)):
        y[0, 0] = 0
        for s in range(skipped, states):
            change = messages[places[s - skipped, k]].imag
            y[s, 0] = root[s, k] * change if np.isfinite(change) else 0.0
        _reflect(root, k, y, 0)
        for s in range(1, states):
            x[firsts[k] + s - 1] = y[s, 0]
