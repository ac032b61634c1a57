"""Models whose continuous unknowns are one-dimensional integrals."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
from running import run
from scipy import special, stats
from weights import reference

import fgdsl
from fgdsl.errors import ContradictionError, ModelError, UnsupportedError

DECAY = """
param M = 6
var x ~ Uniform(0.1, 30)
observe y[k in M] ~ Truncated(Exponential(1 / x), 1, 20)
"""


def decay_density(y):
    def log_density(x):
        window = np.log(np.exp(-1 / x) - np.exp(-20 / x))
        value = -np.sum(y) / x - len(y) * (np.log(x) + window) - np.log(29.9)
        return np.where((x > 0.1) & (x < 30), value, -np.inf)

    return log_density


def assert_posterior(result, expected, name="x", tolerance=1e-8):
    log_z, mean, variance = expected
    assert result.method == "quadrature" and result.exact
    assert result.log_z == pytest.approx(log_z, abs=tolerance, rel=1e-12)
    assert result.mean[name] == pytest.approx(mean, abs=tolerance * np.sqrt(variance), rel=1e-13)
    assert result.variance[name] == pytest.approx(variance, rel=10 * tolerance, abs=0)


def test_the_decay_length_of_six_events_peaks_near_3_7():
    y = [1.5, 2, 3, 4, 5, 12]
    result = run(DECAY, {"y": y})
    assert_posterior(result, reference(decay_density(y), marks=[0.1, 30]))
    grid = np.linspace(3, 4.5, 150001)
    mode = float(result.notes["x"].split("= ")[1])
    assert mode == pytest.approx(grid[decay_density(y)(grid).argmax()], abs=2e-5)
    assert round(mode, 1) == 3.7 and "peaks at x = 3.69" in repr(result)


def test_a_hundred_thousand_events_make_a_narrow_peak():
    y = stats.truncexpon(19 / 4, 1, 4).rvs(100_000, random_state=0)
    assert_posterior(run(DECAY, {"y": y}), reference(decay_density(y), marks=[4]), tolerance=1e-7)


@pytest.mark.parametrize("heads, tails", [(0, 0), (3, 0), (7, 5), (70_000, 30_000)])
@pytest.mark.parametrize("a, b", [(0.5, 0.7), (2, 3)])
def test_a_coin(heads, tails, a, b):
    text = f"param M = 1\nvar x ~ Beta({a}, {b})\nobserve y[k in M] ~ Bernoulli(x)"
    result = run(text, {"y": [1] * heads + [0] * tails + [np.nan]})
    posterior = stats.beta(a + heads, b + tails)
    log_z = special.betaln(a + heads, b + tails) - special.betaln(a, b)
    assert_posterior(result, (log_z, posterior.mean(), posterior.var()), tolerance=1e-7)
    assert result.mean["y"][-1] == pytest.approx(posterior.mean())
    assert result.variance["y"][-1] == pytest.approx(posterior.mean() * (1 - posterior.mean()))


Y = np.array([0.9, 1.3, 1.1, 0.7, 1.25, 4.0])
SCALARS = {
    "var x in real\nobserve y[k in 6] ~ Laplace(x, 0.5)": (
        lambda x: sum(stats.laplace.logpdf(y, x, 0.5) for y in Y),
        (),
    ),
    "var x ~ Normal(0, 5)\nobserve y[k in 6] ~ StudentT(2, x, 0.05)": (
        lambda x: stats.norm.logpdf(x, 0, 5) + sum(stats.t.logpdf(y, 2, x, 0.05) for y in Y),
        (),
    ),
    "var x ~ Exponential(0.1)\nobserve y[k in 6] ~ Uniform(0, x)": (
        lambda x: np.where(x > 4, np.log(0.1) - 0.1 * x - 6 * np.log(x), -np.inf),
        (),
    ),
    "var x ~ Normal(0, 50)\nobserve y[k in 6] ~ Uniform(x - 1.651, x + 1.651)": (
        lambda x: (
            np.where(abs(x - 2.35) < 1e-3, stats.norm.logpdf(x, 0, 50), -np.inf) - 6 * np.log(3.302)
        ),
        (),
    ),
    "var x ~ Normal(0.5, 2)\nobserve y[k in 6] ~ Normal(x * x, 0.1)": (
        lambda x: stats.norm.logpdf(x, 0.5, 2) + sum(stats.norm.logpdf(y, x * x, 0.1) for y in Y),
        (),
    ),
    "var x ~ Mixture([0.9, 0.1], [0, Normal(0, 1)])\nobserve y[k in 6] ~ StudentT(3, x, 2)": (
        lambda x: np.log(0.1) + stats.norm.logpdf(x) + sum(stats.t.logpdf(y, 3, x, 2) for y in Y),
        [(0, 0.9 * stats.t.pdf(Y, 3, 0, 2).prod())],
    ),
    "var x ~ Poisson(200)\nobserve y[k in 6] ~ Exponential((x + 1) / 100)": (
        None,
        [
            (n, stats.poisson.pmf(n, 200) * stats.expon.pdf(Y, 0, 100 / (n + 1)).prod())
            for n in range(50, 400)
        ],
    ),
}


@pytest.mark.parametrize("text", SCALARS)
def test_one_scalar(text):
    marks = [*Y, 2.349, 2.351, -1.24]
    assert_posterior(run(text, {"y": Y}), reference(*SCALARS[text], marks), tolerance=1e-7)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_units_do_not_matter(unit):
    text = "param s = 1.0\nvar x ~ Laplace(0, 3 * s)\nobserve y[k in 6] ~ StudentT(3, x, 0.1 * s)"
    plain, scaled = run(text, {"y": Y}), run(text, {"y": Y * unit}, {"s": unit})
    log_z = plain.log_z - 6 * np.log(unit)
    assert_posterior(scaled, (log_z, plain.mean["x"] * unit, plain.variance["x"] * unit**2))


def test_a_custom_density():
    result = run("var x in real\nfactor well = exp(-(x * x - 4) ** 2 + 0.3 * x)")
    assert_posterior(result, reference(lambda x: -((x * x - 4) ** 2) + 0.3 * x, marks=[-2, 2]))


@pytest.mark.parametrize("size", [5, 300])
def test_repeated_measurements_of_independent_entries(size):
    y = np.random.default_rng(0).normal(size=(size, 3))
    text = f"var x[i in {size}] ~ Normal(0, 2)\nobserve y[i in {size}, k in 3] ~ Normal(x[i], 0.5)"
    result = run(text, {"y": y})
    log_z = stats.multivariate_normal(cov=4 + 0.25 * np.eye(3)).logpdf(y).sum()
    assert result.log_z == pytest.approx(log_z, abs=1e-7)
    np.testing.assert_allclose(result.mean["x"], 4 * y.sum(axis=1) / 12.25, atol=1e-9)
    np.testing.assert_allclose(result.variance["x"], 1 / 12.25, rtol=1e-8)


def test_groups_clamps_and_an_independent_discrete_part():
    text = """
        var x[i in 4] ~ Exponential(1)
        data group[k in 5]
        observe y[k in 5] ~ Poisson(x[group[k]])
        var coin ~ Bernoulli(0.5)
        observe seen ~ Bernoulli(0.9 if coin else 0.3)
    """
    clamps = [np.nan, np.nan, np.nan, 2.0]
    result = run(text, {"group": [0, 1, 0, 0, 3], "y": [2, 0, 5, 1, 1], "seen": 1, "x": clamps})
    np.testing.assert_allclose(result.mean["x"], [9 / 4, 1 / 2, 1, 2])
    np.testing.assert_allclose(result.variance["x"], [9 / 16, 1 / 4, 1, 0], atol=1e-9)
    assert result.exact and result.mean["coin"] == pytest.approx(0.75)
    evidence = special.factorial(8) / 4**9 / 240 * 0.5 * 2 * np.exp(-4) * 0.6
    assert result.log_z == pytest.approx(np.log(evidence))


def test_a_scalar_that_drives_a_chain_goes_on_a_grid():
    text = """
        var x ~ Beta(2, 1.5)
        var h[t in 7] ~ Bernoulli(0.5 if t == 0 else (x if h[t - 1] else 1 - x))
        observe y[t in 7] ~ Normal(h[t], 0.5)
    """
    y, paths = (
        np.array([1, 0.8, 1.2, 0.4, 0, -0.2, 0.1]),
        np.array([*itertools.product((0, 1), repeat=7)]),
    )
    stays = (np.diff(paths) == 0).sum(axis=1)
    given = stats.beta(2 + stays, 7.5 - stays)
    weights = (
        0.5 * stats.norm.pdf(y, paths, 0.5).prod(axis=1) * special.beta(2 + stays, 7.5 - stays)
    )
    shares, result = weights / weights.sum(), run(text, {"y": y})
    mean = shares @ given.mean()
    variance = shares @ (given.var() + (given.mean() - mean) ** 2)
    assert_posterior(result, (np.log(weights.sum() / special.beta(2, 1.5)), mean, variance))
    np.testing.assert_allclose(result.mean["h"], shares @ paths, atol=1e-8)


def test_the_grid_closes_in_on_a_narrow_peak():
    y = np.random.default_rng(1).random(5000) < 0.4
    text = """
        var x ~ Uniform(0, 1)
        var h[i in 5000] ~ Bernoulli(x)
        observe y[i in 5000] ~ Bernoulli(0.9 if h[i] else 0.2)
    """

    def log_density(x):
        p = np.where((x > 0) & (x < 1), 0.2 + 0.7 * x, np.nan)
        return y.sum() * np.log(p) + (~y).sum() * np.log1p(-p)

    assert_posterior(run(text, {"y": y}), reference(log_density, marks=[0.3]), tolerance=1e-5)


def test_weights_with_no_posterior_are_refused():
    with pytest.raises(ModelError, match="no finite integral"):
        run("var x in real\nobserve y[k in 2] ~ Bernoulli(sigmoid(x))", {"y": [1, 1]})
    with pytest.raises(ContradictionError, match="no value of `x`"):
        run("var x ~ Uniform(0, 1)\nobserve y[k in 2] ~ Uniform(0, x)", {"y": [0.5, 2]})
    with pytest.raises(UnsupportedError, match="more than once"):
        run("var x ~ Normal(0, 1)\nobserve y[k in 2] = 2 * x", {"y": [1, 1]})


def test_a_heavy_tail_has_infinite_variance():
    assert run("var x ~ StudentT(1.5, 0, 1)").variance["x"] == np.inf


def test_explain_shows_the_integrand():
    shown = fgdsl.compile(fgdsl.parse(DECAY)).explain()
    assert shown.method == "quadrature" and "log L_row(x)" in repr(shown)


def test_the_shipped_model_runs_without_numba():
    script = (
        "import sys, fgdsl; fgdsl.compile(fgdsl.load('decay')).run(); print('numba' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
