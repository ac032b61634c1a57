"""A language for factor graphs, compiled to fast message-passing kernels."""

from fgdsl.api import Draw, Model, Program, compile, load, models, parse
from fgdsl.errors import ContradictionError, DataError, FgdslError, ModelError, UnsupportedError
from fgdsl.linearization import Linearization, linearize
from fgdsl.report.explanation import Explanation
from fgdsl.report.result import Result
from fgdsl.report.spectrum import Spectrum
from fgdsl.spectra import spectrum
from fgdsl.transitions import Thresholds, thresholds

__all__ = [
    "ContradictionError",
    "DataError",
    "Draw",
    "Explanation",
    "FgdslError",
    "Linearization",
    "Model",
    "ModelError",
    "Program",
    "Result",
    "Spectrum",
    "Thresholds",
    "UnsupportedError",
    "compile",
    "linearize",
    "load",
    "models",
    "parse",
    "spectrum",
    "thresholds",
]
