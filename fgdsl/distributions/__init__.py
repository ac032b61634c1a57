"""Each distribution once: its log density, support, moments and sampler."""

from fgdsl.distributions.laws import log_density, moments, sample
from fgdsl.distributions.logarithm import log_of
from fgdsl.distributions.support import domain, takes_whole_values

__all__ = ["domain", "log_density", "log_of", "moments", "sample", "takes_whole_values"]
