"""Draw from model text, with whatever a test wants to supply."""

import numpy as np

from fgdsl.data.instance import Instance
from fgdsl.ir.build import build
from fgdsl.ir.store import Store
from fgdsl.syntax.parser import parse
from fgdsl.teacher import complete


def instance_of(text, arrays=(), clamps=(), truth=()):
    def floats(values):
        return {name: np.array(value, float) for name, value in dict(values).items()}

    instance = Instance(Store(build(parse(text))), floats(clamps), floats(truth))
    instance.store.arrays.update(floats(arrays))
    return instance


def draw(text, seed=0, teacher=(), **supplied):
    instance = instance_of(text, **supplied)
    complete(instance, dict(teacher), np.random.default_rng(seed), always_truth=True)
    return instance
