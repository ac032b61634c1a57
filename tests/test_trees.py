"""Random tree-shaped models, written as .fg text, against enumeration."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
import pytest
from plain import Plain, assert_matches, log, log_normal, log_sum
from running import run

import fgdsl

MAX_CONFIGURATIONS = 3000  # A tree stops growing here; its last branch may multiply this by 100.

# The text of a reduction over the bits `x[i]` with weights `w[i]`, and what it computes.
REDUCTIONS = {
    "sum(x[i] for i in n)": lambda x, w: sum(x),
    "sum(x) % 2": lambda x, w: sum(x) % 2,
    "sum(w[i] * x[i] for i in n) % 3": lambda x, w: np.dot(w, x) % 3,
    "min(w @ x, 2)": lambda x, w: min(np.dot(w, x), 2),
    "sum(w[i] * x[i] / 4 for i in n)": lambda x, w: np.dot(w, x) / 4,
    "sum(sqrt(i + 1) * x[i] for i in n)": lambda x, w: np.sqrt(np.arange(len(x)) + 1) @ x,
    "sum(x[i] for i in n if w[i] > 0)": lambda x, w: np.dot(w > 0, x),
    "any(x[i] != (w[i] > 0) for i in n)": lambda x, w: any(np.not_equal(x, w > 0)),
    "all(x)": lambda x, w: all(x),
    "prod(1 - 2 * x[i] for i in n)": lambda x, w: (-1) ** sum(x),
    "prod(x)": lambda x, w: math.prod(x),
    "prod(x[i] + 1 for i in n)": lambda x, w: 2 ** sum(x),
    "max(w[i] * x[i] for i in n)": lambda x, w: max(w * x),
    "min(x)": lambda x, w: min(x),
    "(sum(x) + any(x))": lambda x, w: sum(x) + any(x),
    "(x[0] + sum(x) % 2)": lambda x, w: x[0] + sum(x) % 2,
    "sum(x[i] * x[j] for i < j in n)": lambda x, w: math.comb(sum(x), 2),
    "sum(x[i % 2] for i in range(3))": lambda x, w: 2 * x[0] + x[1],
}


@dataclass(frozen=True)
class Node:
    key: tuple
    values: tuple

    @property
    def text(self):
        name, *indices = self.key
        return f"{name}{indices or ''}"

    @property
    def slot(self):
        """The position of the value in the domain, as an expression."""
        if self.values == tuple(range(len(self.values))):
            return self.text
        tests = (f"{k} if {self.text} == {v!r} else " for k, v in enumerate(self.values[:-1]))
        return f"({''.join(tests)}{len(self.values) - 1})"


class RandomTree:
    """Grows the text and the plain model together. Each branch meets the rest at one variable."""

    def __init__(self, seed):
        self.rng, self.plain = np.random.default_rng(seed), Plain()
        self.lines, self.data, self.nodes, self.scopes, self.gaps = [], {}, [], [], []
        self._serials = itertools.count()
        self.scale = self.pick([1, 1, 1, 30, 500])
        self.scalar()
        branches = [self.table, self.child, self.chain, self.star, self.network, self.checks]
        branches += [self.table, self.reduction, self.reduction, self.nested, self.nested]
        for _ in range(self.rng.integers(1, 7)):
            if math.prod(len(node.values) for node in self.nodes) < MAX_CONFIGURATIONS:
                self.pick(branches)(self.pick(self.nodes))
        self.unseen(self.pick(self.nodes))
        for node in self.nodes:
            if self.rng.random() < 0.1:
                self.clamp(node)

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def name(self, stem):
        return f"{stem}{next(self._serials)}"

    def param(self, value):
        name = self.name("p")
        self.lines.append(f"param {name} = {np.asarray(value).tolist()}")
        return name

    def declare(self, name, values, size=None):
        keys = [(name,)] if size is None else [(name, i) for i in range(size)]
        nodes = [Node(self.plain.variable(key, values), tuple(values)) for key in keys]
        self.nodes += nodes
        return nodes

    def weigh(self, nodes, function, observed=False):
        """`function` takes positions in the domains."""

        def by_value(*values):
            return function(*(n.values.index(v) for n, v in zip(nodes, values, strict=True)))

        self.plain.factor([node.key for node in nodes], by_value, observed)

    def laws(self, *shape):
        weights = self.rng.random(shape) * (self.rng.random(shape) > 0.2)
        weights[..., self.rng.integers(shape[-1])] += 0.1
        return weights / weights.sum(axis=-1, keepdims=True)

    def scalar(self):
        name, p, three = self.name("v"), self.rng.uniform(0.1, 0.9), self.laws(3)
        law, values, weights = self.pick(
            [
                (f"~ Bernoulli({p})", (0, 1), [1 - p, p]),
                (f"~ Spin({p})", (-1, 1), np.exp([-p, p]) / (2 * np.cosh(p))),
                (f"~ Categorical({three.tolist()})", (0, 1, 2), three),
                (f"~ Binomial(2, {p})", (0, 1, 2), [(1 - p) ** 2, 2 * p * (1 - p), p**2]),
                (f"~ Mixture([{p}, 1 - {p}], [4, -2])", (-2, 4), [1 - p, p]),
                ("in {2.5, -1, 0}", (2.5, -1, 0), [1] * 3),
                ("in range(2, 6)", (2, 3, 4, 5), [1] * 4),
                ('in {"sun", "rain", "fog"}', ("sun", "rain", "fog"), [1] * 3),
                ("in {7}", (7,), [1]),
                ('in {"only"}', ("only",), [1]),
            ]
        )
        self.lines.append(f"var {name} {law}")
        (node,) = self.declare(name, values)
        self.weigh([node], lambda s: log(weights[s]))
        return node

    def bits(self, size):
        name, p = self.name("x"), self.rng.uniform(0.1, 0.9, size)
        self.lines.append(f"var {name}[i in {size}] ~ Bernoulli({self.param(p)}[i])")
        nodes = self.declare(name, (0, 1), size)
        for node, own in zip(nodes, p, strict=True):
            self.weigh([node], lambda s, own=own: log(own if s else 1 - own))
        return name, nodes

    def factor_on(self, nodes):
        shape = [len(node.values) for node in nodes]
        slots, name = ", ".join(node.slot for node in nodes), self.name("f")
        if self.rng.random() < 0.5:
            logs = self.scale * self.rng.normal(size=shape)
            self.lines.append(f"let {name}_energy = {self.param(logs)}[{slots}]")
            self.lines.append(f"factor {name} = exp({name}_energy)")
            self.weigh(nodes, lambda *s: logs[s])
        else:
            weights = self.rng.random(shape) * (self.rng.random(shape) > 0.25)
            self.lines.append(f"factor {name} = {self.param(weights)}[{slots}]")
            self.weigh(nodes, lambda *s: log(weights[s]))

    def table(self, anchor):
        nodes = [anchor, *(self.scalar() for _ in range(self.rng.integers(4)))]
        self.scopes.append([nodes[k] for k in self.rng.permutation(len(nodes))])
        self.factor_on(self.scopes[-1])

    def nested(self, anchor):
        """Inside the scope of an earlier factor, in any order and with repeats."""
        scope = self.pick([*self.scopes, [anchor]])
        self.factor_on([self.pick(scope) for _ in range(self.rng.integers(1, 5))])

    def unseen(self, anchor):
        """A missing measurement of two variables that an earlier factor joins."""
        scope, y = self.pick([*self.scopes, [anchor]]), self.name("y")
        a, b = self.pick(scope), self.pick(scope)
        if self.scale == 1 and all(node.key[0][0] != "x" for node in scope):
            self.lines.append(f"observe {y}[k in 1] ~ Normal({a.slot} * {b.slot}, 1)")
            self.data[y] = [np.nan]

            def mean(u, v):
                return a.values.index(u) * b.values.index(v)

            self.gaps.append(((y, 0), [a.key, b.key], mean, lambda *s: mean(*s) ** 2 + 1))

    def child(self, anchor):
        parents, name, states = [anchor, self.scalar()], self.name("c"), self.pick([1, 2, 3])
        laws = self.laws(*(len(parent.values) for parent in parents), states)
        self.lines.append(f"let {name}_law(a, b) = Categorical({self.param(laws)}[a, b])")
        self.lines.append(f"var {name} ~ {name}_law({parents[0].slot}, {parents[1].slot})")
        self.scopes.append(parents + self.declare(name, range(states)))
        self.weigh(self.scopes[-1], lambda *s: log(laws[s]))

    def chain(self, anchor):
        name, length, states = self.name("h"), self.pick([1, 2, 3]), self.pick([2, 3])
        first, step = self.laws(len(anchor.values), states), self.laws(states, states)
        law = f"{self.param(first)}[{anchor.slot}] if t == 0 else {self.param(step)}[{name}[t - 1]]"
        self.lines.append(f"var {name}[t in {length}] ~ Categorical({law})")
        nodes = self.declare(name, range(states), length)
        for t, pair in enumerate(itertools.pairwise([anchor, *nodes])):
            self.scopes.append(list(pair))
            self.weigh(pair, lambda *s, t=t: log((step if t else first)[s]))
        y, sd = self.name("y"), 1 / math.sqrt(self.scale)
        self.lines.append(f"observe {y}[t in {length}] ~ Normal(2 * {name}[t], {sd})")
        self.data[y] = np.where(self.rng.random(length) < 0.3, np.nan, self.rng.normal(size=length))
        for t, (node, seen) in enumerate(zip(nodes, self.data[y], strict=True)):
            if np.isnan(seen):
                self.gaps.append(((y, t), [node.key], lambda h: 2 * h, lambda h: 4 * h**2 + sd**2))
            else:
                self.weigh([node], lambda s, seen=seen: log_normal(seen, 2 * s, sd), observed=True)

    def star(self, anchor):
        """Observations that join each new bit to the anchor, discrete or not, with gaps."""
        (x, nodes), y = self.bits(self.pick([1, 2, 3])), self.name("y")
        p, discrete = self.rng.uniform(0.05, 0.95, (len(anchor.values), 2)), self.pick([0, 1])
        mean = f"{self.param(p)}[{anchor.slot}, {x}[i]]"
        law = f"Bernoulli({mean})" if discrete else f"Normal({mean}, 1)"
        self.lines.append(f"observe {y}[i in {len(nodes)}] ~ {law}")
        self.data[y] = np.array([self.pick([0, 1, np.nan]) for _ in nodes], float)

        def first(a, b):
            return p[anchor.values.index(a), b]

        def second(a, b):
            return first(a, b) if discrete else first(a, b) ** 2 + 1

        for i, (node, seen) in enumerate(zip(nodes, self.data[y], strict=True)):
            if np.isnan(seen):
                self.gaps.append(((y, i), [anchor.key, node.key], first, second))
            elif discrete:
                self.weigh([anchor, node], lambda *s, y=seen: log(abs(1 - y - p[s])), True)
            else:
                self.weigh([anchor, node], lambda *s, y=seen: log_normal(y, p[s]), True)

    def network(self, anchor):
        """Couplings on a supplied tree, by its edges or by each node's neighbours."""
        size = self.pick([2, 3, 5])
        (x, nodes), g, j = self.bits(size), self.name("G"), self.name("J")
        edges = [self.rng.permutation([k, self.rng.integers(k)]) for k in range(1, size)]
        self.data[g], self.data[j] = np.array(edges), self.scale * self.rng.normal(size=size - 1)
        self.lines += [f"graph {g}[i < j in {size}]", f"data {j}[(i, j) in {g}]"]
        bond = f"{j}[i, j] * ({x}[i] == {x}[j])"
        spelling = self.pick(
            [
                f"[(i, j) in {g}] = exp({bond})",
                f" = exp(sum({bond} for (i, j) in {g}))",
                f" = prod(exp({bond}) for (i, j) in {g})",
                f"[i in {size}] = exp(sum({bond} for j in {g}[i]) / 2)",
            ]
        )
        self.lines.append(f"factor {self.name('f')}{spelling}")
        for (a, b), coupling in zip(edges, self.data[j], strict=True):
            self.scopes.append([nodes[a], nodes[b]])
            self.weigh(self.scopes[-1], lambda s, t, coupling=coupling: coupling * (s == t))
        self.factor_on([anchor, self.pick(nodes)])

    def checks(self, anchor):
        """Parity checks of several sizes, one of them empty, some of them unobserved."""
        (x, nodes), h, y = self.bits(6), self.name("H"), self.name("y")
        rows = [[0, 1, 2, 3], [], [3, 4, 5], [5]]
        self.data[h] = np.array([(a, i) for a, row in enumerate(rows) for i in row])
        self.data[y] = np.array([self.pick([0, bool(row), np.nan]) for row in rows], float)
        self.lines.append(f"graph {h}[a in 4, i in 6]")
        self.lines.append(f"observe {y}[a in 4] = sum({x}[i] for i in {h}[a]) % 2")
        for a, (row, seen) in enumerate(zip(rows, self.data[y], strict=True)):
            members = [nodes[i] for i in row]
            if np.isnan(seen):
                self.gaps.append(((y, a), [n.key for n in members], *[lambda *s: sum(s) % 2] * 2))
            elif row:
                self.weigh(members, lambda *s, seen=seen: log(sum(s) % 2 == seen), observed=True)
        self.factor_on([anchor, self.pick(nodes)])

    def reduction(self, anchor):
        size, text = self.pick([2, 3, 4, 6]), self.pick(list(REDUCTIONS))
        (x, nodes), w, name = self.bits(size), self.rng.integers(-1, 3, size), self.name("r")
        self.lines.append(f"let {name}_of(x, w, n) = {text}")
        total, compute = f"{name}_of({x}, {self.param(w)}, {size})", REDUCTIONS[text]
        self.scopes.append([anchor, *nodes] if self.rng.random() < 0.6 else nodes)
        shift = anchor.slot if anchor in self.scopes[-1] else "1"

        def gap(*slots):
            return compute(slots[-size:], w) - (slots[0] if len(slots) > size else 1)

        use = self.pick(["soft", "hard", "seen", "unseen"])
        if use == "soft":
            self.lines.append(f"factor {name} = exp(-{self.scale} * abs({total} - {shift}))")
            self.weigh(self.scopes[-1], lambda *s: -self.scale * abs(gap(*s)))
        elif use == "hard":
            self.lines.append(f"factor {name} = {total} >= {shift}")
            self.weigh(self.scopes[-1], lambda *s: log(gap(*s) >= 0))
        else:
            self.lines.append(f"observe {name} ~ Normal({total} - {shift}, 1)")
            self.data[name] = 0.7 if use == "seen" else np.nan
            if use == "seen":
                self.weigh(self.scopes[-1], lambda *s: log_normal(0.7, gap(*s)), observed=True)
            else:
                self.scopes.pop()
        if shift == "1":
            self.factor_on([anchor, nodes[0]])

    def clamp(self, node):
        slot, (name, *index) = self.rng.integers(len(node.values)), node.key
        if index:
            size = sum(other.key[0] == name for other in self.nodes)
            self.data.setdefault(name, np.full(size, np.nan))[index[0]] = node.values[slot]
        else:
            self.data[name] = node.values[slot]
        self.weigh([node], lambda s: log(s == slot), observed=True)


@pytest.mark.parametrize("seed", range(200))
def test_a_random_tree_matches_enumeration(seed):
    tree = RandomTree(seed)
    text, plain = "\n".join(tree.lines), tree.plain
    print(text, tree.data, sep="\n")
    if plain.joint().max() == -np.inf:
        with pytest.raises(fgdsl.ContradictionError):
            run(text, tree.data, method="bp")
        return
    result = run(text, tree.data, method="bp")
    assert result.exact
    assert_matches(result, plain.enumerate())
    evidence = log_sum(plain.joint()) - log_sum(plain.joint(with_observations=False))
    assert result.log_evidence == pytest.approx(evidence, rel=1e-9, abs=1e-8)
    for (name, i), scope, first, second in tree.gaps:
        mean = plain.expect(scope, first)
        assert result.mean[name][i] == pytest.approx(mean, abs=1e-9)
        variance = plain.expect(scope, second) - mean**2
        assert result.variance[name][i] == pytest.approx(variance, abs=1e-9)
