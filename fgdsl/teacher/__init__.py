"""The teacher: draws from the model whatever the caller did not supply."""

from fgdsl.teacher.completion import complete
from fgdsl.teacher.graphs import compute_graph

__all__ = ["complete", "compute_graph"]
