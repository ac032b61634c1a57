"""An operator's outliers and the estimate that they give: as text, JSON, files or a picture."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from fgdsl.data.instance import Instance
from fgdsl.errors import UnsupportedError
from fgdsl.report import files
from fgdsl.report.result import jsonable
from fgdsl.report.summary import aligned, printable
from fgdsl.solve.scores import Scores

PICTURES = (".png", ".svg", ".pdf")
_LISTED = 12
_JSON_KEYS = (
    *("eigenvalues", "bulk_radius", "outliers", "groups", "percolation_threshold", "converged"),
    *("scores", "timings", "drawn", "remarks", "notes"),
)


@dataclass(repr=False, eq=False)
class Spectrum:
    """`estimate` and `vectors` are by variable. Vectors add an axis to the plate's shape."""

    title: str
    eigenvalues: np.ndarray  # Those outside the bulk, by decreasing modulus.
    bulk_radius: float
    bulk: Callable[[], np.ndarray | None]  # Every eigenvalue, if the operator is small.
    instance: Instance
    timings: dict[str, float]
    groups: int | None = None
    percolation_threshold: float | None = None
    converged: bool = True  # Whether the operator is taken at a fixed point.
    estimate: dict[str, np.ndarray] = field(default_factory=dict)
    vectors: dict[str, np.ndarray] = field(default_factory=dict)
    scores: Scores = field(default_factory=dict)
    drawn: tuple[str, ...] = ()
    remarks: list[str] = field(default_factory=list)
    notes: dict[str, str] = field(default_factory=dict)  # Why a figure is missing, by its key.

    @property
    def outliers(self) -> int:
        return len(self.eigenvalues)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        record = {key: getattr(self, key) for key in _JSON_KEYS}
        pairs = self.eigenvalues.astype(complex)
        return jsonable(record | {"eigenvalues": pairs, "scores": self.scores or None})

    def write(self, path: str | os.PathLike[str]) -> None:
        """Each entry's estimate and its part in the eigenvectors, as `.csv` or `.npz`."""
        from fgdsl.data.writing import write_atomically, write_csv

        files.check_destination(path)
        if Path(path).suffix.lower() == ".csv":
            write_csv(path, files.stacked([self._table(name) for name in self.vectors]))
            return
        arrays: dict[str, Any] = {"format_version": files.FORMAT_VERSION}
        arrays |= {"eigenvalues": self.eigenvalues, "bulk_radius": self.bulk_radius}
        for key in ("estimate", "vectors"):
            arrays |= {f"{name}.{key}": array for name, array in getattr(self, key).items()}
        arrays |= {f"{size}.labels": labels.astype(str) for size, labels in self.labels.items()}
        with write_atomically(path) as stream:
            np.savez(stream, **arrays)

    @property
    def labels(self) -> dict[str, np.ndarray]:
        """By plate size, wherever the data had labels."""
        return self.instance.labels

    def _table(self, name: str) -> dict[str, np.ndarray]:
        entries, columns = files.index_columns(self.instance, name)
        estimate, vectors = self.estimate.get(name), self.vectors[name]
        blank = np.full(len(entries), np.nan)
        columns["estimate"] = blank if estimate is None else estimate.ravel()[entries]
        for k in range(vectors.shape[-1]):
            columns[f"vector{k + 1}"] = vectors[..., k].ravel()[entries]
        return columns

    def plot(self, path: str | os.PathLike[str]) -> None:
        """The complex plane, as `.png`, `.svg` or `.pdf`."""
        from fgdsl.data.writing import write_atomically

        files.check_destination(path, PICTURES)
        try:
            from matplotlib.figure import Figure
            from matplotlib.patches import Circle
        except ImportError:
            raise UnsupportedError("plots need matplotlib", hint="pip install matplotlib") from None
        figure = Figure(figsize=(8, 4.8), layout="constrained")
        axes, radius, every = figure.subplots(), self.bulk_radius, self.bulk()
        label = f"bulk, radius {radius:.4g}"
        axes.add_patch(Circle((0, 0), radius, fc="#dce8f4", ec="#4a7fb5", label=label))
        axes.axhline(0, color="0.8", linewidth=0.6, zorder=1)
        if self.percolation_threshold is None:
            axes.add_patch(Circle((0, 0), 1, fill=False, ec="0.4", ls=":", label="modulus 1"))
        if every is not None:
            axes.plot(every.real, every.imag, ".", ms=3, color="#1f4e79", label="eigenvalues")
        if self.outliers:
            values, label = self.eigenvalues, f"outliers ({self.outliers})"
            axes.plot(values, 0 * values, "o", color="#c8372d", label=label)
        axes.set(xlabel="real part", ylabel="imaginary part")
        axes.set_title(printable(self.title), parse_math=False)
        axes.set_aspect("equal", adjustable="datalim")
        axes.autoscale()
        figure.legend(loc="outside lower center", ncols=4, frameon=False)
        with write_atomically(path) as stream:
            figure.savefig(stream, format=Path(path).suffix[1:].lower(), dpi=150)

    def __repr__(self) -> str:
        listed = ", ".join(f"{value:.5g}" for value in self.eigenvalues[:_LISTED])
        listed += f", and {self.outliers - _LISTED} more" * (self.outliers > _LISTED)
        threshold = self.percolation_threshold
        stages = [f"{stage} {s:.2f}" for stage, s in self.timings.items() if s >= 0.005]
        head = [
            ("spectrum of", self.title),
            ("drawn", ", ".join(self.drawn)),
            ("bulk radius", f"{self.bulk_radius:.5g}"),
            ("outliers", listed or "none"),
            ("groups", str(self.groups or "")),
            ("percolation", f"above {threshold:.5g}" if threshold else ""),
            ("seconds", ", ".join(stages)),
        ]
        body = [
            (name, ", ".join(f"{key} {v:.4g}" for key, v in scores.items() if v is not None))
            for name, scores in self.scores.items()
        ]
        notes = [*self.remarks, *filter(None, [self.notes.get("estimate")])]
        sections = aligned(head), aligned(body), "\n".join(f"note: {note}" for note in notes)
        return printable("\n\n".join(filter(None, sections)))
