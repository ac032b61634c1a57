import numpy as np
import pytest
from scipy import stats
from teaching import instance_of

from fgdsl.distributions import domain, log_density, log_of, moments, sample
from fgdsl.errors import ModelError, UnsupportedError
from fgdsl.ir import expr as ex
from fgdsl.ir.evaluate import evaluate
from fgdsl.ir.frame import Frame


def finite(values, weights):
    return stats.rv_discrete(values=(values, np.divide(weights, np.sum(weights))))


def cut(law, lo, hi):
    return finite(np.arange(lo, hi + 1), law.pmf(np.arange(lo, hi + 1)))


LAWS = {
    "Spin()": finite([-1, 1], [1, 1]),
    "Spin(0.7)": finite([-1, 1], np.exp([-0.7, 0.7])),
    "Bernoulli(0.2)": stats.bernoulli(0.2),
    "Bernoulli(sigmoid(1))": stats.bernoulli(1 / (1 + np.exp(-1))),
    "Binomial(7, 0.3)": stats.binom(7, 0.3),
    "Binomial(3, 1)": finite([3], [1]),
    "Categorical([0.2, 0, 0.8])": finite([0, 2], [0.2, 0.8]),
    "Poisson(2.5)": stats.poisson(2.5),
    "Poisson(0)": finite([0], [1]),
    "Normal(1, 2)": stats.norm(1, 2),
    "Normal(1, variance = 4)": stats.norm(1, 2),
    "Laplace(-1, 0.5)": stats.laplace(-1, 0.5),
    "Exponential(4)": stats.expon(scale=0.25),
    "Uniform(-1, 2)": stats.uniform(-1, 3),
    "Beta(2, 1)": stats.beta(2, 1),
    "Beta(0.5, 3)": stats.beta(0.5, 3),
    "StudentT(5, 1, 2)": stats.t(5, 1, 2),
    "Truncated(Normal(0, 1), -1, 2)": stats.truncnorm(-1, 2),
    "Truncated(Normal(0, 1), 0, inf)": stats.halfnorm(),
    "Truncated(Normal(0, 1), 50, inf)": stats.truncnorm(50, np.inf),
    "Truncated(Normal(0, 1), -inf, -50)": stats.truncnorm(-np.inf, -50),
    "Truncated(Exponential(0.5), 1, 20)": stats.truncexpon(9.5, 1, 2),
    "Truncated(Poisson(3), 1, 4)": cut(stats.poisson(3), 1, 4),
    "Truncated(Poisson(3), 39.5, inf)": cut(stats.poisson(3), 40, 70),
    "Mixture([0.3, 0.7], [1, -1])": finite([-1, 1], [0.7, 0.3]),
    "Mixture([0.5, 0.5], [Uniform(0, 1.1), Uniform(1.1, 2.2)])": stats.uniform(0, 2.2),
    "Mixture([0.5, 0.5], [2, Mixture([0.5, 0.5], [0, Spin()])])": finite(
        [-1, 0, 1, 2], [1, 2, 1, 4]
    ),
    "Normal(0, 1) if 1 > 2 else Poisson(1)": stats.poisson(1),
    "3": finite([3], [1]),
}


def declared(text):
    store = instance_of(text).store
    return store, store.model["x"].body


def density_at(store, law, points):
    x = ex.Index("x")
    return evaluate(store, log_density(law, x), Frame(len(points), {x: np.array(points)}))


def draws(store, law, count=4000):
    return sample(store, law, Frame(count), np.random.default_rng(0))


@pytest.mark.parametrize(("text", "exact"), LAWS.items(), ids=list(LAWS))
def test_density_moments_and_draws_match_scipy(text, exact):
    store, law = declared(f"var x ~ {text}")
    discrete, drawn = hasattr(exact, "pmf"), draws(store, law)
    points = np.r_[drawn[:20], -2, -1, 0.25, 1, 1.5, 2, 3, 8]
    with np.errstate(divide="ignore"):
        expected = exact.logpmf(points) if discrete else exact.logpdf(points)
    assert density_at(store, law, points) == pytest.approx(expected, abs=1e-9)
    assert [store.number(m) for m in moments(law)] == pytest.approx(
        [exact.mean(), exact.var()], rel=1e-5, abs=1e-9
    )
    jitter = np.random.default_rng(1).random(len(drawn)) * exact.pmf(drawn) if discrete else 0
    assert stats.kstest(exact.cdf(drawn) - jitter, "uniform").pvalue > 1e-3


def test_complex_normal_has_its_variance_in_the_modulus():
    store, law = declared("var x ~ ComplexNormal(1, variance = 4)")
    drawn, part = draws(store, law), stats.norm(0, np.sqrt(2))
    assert np.mean(abs(drawn - 1) ** 2) == pytest.approx(4, rel=0.05)
    expected = part.logpdf(drawn.real - 1) + part.logpdf(drawn.imag)
    assert density_at(store, law, drawn) == pytest.approx(expected)


def test_an_atom_outweighs_a_density_at_its_own_value():
    store, law = declared("var x ~ Mixture([0.8, 0.2], [0, Normal(1, 1)])")
    expected = np.log([0.8, 0.2 * stats.norm.pdf(1)])
    assert density_at(store, law, [0.0, 2.0]) == pytest.approx(expected)
    assert [store.number(m) for m in moments(law)] == pytest.approx([0.2, 0.36])


@pytest.mark.parametrize(
    ("text", "values"), [("{4, -1, 0}", [-1, 0, 4]), ("range(2, 5)", [2, 3, 4])]
)
def test_a_domain_weighs_each_value_one(text, values):
    store, law = declared(f"var x in {text}")
    assert density_at(store, law, [*values, 2.5, 5]).tolist() == [0, 0, 0, -np.inf, -np.inf]
    assert [store.number(m) for m in moments(law)] == pytest.approx(
        [np.mean(values), np.var(values)]
    )
    seen, counts = np.unique(draws(store, law), return_counts=True)
    assert seen.tolist() == values and stats.chisquare(counts).pvalue > 1e-3


def test_extreme_arguments_stay_finite():
    assert density_at(*declared("var x ~ Spin(1000)"), [-1.0, 1.0]).tolist() == [-2000, 0]
    assert density_at(*declared("var x ~ Bernoulli(sigmoid(900))"), [0.0]) == -900
    store, weight = declared("factor x = 2 * exp(5000) / cosh(3000)")
    assert store.number(log_of(weight, None)) == pytest.approx(2000 + np.log(4))


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("var x in {3, 1, 2}", [3, 1, 2]),
        ("var x[i in 3] in range(i, i + 2)", [0, 1, 2, 3]),
        ("var x ~ Spin()", [-1, 1]),
        ("var x ~ Mixture([0.5, 0.5], [4, Binomial(2, 0.5)])", [0, 1, 2, 4]),
        ("var x ~ Truncated(Poisson(1), 0.5, 3)", [1, 2, 3]),
        ("var x ~ Truncated(Binomial(3, 0.5), 1, inf)", [1, 2, 3]),
        ("var s ~ Spin()\nvar x ~ 2 * s + 1", [-1, 3]),
        ("var e[i in 9] ~ Bernoulli(0.1)\nobserve x = sum(e) % 2", [0, 1]),
        ("var s[i in 9] ~ Spin()\nobserve x = prod(s)", [-1, 1]),
        ("var x[t in 999] ~ 0 if t == 0 else 1 - x[t - 1]", [0, 1]),
        ("var s[t in 3] ~ Spin()\nvar x[t in 3] ~ 0 if t == 0 else x[t - 1] + s[t]", range(-2, 3)),
        ("param v = [5, 7]\nvar x[t in 3] ~ 0 if t == 0 else v[t - 1]", [0, 5, 7]),
        ("var x[t in 999] ~ 0 if t == 0 else 1 + x[t - 1]", None),
        ("var x ~ Poisson(1)", None),
        ("var x ~ Mixture([0.5, 0.5], [0, Normal(0, 1)])", None),
        ("var x in real", None),
    ],
)
def test_domains(text, values):
    store = instance_of(text).store
    found = domain(store, store.model["x"])
    assert found is None if values is None else found.tolist() == list(values)


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("Bernoulli(1.5)", ModelError, "`p` of `Bernoulli` must be between 0 and 1, but it is 1.5"),
        ("Binomial(2.5, 0.5)", ModelError, "`n` of `Binomial` must be a whole number"),
        ("Poisson(-1)", ModelError, "`rate` of `Poisson` must be zero or more"),
        ("Normal(0, -1)", ModelError, "`sd` of `Normal` must be zero or more"),
        ("Normal(0, variance = -1)", ModelError, "a variance cannot be negative"),
        ("Normal(0 / 0, 1)", ModelError, "`mean` of `Normal` must be finite"),
        ("Uniform(2, 0)", ModelError, "`hi - lo` of `Uniform` must be positive"),
        ("Categorical([0.5, 0.6])", ModelError, "total weight of `Categorical` must be 1, but"),
        ("Mixture([2, -1], [0, 1])", ModelError, "each weight of `Mixture` must be between"),
        ("Truncated(Uniform(2, 3), 0, 1.5)", ModelError, "needs some probability"),
        ("Truncated(Spin(), 0, 1)", UnsupportedError, "cannot be truncated"),
    ],
)
def test_bad_arguments_are_reported_at_the_law(text, error, message):
    store, law = declared(f"var x ~ {text}")
    for use in (draws, lambda *args: density_at(*args, [1.0])):
        with pytest.raises(error, match=message) as caught:
            use(store, law)
        assert caught.value.span.text == text
