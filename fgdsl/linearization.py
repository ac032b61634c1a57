"""A model's message passing to first order: on an instance, and over the ensemble."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from fgdsl import spectra
from fgdsl.api import Model, Supplied, resource_guard
from fgdsl.errors import FgdslError
from fgdsl.report.result import Result
from fgdsl.report.spectrum import Spectrum
from fgdsl.solve.solution import Stopwatch
from fgdsl.transitions import setting_of

if TYPE_CHECKING:
    from scipy import sparse
    from scipy.sparse.linalg import LinearOperator

    from fgdsl.theory.spectral.instance import Linearised
    from fgdsl.theory.stability.growth import Kind, Rates
    from fgdsl.theory.stability.summary import Stability


def linearize(model: Model, teacher: Supplied = None) -> Linearization:
    """Nothing is derived until it is asked for. `teacher` sets params for the teacher alone."""
    if not isinstance(model, Model):
        hint = "get one from `fgdsl.load` or `fgdsl.parse`"
        raise FgdslError("`linearize` takes a model", hint=hint)
    return Linearization(model, teacher)


@dataclass(frozen=True)
class Linearization:
    """The derivative of a model's own updates at a fixed point.

    On an instance that is the uninformative point, and the teacher draws what `data` leaves out.
    Given the result of a run as `around`, it is that run's fixed point, on that run's data.
    `options` are `truth`, `teacher`, `seed`, `method` and `max_iter`, as for `run`.
    """

    model: Model
    teacher: Supplied = None

    @property
    def rates(self) -> Rates:
        """In the large limit: how fast a perturbation's `mean` and `variance` grow in one step."""
        with resource_guard():
            return self._stability.rates

    @property
    def condition(self) -> Any:
        """A SymPy relation that is true where the uninformative point is unstable, or None."""
        return self._stability.conditions.either

    @property
    def conditions(self) -> dict[Kind, Any]:
        """The same for the mean and for the variance, apart. Empty if there is no closed form."""
        return self._stability.conditions.by_kind

    @property
    def note(self) -> str | None:
        """Why there is no condition, or at which values of other params it holds."""
        return self._stability.conditions.note

    @cached_property
    def _stability(self) -> Stability:
        from fgdsl.theory.stability.summary import Stability

        return Stability(setting_of(self.model, self.teacher))

    def operator(
        self, data: Supplied = None, around: Result | None = None, **options: Any
    ) -> LinearOperator:
        """The Jacobian of one simultaneous, undamped sweep. Its `notes` say where it is taken."""
        with resource_guard():
            linear = self._on(data, around, options)
            operator = linear.jacobian.operator()
        operator.notes = linear.notes
        return operator

    def matrix(
        self,
        data: Supplied = None,
        around: Result | None = None,
        reduced: bool = False,
        **options: Any,
    ) -> sparse.csr_array:
        """The same operator, stored. `reduced` asks for the matrix with two rows a node."""
        with resource_guard():
            return self._on(data, around, options).matrix(reduced)

    def bethe_hessian(
        self,
        data: Supplied = None,
        around: Result | None = None,
        r: float | None = None,
        **options: Any,
    ) -> sparse.csr_array:
        """A symmetric matrix on the nodes, with a negative eigenvalue for each outlier beyond `r`.

        By default `r` is the bulk radius. A negative `r` finds the negative outliers.
        """
        if r is not None and not (isinstance(r, numbers.Real) and math.isfinite(r) and r):
            raise FgdslError(f"`r` must be a finite number other than 0, but it is {r!r}")
        with resource_guard():
            return self._on(data, around, options).bethe_hessian(r)

    def spectrum(
        self, data: Supplied = None, around: Result | None = None, **options: Any
    ) -> Spectrum:
        """The eigenvalues outside the bulk, and the estimate from their eigenvectors."""
        return spectra.of_model(self.model, data, around, **self._taught(options))

    def _on(self, data: Supplied, around: Result | None, options: dict[str, Any]) -> Linearised:
        return spectra.at_fixed_point(
            self.model, data, around, Stopwatch(), **self._taught(options)
        )[0]

    def _taught(self, options: dict[str, Any]) -> dict[str, Any]:
        return {"teacher": self.teacher, **options} if self.teacher else options
