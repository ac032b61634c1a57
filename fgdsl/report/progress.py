"""Follow a run: keep each sweep's figures, and show a bar if the work turns out to be long."""

from __future__ import annotations

import dataclasses
import math
import sys
import threading
from collections.abc import Callable
from typing import Any, Self

from fgdsl.data.instance import Instance
from fgdsl.solve.options import Options
from fgdsl.solve.posterior import solve
from fgdsl.solve.scores import score_solution
from fgdsl.solve.solution import Belief, Solution, Stopwatch

_QUIET_SECONDS = 1.0
_REFRESH_SECONDS = 0.2


class Monitor:
    """The bar has a thread of its own, so it also runs while reading, drawing and compiling."""

    def __init__(self, options: Options, clock: Stopwatch, shows_bar: bool, scores: bool) -> None:
        self.rows: list[dict[str, float]] = []
        self.instance: Instance | None = None
        self._options, self._clock, self._scores = options, clock, scores
        self._symmetries: list[Any] = []
        self._finished = threading.Event()
        self._thread = threading.Thread(target=self._show, daemon=True)
        self._shows_bar = shows_bar and sys.stderr.isatty()

    def __enter__(self) -> Self:
        if self._shows_bar:
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._finished.set()
        if self._shows_bar:
            self._thread.join()

    def record(self, figures: dict[str, float], beliefs: Callable[[], dict[str, Belief]]) -> None:
        if figures["iteration"] == 1:  # A solver may start again in a safer way.
            self.rows.clear()
        if self._scores and self.instance and self.instance.truth:
            with self._clock.stage("score"):
                by_name = score_solution(self.instance, beliefs(), self._symmetries)
                for name, scores in by_name.items():
                    figures |= {
                        f"{name}.{k}": math.nan if v is None else v for k, v in scores.items()
                    }
        self.rows.append(figures)

    def rescore(self, solution: Solution) -> None:
        """Symmetries are known only at the end. Runs repeat exactly, so replay it with them."""
        if self._scores and self.instance and solution.symmetries:
            self._symmetries = solution.symmetries
            replayed = dataclasses.replace(self.instance, notes=[])
            solve(replayed, self._options, Stopwatch(), self.record)

    def _show(self) -> None:
        if self._finished.wait(_QUIET_SECONDS):
            return
        from tqdm import tqdm

        layout = "{desc:8}{percentage:3.0f}%|{bar}| {elapsed}{postfix}"
        with tqdm(total=1.0, bar_format=layout, leave=False) as bar:
            while not self._finished.is_set():
                bar.set_description_str(self._clock.current, refresh=False)
                for last in self.rows[-1:]:
                    bar.n = max(bar.n, self._fraction(last))
                    text = f"sweep {last['iteration']}, residual {last['residual']:.1e}"
                    bar.set_postfix_str(text, refresh=False)
                bar.refresh()
                self._finished.wait(_REFRESH_SECONDS)

    def _fraction(self, figures: dict[str, float]) -> float:
        """The nearer of the two ends: the last sweep, or the tolerance."""
        tolerance, residual = self._options.tolerance, figures["residual"]
        digits = (
            math.log(residual) / math.log(tolerance) if residual > 0 and 0 < tolerance < 1 else 0
        )
        return min(1.0, max(figures["iteration"] / self._options.max_iter, digits))
