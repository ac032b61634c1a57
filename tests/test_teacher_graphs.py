import itertools

import numpy as np
import pytest
from scipy import stats
from teaching import draw

from fgdsl.errors import ModelError, UnsupportedError
from fgdsl.ir import expr as ex
from fgdsl.ir.evaluate import evaluate
from fgdsl.ir.frame import Frame
from fgdsl.ir.functions import OPERATIONS
from fgdsl.ir.interval import Interval, enclose
from fgdsl.teacher import independent_edges
from fgdsl.teacher.graphs import draw_graph

NODES = """
param N = 60
param M = 25
data C[a in 5, b in 5] ~ Uniform(0, 0.3)
data g[i in N] ~ Categorical([0.4, 0.3, 0.1, 0.1, 0.1])
data w[i in N] ~ Exponential(1)
data x[i in N, k in 2] ~ Uniform(0, 1)
data P[i in N, j in N] ~ Beta(0.3, 3)
graph A[i < j in N] ~ Bernoulli(0.1)
"""
PAIRS, ARCS, SETS = "i < j in N", "i != j in N", "i in M, j in N"


def distance(v, i, j):
    return np.linalg.norm(v["x"][i] - v["x"][j], axis=1)


def block(v, i, j):
    return v["C"][v["g"][i].astype(int), v["g"][j].astype(int)]


MEAN_EDGES = [
    (PAIRS, "~ Bernoulli(0.2)", lambda v, i, j: 0.2 + 0 * i),
    (ARCS, "~ Bernoulli(0.9)", lambda v, i, j: 0.9 + 0 * i),
    (PAIRS, "~ Bernoulli(C[g[i], g[j]])", block),
    (SETS, "~ Bernoulli(C[g[i], g[j]] ** 2)", lambda v, i, j: block(v, i, j) ** 2),
    (
        PAIRS,
        "~ Poisson(w[i] * w[j] * C[g[i], g[j]])",
        lambda v, i, j: v["w"][i] * v["w"][j] * block(v, i, j),
    ),
    (
        ARCS,
        "~ Bernoulli(sigmoid(w[i] - 3 * w[j] - 2))",
        lambda v, i, j: 1 / (1 + np.exp(3 * v["w"][j] - v["w"][i] + 2)),
    ),
    (
        PAIRS,
        "~ Bernoulli(exp(-8 * sqrt(sum((x[i, k] - x[j, k]) ** 2 for k in 2))))",
        lambda v, i, j: np.exp(-8 * distance(v, i, j)),
    ),
    (PAIRS, "~ Bernoulli(0.5 / (j - i))", lambda v, i, j: 0.5 / (j - i)),
    (ARCS, "~ Bernoulli(P[i, j])", lambda v, i, j: v["P"][i, j]),
    (
        PAIRS,
        "~ Bernoulli(0.8 if A[i, j] else 0.02)",
        lambda v, i, j: np.where(v["A"][i, j], 0.8, 0.02),
    ),
    (
        ARCS,
        "~ Poisson(w[i - 1] / 9) if j < i else (1 if j == i + 1 else 0)",
        lambda v, i, j: np.where(j < i, v["w"][i - 1] / 9, j == i + 1),
    ),
    (PAIRS, "= abs(i - j) < 3", lambda v, i, j: abs(i - j) < 3),
    (PAIRS, "= i // 7 == j // 7", lambda v, i, j: i // 7 == j // 7),
    (ARCS, "= j == (i + 1) % N", lambda v, i, j: j == (i + 1) % 60),
    (SETS, "= (i * j) % 11 == 1", lambda v, i, j: i * j % 11 == 1),
    ("i < j < k in M", "~ Bernoulli(0.1)", lambda v, i, j, k: 0.1 + 0 * i),
    (
        "i < j < k in M",
        "~ Bernoulli(0.7 if g[i] == g[k] and k - j < 4 else 0.01)",
        lambda v, i, j, k: np.where((v["g"][i] == v["g"][k]) & (k - j < 4), 0.7, 0.01),
    ),
]


def counts(graph):
    table = np.zeros(graph.sizes)
    np.add.at(table, tuple(graph.tuples.T), 1)
    return table


@pytest.mark.parametrize("few_tuples", [0, 10**9], ids=["bounded", "listed"])
@pytest.mark.parametrize(("plate", "law", "mean"), MEAN_EDGES, ids=[row[1] for row in MEAN_EDGES])
def test_each_tuple_is_an_edge_as_often_as_stated(plate, law, mean, few_tuples, monkeypatch):
    monkeypatch.setattr(independent_edges, "_FEW_TUPLES", few_tuples)
    store, rng = draw(f"{NODES}graph G[{plate}] {law}").store, np.random.default_rng(1)
    draws = 2 if law[0] == "=" else 60
    seen = sum(counts(draw_graph(store, store.model["G"], rng)) for _ in range(draws))
    tuples = np.indices(seen.shape).reshape(seen.ndim, -1)
    if plate != SETS:
        steps = np.diff(tuples, axis=0)
        tuples = tuples[:, (steps != 0 if plate == ARCS else steps > 0).all(axis=0)]
    p = 1.0 * mean({**store.arrays, "A": counts(store.graph("A"))}, *tuples)
    assert seen[tuple(tuples)].sum() == seen.sum()
    seen = seen[tuple(tuples)]
    exact = stats.poisson(draws * p) if "Poisson" in law else stats.binom(draws, p)
    random = (p != 0) & (p != 1)
    assert (seen == draws * p)[~random].all()
    if random.any():
        levels = exact.cdf(seen - 1) + rng.random(len(p)) * exact.pmf(seen)
        assert stats.kstest(levels[random], "uniform").pvalue > 1e-4
        assert levels[random].min() > 1e-7 and levels[random].max() < 1 - 1e-7


@pytest.mark.parametrize(
    ("law", "degree"),
    [
        ("~ Bernoulli(3 / N)", 3),
        ("~ Bernoulli((g[i] == g[j]) * 3 * 300 / N)", 3),
        ("~ Poisson(3 * w[i] * w[j] / N / (sum(w) / N) ** 2)", 3),
        ("~ Bernoulli(exp(-abs(x[i] - x[j]) * N))", 2),
        ("= j - i < 3", 4),
    ],
)
def test_a_large_plate_is_never_listed(law, degree):
    graph = draw(f"""
        param N = 100000
        var g[i in N] in range(300)
        data x[i in N] ~ Uniform(0, 1)
        let w[i in N] = (i + 1) ** -0.6
        graph G[i < j in N] {law}
    """).store.graph("G")
    assert 2 * len(graph) / 100000 == pytest.approx(degree, rel=0.02)
    assert graph.tuples.dtype == np.int32
    assert (np.diff(graph.tuples[:, 0]) >= 0).all()


def test_tuples_too_many_to_number_in_64_bits():
    text = "param N = 100000\ngraph G[i < j < k < l < m in N] ~ Bernoulli(12 / N ** 4)"
    tuples = draw(text).store.graph("G").tuples
    assert len(tuples) == pytest.approx(10000, rel=0.05)
    assert (np.diff(tuples) > 0).all()


@pytest.mark.parametrize(
    ("size", "arity", "degree"),
    [(1000, 2, 3), (1001, 2, 3), (1000, 3, 5), (200, 2, 99), (6, 2, 5), (9, 3, 20), (5, 2, 0)]
    + [(size, 2, degree) for size in range(3, 9) for degree in range(1, size)],
)
def test_regular_graphs_are_simple_and_at_most_one_short(size, arity, degree):
    plate = " < ".join("ijk"[:arity])
    tuples = draw(f"graph G[{plate} in {size}] ~ Regular({degree})").store.graph("G").tuples
    shortfall = degree - np.bincount(tuples.ravel(), minlength=size)
    assert set(shortfall) <= {0, 1} and shortfall.sum() == size * degree % arity
    assert (np.diff(tuples) > 0).all() and len(np.unique(tuples, axis=0)) == len(tuples)


@pytest.mark.parametrize(
    ("rows", "columns", "k", "d"),
    [(50, 100, 6, 3), (50, 101, 6, 3), (4, 8, 6, 3), (300, 10, 3, 0), (30, 10, 9, 0)],
)
def test_regular_graphs_on_two_sets(rows, columns, k, d):
    graph = draw(f"graph H[a in {rows}, i in {columns}] ~ Regular({k}, {d})").store.graph("H")
    table = counts(graph)
    assert table.max() == 1 and (table.sum(axis=1) == k).all()
    assert not d or set(table.sum(axis=0)) <= {d, d - 1}
    assert (np.diff(graph.tuples[:, 0]) >= 0).all()


def test_rows_choose_their_subsets_uniformly():
    tuples = draw("graph H[a in 20000, i in 6] ~ Regular(3)").store.graph("H").tuples
    seen = np.unique(tuples[:, 1].reshape(-1, 3), axis=0, return_counts=True)[1]
    assert len(seen) == 20 and stats.chisquare(seen).pvalue > 1e-3


def test_degrees_follow_their_law():
    table = counts(draw("graph G[i < j in 90] ~ Degrees(60 if i < 2 else 4)").store.graph("G"))
    assert (table + table.T).sum(axis=0).tolist() == [60] * 2 + [4] * 88 and table.max() == 1
    tuples = draw("graph G[i < j in 20000] ~ Degrees(Poisson(2))").store.graph("G").tuples
    frequencies = np.bincount(np.bincount(tuples.ravel()))[:5] / 20000
    assert frequencies == pytest.approx(stats.poisson(2).pmf(range(5)), abs=0.01)


def test_a_grid_is_row_major():
    tuples = draw("graph G[i < j in 6] = grid(2, 3)").store.graph("G").tuples
    assert tuples.tolist() == [[0, 1], [0, 3], [1, 2], [1, 4], [2, 5], [3, 4], [4, 5]]


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("G[i < j in 5] ~ Bernoulli(1.5)", ModelError, "between 0 and 1, but it is 1.5"),
        ("G[i < j in 9999] ~ Bernoulli(2 * (j == i + 1))", ModelError, "between 0 and 1"),
        ("G[i < j in 9999] ~ Bernoulli(-0.1 * (j == i + 1))", ModelError, "between 0 and 1"),
        ("G[i < j in 10000000] ~ Bernoulli(0.1)", UnsupportedError, "too many to hold"),
        ("G[i < j in 10000000] = (i + j) % 2", UnsupportedError, "too many to hold"),
        ("G[i < j in 5] ~ Bernoulli(0.1) if i else 0.5", ModelError, "must be whole"),
        ("G[i < j in 5] ~ Regular(5)", ModelError, "room for only 4"),
        ("G[i < j in 5] ~ Regular(1.5)", ModelError, "whole number"),
        ("G[i < j in 4] ~ Degrees(3 if i < 2 else 1)", ModelError, "found no graph"),
        ("G[a in 70, i in 100] ~ Regular(6, 3)", ModelError, "420 edges, but 100 columns"),
        ("G[a in 7, i in 4] ~ Regular(6)", ModelError, "room for only 4"),
        ("G[i < j in 7] = grid(2, 3)", ModelError, "has 6 nodes"),
    ],
)
def test_impossible_graphs_are_refused_at_their_line(text, error, message):
    with pytest.raises(error, match=message) as caught:
        draw(f"graph {text}")
    assert caught.value.span


@pytest.mark.parametrize("operator", OPERATIONS)
def test_intervals_enclose_every_value(operator):
    rng, store = np.random.default_rng(0), draw("param N = 1").store
    indices = [ex.Index("x") for _ in range(getattr(OPERATIONS[operator], "nin", 1))]
    expr = ex.op(operator, *indices, *[1.0] * (operator == "close"))
    ends = np.sort(rng.integers(-8, 9, (len(indices), 2, 3000)) / 2, axis=1)
    lo, hi = enclose(store, expr, {x: Interval(*e) for x, e in zip(indices, ends, strict=True)})
    for shares in itertools.product([0, 0.25, 0.5, 1], repeat=len(indices)):
        points = [a + share * (b - a) for share, (a, b) in zip(shares, ends, strict=True)]
        values = evaluate(store, expr, Frame(3000, dict(zip(indices, points, strict=True))))
        assert ((lo <= values) & (values <= hi))[np.isfinite(values)].all()
