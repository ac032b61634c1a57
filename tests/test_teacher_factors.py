import itertools

import numpy as np
import pytest
from scipy import integrate, stats
from teaching import draw, instance_of

from fgdsl.errors import ContradictionError, UnsupportedError
from fgdsl.teacher import complete

COPIES = 4000
SPINS, BITS = (-1, 1), (0, 1)


def assert_frequencies(rows, values, weight):
    states = list(itertools.product(values, repeat=rows.shape[1]))
    expected = np.array([weight(*state) for state in states], float)
    seen = np.array([(rows == state).all(axis=1).sum() for state in states])
    assert seen.sum() == seen[expected > 0].sum() == len(rows)
    expected *= len(rows) / expected.sum()
    assert stats.chisquare(seen[expected > 0], expected[expected > 0]).pvalue > 1e-4


@pytest.mark.parametrize(
    ("width", "law", "factor", "values", "weight"),
    [
        (1, "in range(3)", "1 + x[r, 0] ** 2", range(3), lambda a: 1 + a**2),
        (
            4,
            "~ Spin(0.2)",
            "exp(0.4 * sum(x[r, t] * x[r, t + 1] for t in 3))",
            SPINS,
            lambda *s: np.exp(0.2 * sum(s) + 0.4 * np.dot(s[1:], s[:-1])),
        ),
        (
            7,
            "~ Bernoulli(0.4)",
            "sum(x[r]) == 2 or sum(x[r]) == 6",
            BITS,
            lambda *x: (sum(x) in (2, 6)) * (0.4 / 0.6) ** sum(x),
        ),
        (
            7,
            "~ Bernoulli(0.45)",
            "sum(x[r, t] for t in 6) % 2 == x[r, 6]",
            BITS,
            lambda *x: (sum(x) % 2 == 0) * (0.45 / 0.55) ** sum(x),
        ),
        (5, "in {0, 1}", "sum(x[r]) % 2", BITS, lambda *x: sum(x) % 2),
        (6, "in {0, 1}", "sum(x[r, t] for t in 5) % 2 == x[r, 5]", BITS, lambda *x: 1 - sum(x) % 2),
        (
            4,
            "in {-1, 1}",
            "x[r, 0] * x[r, 1] * x[r, 2] == -1 and x[r, 3] == x[r, 0]",
            SPINS,
            lambda a, b, c, d: a * b * c == -1 and a == d,
        ),
    ],
)
def test_discrete_draws_match_enumeration(width, law, factor, values, weight):
    text = f"var x[r in {COPIES}, k in {width}] {law}\nfactor f[r in {COPIES}] = {factor}"
    assert_frequencies(draw(text).truth["x"], values, weight)


def test_small_loops_are_summed_out():
    text = f"""
        var s[r in {COPIES}, i in 4] in {{-1, 1}}
        factor bond[r in {COPIES}, i < j in 4] = exp(0.1 * (i - j + 1.5) * s[r, i] * s[r, j])
    """
    pairs = list(itertools.combinations(range(4), 2))
    assert_frequencies(
        draw(text).truth["s"],
        SPINS,
        lambda *s: np.exp(sum(0.1 * (i - j + 1.5) * s[i] * s[j] for i, j in pairs)),
    )


def test_a_factor_on_a_child_reweighs_its_parent_and_so_its_siblings():
    truth = draw(f"""
        var a[r in {COPIES}] ~ Categorical([0.5, 0.3, 0.2])
        var b[r in {COPIES}] ~ Bernoulli(0.2 + 0.3 * a[r])
        var c[r in {COPIES}] ~ Binomial(2, 0.7 - 0.2 * a[r])
        factor f[r in {COPIES}] = 1 + 4 * b[r]
    """).truth

    def weight(a, b, c):
        children = stats.bernoulli.pmf(b, 0.2 + 0.3 * a) * stats.binom.pmf(c, 2, 0.7 - 0.2 * a)
        return [0.5, 0.3, 0.2][a] * children * (1 + 4 * b)

    assert_frequencies(np.stack([truth[name] for name in "abc"], axis=1), range(3), weight)


def test_a_long_chain_of_factors():
    text = "var s[t in 50000] in {-1, 1}\nfactor f[t in 49999] = exp(0.7 * s[t] * s[t + 1])"
    s = draw(text).truth["s"]
    for lag in (1, 3):
        assert np.mean(s[lag:] * s[:-lag]) == pytest.approx(np.tanh(0.7) ** lag, abs=0.025)


def test_a_clamped_child_is_evidence_for_its_parents():
    text = f"var x[r in {COPIES}, t in 3] ~ Bernoulli(0.5 if t == 0 else 0.1 + 0.7 * x[r, t - 1])"
    x = draw(text, clamps={"x": [[np.nan, np.nan, 1]] * COPIES}).truth["x"]

    def step(a, b):
        return stats.bernoulli.pmf(b, 0.1 + 0.7 * a)

    assert_frequencies(x, BITS, lambda a, b, c: step(a, b) * step(b, c) * c)


CODE = """
var x[i in N] in {0, 1}
graph H[a in M, i in N] ~ Regular(K, D)
factor check[a in M] = sum(x[i] for i in H[a]) % 2 == 0
"""


def code(size, k, d):
    return f"param N = {size}\nparam K = {k}\nparam D = {d}\nparam M = N * D // K{CODE}"


@pytest.mark.parametrize(("k", "d"), [(6, 3), (8, 4)], ids=["independent", "redundant"])
def test_a_long_codeword(k, d):
    instance = draw(code(6000, k, d))
    x, (checks, bits) = instance.truth["x"], instance.store.graph("H").tuples.T
    assert not (np.bincount(checks, x[bits]) % 2).any()
    assert x.mean() == pytest.approx(0.5, abs=0.03)


def test_codewords_are_uniform():
    graph, words = draw(code(8, 4, 3)).store.graph("H"), []
    instance = instance_of(code(8, 4, 3))
    instance.store.graphs["H"], rng = graph, np.random.default_rng(0)
    for _ in range(200):
        complete(instance, {}, rng, always_truth=True)
        words.append(instance.truth.pop("x"))
    checks, bits = graph.tuples.T
    assert_frequencies(
        np.array(words), BITS, lambda *x: not (np.bincount(checks, np.take(x, bits)) % 2).any()
    )


def double_well(x):
    return integrate.quad(lambda t: np.exp(2 * t**2 - t**4), -5, x)[0]


@pytest.mark.parametrize(
    ("law", "factor", "cdf"),
    [
        ("in real", "exp(-abs(x[i] - 1000) * 1000)", stats.laplace(1000, 0.001).cdf),
        ("in real", "1 / (1 + x[i] ** 2)", stats.cauchy.cdf),
        ("in real", "exp(-(x[i] - i) ** 2 / 2)", lambda x: stats.norm.cdf(x - np.arange(len(x)))),
        (
            "in real",
            "exp(2 * x[i] ** 2 - x[i] ** 4)",
            lambda x: np.vectorize(double_well)(x) / double_well(5),
        ),
        (
            "in real",
            "exp(-50 * (x[i] - 3 - i / 999) ** 2) + exp(-50 * (x[i] + 8) ** 2)",
            lambda x: stats.norm.cdf(x, [3 + np.arange(2000) / 999, [-8] * 2000], 0.1).mean(axis=0),
        ),
        ("~ Normal(0, 1)", "exp(30 * x[i])", stats.norm(30).cdf),
        ("~ Normal(0, 1)", "x[i] > 8", stats.truncnorm(8, np.inf).cdf),
        ("~ Uniform(500, 500.01)", "x[i] - 500", stats.beta(2, 1, 500, 0.01).cdf),
    ],
)
def test_unary_factors_on_a_continuous_variable(law, factor, cdf):
    x = draw(f"var x[i in 2000] {law}\nfactor f[i in 2000] = {factor}").truth["x"]
    levels = cdf(x)
    assert levels.min() > 0 and stats.kstest(levels, "uniform").pvalue > 1e-3


def test_unary_factors_keep_atoms_and_counts():
    truth = draw("""
        var x[i in 9000] ~ Mixture([0.5, 0.5], [0, Normal(0, 1)])
        var n[i in 9000] ~ Poisson(2)
        factor f = exp(sum(x[i] for i in 9000))
        factor g[i in 9000] = 1.5 ** n[i]
    """).truth
    assert np.mean(truth["x"] == 0) == pytest.approx(1 / (1 + np.exp(0.5)), abs=0.02)
    seen = np.bincount(truth["n"].astype(int))[:8] / 9000
    assert seen == pytest.approx(stats.poisson(3).pmf(range(8)), abs=0.02)


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        (
            "var s[i in 3000] in {-1, 1}\ngraph G[i < j in 3000] ~ Regular(4)\n"
            "factor f[(i, j) in G] = exp(s[i] * s[j])",
            UnsupportedError,
            "too many loops(?s:.*)--truth s=",
        ),
        (
            "var s[i in 999] in {-1, 1}\nfactor f[i < j in 999] = exp(s[i] * s[j] / 999)",
            UnsupportedError,
            "--truth",
        ),
        ("var s[i in 2] in real\nfactor f = exp(-(s[0] - s[1]) ** 2)", UnsupportedError, "couples"),
        ("var s[i in 2] in real\nfactor f = s[0] > 0", UnsupportedError, "does not fall off"),
        (
            "var s[i in 3] in {0, 1}\nfactor f[i < j in 3] = s[i] != s[j]",
            ContradictionError,
            "no solution",
        ),
        (
            "var s[i in 4] in range(3)\nfactor f[i < j in 4] = s[i] != s[j]",
            ContradictionError,
            "no hidden values",
        ),
    ],
)
def test_what_cannot_be_drawn_points_at_the_factor(text, error, message):
    with pytest.raises(error, match=message) as caught:
        draw(f"{text}\nobserve y ~ Normal(s[0], 1)")
    assert caught.value.span.text.startswith("factor f")
    unobserved = draw(text)
    assert not unobserved.truth and "no hidden values were drawn" in unobserved.notes[0]
