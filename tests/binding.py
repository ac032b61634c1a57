import functools

from fgdsl.data import bind as binding
from fgdsl.teacher import compute_graph

bind = functools.partial(binding.bind, compute_graph=compute_graph)
