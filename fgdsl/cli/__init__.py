"""The `fgdsl` command: a thin layer over the Python calls."""

from fgdsl.cli import spectrum, threshold  # Each such module adds its command.
from fgdsl.cli.commands import main

__all__ = ["main", "spectrum", "threshold"]
