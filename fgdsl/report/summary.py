"""A result in a few lines, for a person."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from fgdsl.ir.store import Store

if TYPE_CHECKING:
    from fgdsl.report.result import Result

_LISTED_ENTRIES = 12
_LISTED_STATES = 6


def summarise(result: Result) -> str:
    store = result.instance.store
    head = [
        ("model", store.model.file),
        ("params", scalar_params(store)),
        ("graph", _graphs(store)),
    ]
    head += [
        ("drawn", ", ".join(result.drawn)),
        ("method", _outcome(result)),
        ("why", result.reason),
    ]
    if result.log_z is not None:
        head.append(
            ("log Z", f"{result.log_z:.10g}" + ("" if result.exact else " (Bethe estimate)"))
        )
    stages = [f"{stage} {s:.2f}" for stage, s in result.timings.items() if s >= 0.005]
    head.append(("seconds", ", ".join(stages)))
    body = [row for name in result.mean for row in _variable(result, name)]
    notes = [*result.remarks, *(n for key, n in result.notes.items() if key != "scores")]
    sections = aligned(head), aligned(body), "\n".join(f"note: {note}" for note in notes)
    return printable("\n\n".join(filter(None, sections)))


def aligned(rows: Iterable[Sequence[str]], indent: str = "") -> str:
    """Columns two spaces apart. Rows whose last cell is empty are left out."""
    kept = [row for row in rows if row[-1]]
    widths = [max(map(len, column)) for column in zip(*kept, strict=True)]
    return "\n".join(indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in kept)


def printable(text: str) -> str:
    """Labels come from files, and must not be able to drive the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def scalar_params(store: Store) -> str:
    params = (d.name for d in store.model.with_role("param") if not d.plate)
    return ", ".join(f"{name} = {store.array(name).item():.8g}" for name in params)


def _graphs(store: Store) -> str:
    def nodes(name: str) -> str:
        is_one_set = len(store.model[name].plate) == 1
        return " x ".join(f"{n:,}" for n in store.graphs[name].sizes[: 1 if is_one_set else None])

    return "; ".join(
        f"{n} has {nodes(n)} nodes and {len(g):,} edges" for n, g in store.graphs.items()
    )


def _outcome(result: Result) -> str:
    if result.exact:
        return f"{result.method}, exact"
    last = result.trace[-1]
    verdict = "converged in" if result.converged else "NO FIXED POINT after"
    details = f"residual {last['residual']:.1e}" + f", damping {last['damping']:g}" * bool(
        last["damping"]
    )
    return f"{result.method}, {verdict} {result.iterations} sweeps ({details})"


def _variable(result: Result, name: str) -> Iterator[tuple[str, str]]:
    entries = np.flatnonzero(result.instance.store.layout(name).inside())
    mean, variance = result.mean[name].ravel()[entries], result.variance[name].ravel()[entries]
    domain = result.domains.get(name)
    marginals = (
        None if domain is None else result.marginals[name].reshape(-1, len(domain)).T[:, entries]
    )
    scores = [
        f"{key} {value:.4g}"
        for key, value in result.scores.get(name, {}).items()
        if value is not None
    ]
    yield name, ", ".join(scores)
    if len(entries) <= _LISTED_ENTRIES:
        for k, entry in enumerate(entries):
            text = f"{mean[k]:.6g} ± {np.sqrt(variance[k]):.3g}"
            if domain is not None and marginals is not None:
                text = _distribution(domain, marginals[:, k])
            yield result.instance.describe(name, int(entry)), text
    elif domain is not None and marginals is not None:
        shares, confidence = (
            _distribution(domain, marginals.mean(axis=1)),
            marginals.max(axis=0).mean(),
        )
        yield (
            "" if scores else name,
            f"{len(entries):,} entries; confidence {confidence:.4g}; mean {shares}",
        )
    else:
        spread = np.sqrt(variance.mean())
        yield "" if scores else name, f"{len(entries):,} entries; typical uncertainty {spread:.3g}"


def _distribution(domain: np.ndarray, probabilities: np.ndarray) -> str:
    likeliest = np.sort(np.argsort(-probabilities, kind="stable")[:_LISTED_STATES])
    shown = (f"p({domain[slot]}) = {probabilities[slot]:.4g}" for slot in likeliest)
    return ", ".join(shown) + ", ..." * (len(domain) > _LISTED_STATES)
