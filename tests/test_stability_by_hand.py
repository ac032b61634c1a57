"""Models unlike the shipped ones, against thresholds worked out by hand."""

import math

import pytest

import fgdsl

SIZES = "param N: large = 2000\nparam c = 0.2\nparam M = round(c * N)\n"
SPINS = "var s[i in N] ~ Spin()\n"
SUMS = "data F[a in M, i in N] ~ Normal(0, variance = 1 / N)\nlet z = F @ s\n"
MODELS = {
    "hypergraph": (
        SPINS + "let agree(i, j, k) = s[i] * s[j] + s[j] * s[k] + s[i] * s[k]\n"
        "graph G[i < j < k in N] ~ Bernoulli(2 * c * (1 + 0.3 * agree(i, j, k)) / N**2)",
        1 / (2 * 0.3**2),
    ),
    "bipartite": (
        SPINS + "var t[a in 2 * N] ~ Spin()\n"
        "graph G[i in N, a in 2 * N] ~ Bernoulli(c * (1 + 0.5 * s[i] * t[a]) / N)",
        4 / math.sqrt(2),
    ),
    "counts": (
        "var s[i in N] ~ Uniform(-1, 1)\n"
        "observe Y[i < j in N] ~ Poisson(2 * exp(sqrt(c / N) * s[i] * s[j]))",
        9 / 2,
    ),
    "photons": (
        "var s[i in N] ~ Normal(0, 1)\n" + SUMS + "observe y[a in M] ~ Poisson(z[a]**2)",
        3 / 4,
    ),
    "door": (SPINS + SUMS + "observe y[a in M] = sign(abs(z[a]) - 0.67449)", 1.36046),
}


@pytest.mark.parametrize("name", MODELS)
def test_both_rates_cross_at_the_threshold(name):
    text, expected = MODELS[name]
    found = fgdsl.thresholds(fgdsl.parse(SIZES + text), vary="c", between=(0.1, 9))
    assert [each["value"] for each in found.crossings] == pytest.approx([expected] * 2, rel=1e-5)
    assert " or " not in str(found)


def test_a_rate_that_is_a_power_only_while_small_has_no_formula():
    """The reaction field favours s = ±1, so the rate is c² / (1 + exp(-c² p / 2) / 2)²."""
    text = (
        "var s[i in N] in {-1, 0, 1}\ndata J[i < j in N] ~ Normal(0, variance = 1 / N)\n"
        "factor f[i < j in N] = exp(c * J[i, j] * s[i] * s[j])"
    )
    model = fgdsl.parse(SIZES + text)
    assert fgdsl.linearize(model).condition is None
    expected = 1 + math.exp(-0.5 * 1.265557) / 2
    assert fgdsl.thresholds(model, vary="c", between=(0.1, 3)).stability == pytest.approx(expected)


@pytest.mark.parametrize("degree", ["log(N)", "N ** 0.2", "1 / log(N)"])
def test_a_rate_that_drifts_with_the_size_is_refused(degree):
    graph = f"graph G[i < j in N] ~ Bernoulli(c * {degree} * (1 + 0.5 * s[i] * s[j]) / N)"
    model = fgdsl.parse(SIZES + SPINS + graph)
    with pytest.raises(fgdsl.UnsupportedError, match="keeps changing"):
        _ = fgdsl.thresholds(model, vary="c", between=(0.01, 9)).stability
    with pytest.raises(fgdsl.UnsupportedError, match="keeps changing"):
        _ = fgdsl.linearize(model).condition


@pytest.mark.parametrize(
    ("law", "expected"),
    [
        ("Uniform(0.3 * s[i] * s[j] - 1, 0.3 * s[i] * s[j] + 1)", 1 / 0.3),
        ("Uniform(0, 1) if s[i] == s[j] else Uniform(0, 3)", 2),
        (
            "Exponential(1) if s[i] == s[j] else Uniform(0, 1)",
            1 / (1 - 2 * math.log(2 / (1 + math.exp(-1)))),
        ),
    ],
)
def test_edge_data_whose_density_jumps(law, expected):
    text = f"graph G[i < j in N] ~ Bernoulli(c / N)\nobserve y[(i, j) in G] ~ {law}"
    found = fgdsl.thresholds(fgdsl.parse(SIZES + SPINS + text), vary="c", between=(1, 9))
    assert abs(found.stability - expected) < found.errors["stability"] < 5e-3 * expected


def test_a_singular_channel_owns_up_to_its_error():
    """The posterior mean of z² is |y| K1(|y|) / K0(|y|), whose variance is 1 / 1.461545."""
    text = SIZES + SPINS + SUMS + "observe y[a in M] ~ Normal(0, abs(z[a]))"
    found = fgdsl.thresholds(fgdsl.parse(text), vary="c", between=(1, 2))
    assert abs(found.stability - 1.461545) < found.errors["stability"] < 0.05
