"""A linear form on its data: one matrix, a prior for each column and a channel for each row."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from fgdsl.codegen.linear import with_loops
from fgdsl.errors import ContradictionError, FgdslError
from fgdsl.forms.linear.form import Channel, LinearForm, Z
from fgdsl.forms.linear.matrix import Matrix, affine, is_dense, stack
from fgdsl.forms.linear.quadratic import Couplings
from fgdsl.ir import expr as ex
from fgdsl.ir.evaluate import evaluate
from fgdsl.ir.model import Declaration
from fgdsl.solve.linear.lattice import lattice_of
from fgdsl.solve.linear.sites import Sites
from fgdsl.solve.local import Local, channel_of, prior_of
from fgdsl.solve.solution import Stopwatch

_SCALE, _OFFSET = ex.Index("scale"), ex.Index("offset")
_LEAST_VARIANCE = 1e-22  # Relative to a sum's prior variance; below it, rounding is the noise.


class Problem:
    def __init__(self, form: LinearForm, clock: Stopwatch) -> None:
        self.form, self.store, self.clock = form, form.store, clock
        self.unknowns = unknowns = form.unknowns
        self.prior_of = {name: prior_of(self.store, name) for name in unknowns.spans}
        entries = [(prior, unknowns.entries[name]) for name, prior in self.prior_of.items()]
        self.priors = Sites("prior", entries, clock)
        built = [(channel, part) for channel in form.channels if (part := self._build(channel))]
        self.channel_of = [(channel, local) for channel, (local, _) in built]
        rows = [(local, np.arange(local.size)) for _, local in self.channel_of]
        self.channels = Sites("channel", rows, clock)
        self.matrix: Matrix = stack([matrix for _, (_, matrix) in built], unknowns.count)
        self.shape: tuple[int, int] = self.matrix.shape
        self.log_constant = self._known_weights()

    def _build(self, channel: Channel) -> tuple[Local, Matrix] | None:
        frame, z = self.form.observed_rows(channel), ex.as_expr(Z)
        if not frame.size:
            return None
        with blaming(channel.families[0]):
            found = affine(self.unknowns, channel.sum, frame)
            z = z * _SCALE if (found.scale != 1).any() else z
            z = z + _OFFSET if found.offset.any() else z
            frame = frame.extend({_SCALE: found.scale, _OFFSET: found.offset})
            bodies = [ex.substitute(body, {Z: z}) for body in channel.bodies]
            lattice = lattice_of(found.matrix, self.priors.locals)
            return channel_of(self.store, channel.families, Z, bodies, frame, lattice), found.matrix

    def _known_weights(self) -> float:
        """The log of the factors that read no unknown, the priors of clamped entries included."""
        total = 0.0
        for family, log_weight, frame in self.form.known:
            if (total := total + evaluate(self.store, log_weight, frame).sum()) == -np.inf:
                message = f"the known values are impossible: `{family.name}` gives them weight 0"
                raise ContradictionError(message, family.span, "check the data and the clamps")
        for name in filter(self.store.__contains__, self.prior_of):
            is_clamped = ~np.isnan(self.store.array(name).ravel())
            total += self.prior_of[name].tilt(0, 0)[0][is_clamped].sum()
        return float(total)

    def couplings(self) -> Couplings:
        """The quadratic terms, which only relaxed BP takes."""
        couplings = Couplings(self.shape[1])
        for term in self.form.quadratics:
            with blaming(term.family):
                couplings.add_family(self.unknowns, term)
        return couplings

    def source(self, loops: str, *constants: str) -> str:
        """The module of those loops, around this model's denoiser and output function."""
        imports = self.priors.importing("denoise"), self.channels.importing("output")
        return with_loops(loops, *imports, "", *constants)

    @cached_property
    def is_gaussian(self) -> bool:
        return bool(self.priors.is_gaussian.all() and self.channels.is_gaussian.all())

    @cached_property
    def is_even(self) -> bool:
        """Whether changing the sign of every unknown leaves the posterior as it is."""
        is_even = all(each.is_even for each in (*self.priors.locals, *self.channels.locals))
        return is_even and not self.couplings().B.any()

    @cached_property
    def _prior_tilt(self) -> np.ndarray:
        return self.priors.tilt(0, 0)

    @cached_property
    def is_flat(self) -> np.ndarray:
        """Which priors have no variance of their own."""
        return ~np.isfinite(self._prior_tilt).all(axis=0)

    @cached_property
    def prior_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """A flat prior is given the variance at which it would explain the channels' weights."""
        _, mean, variance = self._prior_tilt
        if not self.is_flat.any():
            return mean, variance
        _, centre, spread = self.channels.tilt(0, 0)
        sizes = (centre**2 + spread)[np.isfinite(spread)]
        rows, columns = self.shape
        energies = squares_times(self.matrix.T, np.ones(rows))
        shares = np.where(energies > 0, rows / (columns * energies), 1)
        guess = (sizes.mean() if sizes.any() else 1) * shares
        return np.where(self.is_flat, 0, mean), np.where(self.is_flat, guess, variance)

    @cached_property
    def is_smoothed(self) -> np.ndarray:
        """Which channels get added noise, up to the variance of one term of their sum.

        Once discrete unknowns are nearly certain, no sum lies near a channel's edge, and without
        that noise they would forget what made them certain.
        """
        is_discrete = all(prior.values is not None for prior in self.priors.locals)
        return is_discrete & ~self.channels.is_gaussian

    def floors(self, widths: np.ndarray) -> np.ndarray:
        """The least variance of each sum, given its variance under the priors.

        On a lattice, the edge of a step is half a spacing away, and must stay within reach.
        """
        widths = np.where(widths > 0, widths, widths.max(initial=0) or 1)
        floors = widths * np.where(self.is_smoothed, 1 / max(self.shape[1], 100), _LEAST_VARIANCE)
        steps = self.channels.by_entry([each.step for each in self.channels.locals])
        return np.maximum(floors, self.is_smoothed * (steps / 2) ** 2)


def squares_times(matrix: Matrix, vector: np.ndarray) -> np.ndarray:
    """(matrix * matrix) @ vector."""
    if is_dense(matrix):
        return np.einsum("mi,mi,i->m", matrix, matrix, vector)
    return matrix.power(2) @ vector


@contextlib.contextmanager
def blaming(family: Declaration) -> Iterator[None]:
    try:
        yield
    except FgdslError as error:
        error.span = error.span or family.span
        raise
