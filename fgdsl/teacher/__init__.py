"""The teacher: draws from the model whatever the caller did not supply."""

from fgdsl.teacher.completion import complete

__all__ = ["complete"]
