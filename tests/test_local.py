"""Denoisers and output functions, against independent quadrature and their own derivatives."""

import math

import numpy as np
import pytest
from scipy import special, stats
from teaching import instance_of
from weights import channel, channel_parts, prior, reference

from fgdsl.codegen.loader import compiled
from fgdsl.errors import ContradictionError, ModelError, UnsupportedError
from fgdsl.solve.local import predictive, prior_of, unary_families

# Centres and variances: ordinary, wide, narrow, and 40 deviations into either tail.
POINTS = np.array([(0.3, 1), (-1.2, 25), (0.5, 1e4), (0.62, 1e-4), (-40, 1), (28, 0.5)])
SIZE = len(POINTS)
normal = stats.norm.logpdf


def within(lo, hi, level=0.0):
    return lambda x: np.where((x > lo) & (x < hi), level, -np.inf)


def masses(law, values):
    return {"atoms": [(x, law.pmf(x)) for x in values if law.pmf(x) > 0]}


def density(log_density, *marks, atoms=()):
    return {"log_density": log_density, "marks": marks, "atoms": atoms}


PRIORS = {
    "~ Spin(0.4)": {"atoms": [(-1, special.expit(-0.8)), (1, special.expit(0.8))]},
    "~ Bernoulli(0.02)": masses(stats.bernoulli(0.02), (0, 1)),
    "~ Categorical([0.2, 0.8])": {"atoms": [(0, 0.2), (1, 0.8)]},
    "in {3, -1}": {"atoms": [(3, 1), (-1, 1)]},
    "~ Binomial(12, 0.3)": masses(stats.binom(12, 0.3), range(13)),
    "~ Poisson(3)": masses(stats.poisson(3), range(200)),
    "in real": density(lambda x: 0 * x),
    "~ Normal(1, 2)": density(lambda x: normal(x, 1, 2)),
    "~ Laplace(1, 0.5)": density(stats.laplace(1, 0.5).logpdf, 1),
    "~ Exponential(2)": density(stats.expon(0, 0.5).logpdf, 0),
    "~ Uniform(-1, 2)": density(within(-1, 2, -math.log(3)), -1, 2),
    "~ Uniform(1, 1.0001)": density(within(1, 1.0001, math.log(1e4)), 1, 1.0001),
    "~ Truncated(Normal(1, 2), 0, inf)": density(stats.truncnorm(-0.5, np.inf, 1, 2).logpdf, 0),
    "~ Truncated(Normal(0, 1), 8, 9)": density(stats.truncnorm(8, 9).logpdf, 8, 9),
    "~ Truncated(Exponential(2), 1, 4)": density(stats.truncexpon(6, 1, 0.5).logpdf, 1, 4),
    "~ Beta(2, 5)": density(stats.beta(2, 5).logpdf, 0, 1),
    "~ Beta(0.5, 0.8)": density(stats.beta(0.5, 0.8).logpdf, 0, 1),
    "~ StudentT(3, 1, 0.01)": density(stats.t(3, 1, 0.01).logpdf, 1),
    "~ Mixture([0.8, 0.2], [0, Normal(0, 1)])": density(
        lambda x: math.log(0.2) + normal(x), atoms=[(0, 0.8)]
    ),
    "~ Mixture([0.7, 0.3], [Normal(0, 0.001), Normal(2, 3)])": density(
        lambda x: np.logaddexp(math.log(0.7) + normal(x, 0, 1e-3), math.log(0.3) + normal(x, 2, 3)),
        0,
    ),
    "~ Mixture([0.5, 0.5], [Spin(), Exponential(1)])": density(
        lambda x: math.log(0.5) + stats.expon.logpdf(x), 0, atoms=[(-1, 0.25), (1, 0.25)]
    ),
    "in real\nfactor f[i in 6] = exp(-abs(x[i]) - 0.2 * x[i] ** 2)": density(
        lambda x: -abs(x) - 0.2 * x * x, 0
    ),
    "in real\nfactor f[i in 6] = exp(-20 * (x[i] ** 2 - 4) ** 2)": density(
        lambda x: -20 * (x * x - 4) ** 2, -2, 2
    ),
}

CHANNELS = {
    ("~ Normal(2 * z + 1, 0.1)", 0.7): density(lambda x: normal(0.7, 2 * x + 1, 0.1), -0.15),
    ("~ Normal(z, 0)", 0.7): {"atoms": [(0.7, 1)]},
    ("= 3 * z", 0.6): {"atoms": [(0.2, 1 / 3)]},
    ("= exp(z)", 2): {"atoms": [(math.log(2), 0.5)]},
    ("= abs(z)", 0.7): {"atoms": [(-0.7, 1), (0.7, 1)]},
    ("= z * z", 4): {"atoms": [(-2, 0.25), (2, 0.25)]},
    ("= max(z, 0)", 0.7): {"atoms": [(0.7, 1)]},
    ("= max(z, 0)", 0): density(within(-np.inf, 0), 0),
    ("= z * (z > 0)", 0): density(within(-np.inf, 0), 0),
    ("= z if z > 0 else 0.1 * z", -0.2): {"atoms": [(-2, 10)]},
    ("= sign(z - 0.5)", 1): density(within(0.5, np.inf), 0.5),
    ("= sign(z)", -1): density(within(-np.inf, 0), 0),
    ("= abs(z) < 1", 0): density(lambda x: np.where(abs(x) > 1, 0, -np.inf), -1, 1),
    ("= 0.1 * round(z / 0.1)", 0.3): density(within(0.25, 0.35), 0.25, 0.35),
    ("= min(max(floor(z), -2), 2)", -2): density(within(-np.inf, -1), -1),
    ("= (z > -1) + (z > 0) + (z > 2)", 2): density(within(0, 2), 0, 2),
    ("~ Laplace(z, 0.3)", 0.7): density(stats.laplace(0.7, 0.3).logpdf, 0.7),
    ("~ Uniform(z - 1, z + 1)", 0.7): density(within(-0.3, 1.7, -math.log(2)), -0.3, 1.7),
    ("~ Normal(abs(z), 0.2)", 0.7): density(lambda x: normal(0.7, abs(x), 0.2), 0, 0.7, -0.7),
    ("~ Normal(max(z, 0), 0.2)", 0.3): density(lambda x: normal(0.3, np.maximum(x, 0), 0.2), 0),
    ("~ Bernoulli(0.9 if z > 0 else 0.1)", 1): density(lambda x: np.log(0.1 + 0.8 * (x > 0)), 0),
    ("~ Mixture([0.9, 0.1], [sign(z), -sign(z)])", 1): density(
        lambda x: np.log(0.1 + 0.8 * (x > 0)), 0
    ),
    ("~ Normal(z, 0.1) if z > 0 else Normal(0, 1)", 0.3): density(
        lambda x: np.where(x > 0, normal(0.3, x, 0.1), normal(0.3)), 0
    ),
    ("~ Mixture([0.9, 0.1], [z, Normal(0, 5)])", 0.7): density(
        lambda x: 0 * x + math.log(0.1) + normal(0.7, 0, 5), atoms=[(0.7, 0.9)]
    ),
    ("~ Mixture([0.3, 0.7], [0, z])", 0): density(lambda x: 0 * x + math.log(0.3)),
    ("~ Bernoulli(0.5 * (1 + erf(2 * z / sqrt(2))))", 0): density(
        lambda x: special.log_ndtr(-2 * x), 0
    ),
    ("~ Bernoulli(sigmoid(z))", 1): density(special.log_expit, 0),
    ("~ Poisson(exp(z))", 7): density(lambda x: 7 * x - np.exp(x) - math.lgamma(8), 2),
    ("~ Poisson(z)", 3): density(lambda x: stats.poisson.logpmf(3, x), 0),
    ("~ Normal(tanh(z), 0.1)", 0.5): density(lambda x: normal(0.5, np.tanh(x), 0.1), 0.55),
    ("~ Normal(z**2, 0.001)", 2): density(lambda x: normal(2, x * x, 1e-3), -(2**0.5), 2**0.5),
    ("~ Normal(0, exp(z))", 3): density(lambda x: normal(3, 0, np.exp(x)), 0),
}


def assert_matches(local, weight):
    centre, variance = POINTS.T
    log_z, slope, curvature, mean, var = local.around(centre, variance)
    expected = np.array([reference(**weight, A=1 / v, centre=c) for c, v in POINTS]).T
    expected[0] -= 0.5 * np.log(2 * np.pi * variance)
    np.testing.assert_allclose(log_z, expected[0], 1e-9, 1e-8)
    np.testing.assert_array_less(abs(mean - expected[1]), 1e-7 * np.sqrt(expected[2]) + 1e-12)
    np.testing.assert_allclose(var, expected[2], 1e-6, 1e-25)
    np.testing.assert_allclose(slope * variance, mean - centre, 1e-9, 1e-10)
    np.testing.assert_allclose(curvature * variance, 1 - var / variance, 1e-9, 1e-10)
    step = 1e-3 * np.minimum(np.sqrt(variance), variance / np.sqrt(var + 1e-300))
    above, below = local.around(centre + step, variance), local.around(centre - step, variance)
    for k, derivative in ((0, slope), (1, -curvature)):
        difference = (above[k] - below[k]) / (2 * step)
        unit = variance ** ((k + 1) / 2)
        np.testing.assert_allclose(difference * unit, derivative * unit, 1e-4, 1e-4)


@pytest.mark.parametrize("law", PRIORS)
def test_priors(law):
    assert_matches(prior(law, size=SIZE), PRIORS[law])


@pytest.mark.parametrize("law, y", CHANNELS)
def test_channels(law, y):
    assert_matches(channel(law, [y] * SIZE), CHANNELS[law, y])


@pytest.mark.parametrize(
    "law, A, B",
    [
        ("~ Mixture([0.8, 0.2], [0, Normal(0, 1)])", [0, -0.5, 3, 1e-30], [0, 1, -2, 0.5]),
        ("~ Laplace(1, 0.5)", [0, 0, 1e-20, 9], [0, 1.9, -1, 20]),
        ("~ Uniform(-1, 2)", [0, 0, -30, -0.1], [0, 50, -14, 1]),
        ("~ Spin(0.4)", [0, -5, 1e3, 1e-9], [0, 1, 0.3, 400]),
        ("~ Beta(2, 5)", [0, 0, -30, 5], [0, 50, -14, 1]),
    ],
)
def test_the_natural_form_takes_any_precision_that_converges(law, A, B):
    expected = np.array([reference(**PRIORS[law], A=a, B=b) for a, b in zip(A, B, strict=True)])
    np.testing.assert_allclose(prior(law).tilt(A, B), expected.T, 1e-7, 1e-10)


def test_a_divergent_integral_is_infinite():
    assert (prior("~ Laplace(1, 0.5)").tilt([0, -1, 0, -1], [2.5, 0, -2, 1])[0] == np.inf).all()


@pytest.mark.parametrize("variance", [0, 1e-300, 1e-40, 1e-14])
def test_with_no_variance_the_output_function_is_the_score(variance):
    z = np.array([-30, -0.4, 0.2, 5])
    p, q = special.expit(z), special.expit(-z)
    scores = {
        ("~ Normal(z, 0.5)", 1): (normal(1, z, 0.5), 4 * (1 - z), 4 + 0 * z),
        ("~ Laplace(z, 0.5)", 1): (-2 * abs(1 - z), 2 * np.sign(1 - z), 0 * z),
        ("~ Bernoulli(sigmoid(z))", 1): (special.log_expit(z), q, p * q),
        ("= z > -50", 1): (0 * z, 0 * z, 0 * z),
    }
    for (law, y), expected in scores.items():
        *found, mean, _ = channel(law, [y] * 4).around(z, variance)
        np.testing.assert_allclose(found, expected, 1e-9, 1e-12)
        np.testing.assert_allclose(mean, z)


def test_tails_far_beyond_any_float_keep_their_digits():
    distance = np.array([1e3, 1e5, 1e9, 1e100])
    _, slope, curvature, mean, variance = channel("= sign(z)", [1] * 4).around(-distance, 1)
    np.testing.assert_allclose(mean, (1 - 2 / distance**2) / distance, 1e-10)
    np.testing.assert_allclose(variance, (1 - 6 / distance**2) / distance**2, 1e-10)
    np.testing.assert_allclose([slope, curvature], [distance + mean, 1 - variance], 1e-14)


@pytest.mark.parametrize("law, y", CHANNELS)
def test_extreme_arguments_give_a_mean_and_a_variance(law, y):
    centres, variances = np.meshgrid([-1e6, -3, 0, 0.7, 1e6], [0, 1e-20, 1, 1e12, 1e100])
    log_z, slope, _, mean, variance = channel(law, [y] * 25).around(centres, variances)
    assert (log_z < np.inf).all() and np.isfinite([slope, mean]).all() and (variance >= 0).all()


def test_a_spike_and_slab_with_almost_no_noise():
    local = prior("~ Mixture([0.8, 0.2], [0, Normal(0, 1)])")
    *_, mean, variance = local.around([1e-15, 0.7, -3, 0], 1e-30)
    np.testing.assert_allclose(mean[1:], [0.7, -3, 0], 1e-15)
    np.testing.assert_allclose(variance, [0.5e-45 * math.exp(0.5), 1e-30, 1e-30, 0.25e-45], 1e-9)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
@pytest.mark.parametrize(
    "law, y, is_density",
    [
        ("~ Normal(abs(z), 0.2 * {})", 0.7, True),
        ("= {0} * round(z / {0})", 2, False),
        ("~ Bernoulli(sigmoid(z / {}))", None, False),
    ],
)
def test_units_do_not_matter(law, y, is_density, unit):
    centre, variance = POINTS.T
    plain, scaled = (
        channel(law.format(f"(1 * {s})"), [y * s if y else 1] * SIZE).around(
            centre * s, variance * s * s
        )
        for s in (1, unit)
    )
    np.testing.assert_allclose(scaled[0] + is_density * math.log(unit), plain[0], 1e-9, 1e-10)
    for k, power in ((1, -1), (2, -2), (3, 1), (4, 2)):
        np.testing.assert_allclose(scaled[k] / unit**power, plain[k], 1e-7, 1e-9)


def test_rows_differ_and_missing_ones_have_weight_one():
    found = np.array(channel("= max(z, 0)", [0, 0.7, np.nan]).around(0.3, 2))
    for row, y in enumerate((0, 0.7)):
        np.testing.assert_allclose(
            found[:, row], np.ravel(channel("= max(z, 0)", [y]).around(0.3, 2))
        )
    np.testing.assert_allclose(found[:, 2], [0, 0, 0, 0.3, 2], atol=1e-15)


def test_a_prior_takes_in_its_clamps_and_unary_families():
    text = """
        var x[i in 4] ~ Normal(i, 1)
        factor last[i in range(2, 4)] = exp(x[i])
        observe y[k in 2] ~ Normal(x[3 - k], 1)
        factor pair[i in 3] = exp(x[i] * x[i + 1])
        observe twice[i in 4, k in 2] ~ Normal(x[i], 1)
    """
    store = instance_of(text, {"y": [5, np.nan], "x": [7, np.nan, np.nan, np.nan]}).store
    assert [family.name for family in unary_families(store, "x")] == ["last", "y"]
    local = prior_of(store, "x")
    log_z, mean, variance = local.tilt(0, 0)
    np.testing.assert_allclose([mean, variance], [[7, 1, 3, 4.5], [0, 1, 1, 0.5]])
    np.testing.assert_allclose(log_z[:3], [normal(7), 0, 2.5], atol=1e-14)
    assert local.is_gaussian


def test_a_finite_domain_keeps_its_order():
    local = prior("in {3, -1}", "factor f[i in 2] = exp(i * x[i])", size=3, x=[np.nan, np.nan, -1])
    np.testing.assert_array_equal(local.values, [3, -1])
    first = special.expit([0.5 * 4 - 4, 1.5 * 4 - 4, -np.inf])
    np.testing.assert_allclose(local.marginals(1, 0.5), [first, 1 - first])
    np.testing.assert_allclose(local.tilt(1, 0.5)[1], 4 * first - 1)


def test_what_is_even():
    even = "~ Spin()", "~ Laplace(0, 2)", "~ Uniform(-2, 2)", "~ StudentT(3, 0, 1)", "in real"
    assert all(prior(law).is_even for law in even)
    assert {law for law in PRIORS if prior(law, size=SIZE).is_even} == {
        "in real",
        "~ Mixture([0.8, 0.2], [0, Normal(0, 1)])",
        *(law for law in PRIORS if "factor" in law),
    }
    assert {law for law, y in CHANNELS if channel(law, [y]).is_even} == {
        *("= abs(z)", "= z * z", "= abs(z) < 1", "~ Normal(abs(z), 0.2)"),
        *("~ Normal(z**2, 0.001)", "~ Mixture([0.3, 0.7], [0, z])"),
    }


def test_the_source_follows_structure_and_holds_no_name_or_number_of_the_model():
    def source(name, value):
        return prior(
            f"~ StudentT({value}, 0, 1)"
            if name is None
            else f"in real\nparam {name} = {value}\nfactor f[i in 4] = exp(-{name} * x[i] ** 4)"
        ).source

    assert source("import_os", 1.25) == source("b", 7)
    assert prior("~ Normal(0, 1)").source == channel("~ Normal(3 * z, 2)", [1, 2]).source
    assert (
        prior("in real\nfactor f[i in 4] = exp(-abs(x[i]))").source
        == prior("~ Laplace(2, 3)").source
    )


def test_two_local_functions_share_a_module():
    first, second = prior("~ Spin()", size=1), channel("= sign(z)", [1])
    driver = """
@jit
def both(a, b):
    return first_natural(at(a, 0), 0.0, 0.5)[1], second(at(b, 0), 0.0, 1.0)[3]
"""
    arguments = first.coefficients, second.coefficients
    both = compiled(first.module("first") + second.module("second") + driver, "both", arguments)
    assert both(*arguments) == pytest.approx((math.tanh(0.5), math.sqrt(2 / math.pi)))


def test_equations_show_the_derived_weight():
    weight, *rest = prior("~ Mixture([0.8, 0.2], [0, Laplace(0, 1)])").equations()
    assert weight.text == "w(x) = 0.8 * delta(x) + 0.1 * exp(x) * (x < 0) + 0.1 * exp(-x) * (x > 0)"
    assert r"\delta" in weight.latex and rest
    assert "y[i] * x - exp(x)" in channel("~ Poisson(exp(z))", [1, 2]).equations()[0].text


def test_predictions():
    centre, variance = np.array([0.3, 1, -2]), np.array([1, 1e-12, 4])
    sign, rate = special.erf(centre / np.sqrt(2 * variance)), np.exp(centre + variance / 2)
    expected = {
        "~ Normal(2 * z, 3)": (2 * centre, 4 * variance + 9),
        "= sign(z)": (sign, 1 - sign**2),
        "~ Poisson(exp(z))": (rate, rate + rate**2 * np.expm1(variance)),
    }
    for law, moments in expected.items():
        found = predictive(*channel_parts(law, [np.nan] * 3), centre, variance)
        np.testing.assert_allclose(found, moments, 1e-8, 1e-12)


def test_no_rows_and_no_numbers():
    assert np.shape(channel("= sign(z)", []).around([], 1)) == (5, 0)
    assert np.isnan(channel("= sign(z)", [1, 1]).around([0, np.nan], [np.nan, 1])).all()


def test_refusals():
    with pytest.raises(ContradictionError, match="`y` at entry 1"):
        channel("= abs(z)", [1, -1])
    with pytest.raises(UnsupportedError, match="cannot be inverted"):
        channel("= sin(z)", [0.5])
    with pytest.raises(ModelError, match="`sd` of `Normal`"):
        channel("~ Normal(z, -1)", [0.5])
