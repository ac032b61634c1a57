"""A model's message passing to first order: on an instance, and over the ensemble."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from fgdsl import spectra
from fgdsl.api import Model, Supplied, resource_guard
from fgdsl.errors import FgdslError
from fgdsl.report.result import Result
from fgdsl.report.spectrum import Spectrum
from fgdsl.solve.solution import Stopwatch

if TYPE_CHECKING:
    from scipy import sparse
    from scipy.sparse.linalg import LinearOperator

    from fgdsl.theory.instance import Linearised


def linearize(model: Model) -> Linearization:
    """Nothing is derived until it is asked for."""
    if not isinstance(model, Model):
        hint = "get one from `fgdsl.load` or `fgdsl.parse`"
        raise FgdslError("`linearize` takes a model", hint=hint)
    return Linearization(model)


@dataclass(frozen=True)
class Linearization:
    """The derivative of a model's own updates at a fixed point.

    On an instance that is the uninformative point, and the teacher draws what `data` leaves out.
    Given the result of a run as `around`, it is that run's fixed point, on that run's data.
    `options` are `truth`, `teacher`, `seed`, `method` and `max_iter`, as for `run`.
    """

    model: Model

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
        with resource_guard():
            return self._on(data, around, options).bethe_hessian(r)

    def spectrum(
        self, data: Supplied = None, around: Result | None = None, **options: Any
    ) -> Spectrum:
        """The eigenvalues outside the bulk, and the estimate from their eigenvectors."""
        return spectra.of_model(self.model, data, around, **options)

    def _on(self, data: Supplied, around: Result | None, options: dict[str, Any]) -> Linearised:
        return spectra.at_fixed_point(self.model, data, around, Stopwatch(), **options)[0]
