"""TAP and low-rank AMP against large-N values, full BP and exact linear algebra."""

import numpy as np
import pytest
from running import run

import fgdsl

SPINS = "param N = 300\nvar x[i in N] ~ Spin()\n"
WIGNER = SPINS + "observe Y[i < j in N] ~ Normal(sqrt(3 / N) * x[i] * x[j], 1)"


def solve(name, data=None, params=None, **options):
    return fgdsl.compile(fgdsl.load(name, **params or {})).run(data, **options)


def up_to_sign(found, expected):
    return min(np.sqrt(np.mean((sign * found - expected) ** 2)) for sign in (1, -1))


def test_spiked_signs_reach_the_predicted_overlap_and_information():
    N, lam, figures = 2000, 2.0, []
    for seed in range(4):
        draw = fgdsl.load("spiked_wigner", N=N).sample(seed)
        result = solve("spiked_wigner", draw.data, truth=draw.truth)
        assert (result.method, result.converged) == ("amp", True)
        noise = draw.data["Y"] - np.sqrt(lam / N) * np.outer(*[draw.truth["x"]] * 2)
        log_likelihood = np.nansum(-(noise**2 + np.log(2 * np.pi)) / 2)
        information = (log_likelihood - result.log_z) / N
        figures.append(
            [np.mean(result.mean["x"] ** 2), result.scores["x"]["accuracy"], information]
        )
    assert np.mean(figures, axis=0) == pytest.approx([0.618448, 0.866965, 0.458715], abs=0.025)


@pytest.mark.parametrize(("lam", "is_ordered"), [(0.7, False), (1.4, True)])
def test_zero_is_left_only_where_it_is_unstable(lam, is_ordered):
    result = solve("spiked_wigner", params={"N": 2000, "lam": lam}, tol=1e-2)
    assert result.converged
    assert (np.mean(result.mean["x"] ** 2) > 0.1) == is_ordered


def test_sk_in_a_field():
    result = solve("sk", params={"N": 1500, "beta": 1 / 3, "h": 4})
    m = result.mean["s"]
    assert result.method == "amp"
    assert [np.mean(m**2), np.mean(m)] == pytest.approx([0.733297, 0.852554], abs=0.01)


def test_wishart_overlaps():
    params = {"N": 3000, "alpha": 0.5, "lam": 2.0, "r": 1}
    results = [solve("low_rank", params=params, seed=seed) for seed in range(4)]
    overlaps = [[np.mean(result.mean[name] ** 2) for name in "uv"] for result in results]
    assert np.mean(overlaps, axis=0) == pytest.approx([1 / 4, 1 / 3], abs=0.04)


@pytest.mark.parametrize(
    "pairs",
    [
        "observe Y[i < j in N] ~ Normal(sqrt(3 / N) * x[i] * x[j], 1)",
        "observe Y[i != j in N] ~ Normal(sqrt(1.5 / N) * x[i] * x[j], 1)",
        "observe Y[i < j in N] ~ Bernoulli(0.6 if x[i] == x[j] else 0.4)",
        "observe Y[i < j in N] ~ Laplace(sqrt(3 / N) * x[i] * x[j], 1)",
        "data w[i in N] ~ Uniform(0.5, 2)\n"
        "observe Y[i < j in N] ~ Poisson(w[i] * w[j] * exp(0.1 * x[i] * x[j]))",
    ],
)
def test_agrees_with_full_bp_given_gaps_and_clamps(pairs):
    draw = fgdsl.parse(SPINS + pairs).sample(0)
    is_missing = np.random.default_rng(0).random((300, 300)) < 0.1
    clamps = np.where(np.arange(300) < 15, draw.truth["x"], np.nan)
    data = draw.data | {"Y": np.where(is_missing, np.nan, draw.data["Y"]), "x": clamps}
    amp, bp = (run(SPINS + pairs, data, method=method) for method in ("amp", "bp"))
    assert amp.converged
    assert np.sqrt(np.mean((amp.mean["x"] - bp.mean["x"]) ** 2)) < 0.02
    assert amp.log_z == pytest.approx(bp.log_z, abs=1.5)
    np.testing.assert_allclose(amp.mean["Y"], bp.mean["Y"], atol=0.05)


def test_three_groups_agree_with_full_bp():
    params = {"N": 250, "q": 3, "mu": 2.6, "p": 0.4}
    model = fgdsl.load("dense_sbm", **params)
    draw = model.sample(0)
    amp, bp = (
        fgdsl.compile(model, method).run(draw.data, truth=draw.truth, init="planted")
        for method in ("amp", "bp")
    )
    assert np.mean(abs(amp.marginals["g"] - bp.marginals["g"])) < 0.02
    assert amp.log_z == pytest.approx(bp.log_z, abs=3)


def test_soft_spins_match_the_exact_gaussian():
    text = """
    param N = 600
    data h[i in N] ~ Normal(0, 1)
    var x[i in N] ~ Normal(h[i], 1)
    data J[i < j in N] ~ Normal(0, variance = 0.09 / N)
    factor bond[i < j in N] = exp(J[i, j] * x[i] * x[j])
    """
    data = fgdsl.parse(text).sample(0).data
    result, J, h = run(text, data), np.nan_to_num(data["J"]), data["h"]
    covariance = np.linalg.inv(np.eye(600) - J - J.T)
    log_z = (h @ covariance @ h - h @ h + np.linalg.slogdet(covariance)[1]) / 2
    np.testing.assert_allclose(result.mean["x"], covariance @ h, atol=1e-5)
    np.testing.assert_allclose(result.variance["x"], covariance.diagonal(), rtol=0.02)
    assert result.log_z == pytest.approx(log_z, abs=0.2)


def test_couplings_with_blocks_are_not_averaged():
    rng, N = np.random.default_rng(0), 1200
    half = np.arange(N) < N // 2
    J = np.triu(rng.normal(0, np.sqrt(2 / N), (N, N)) * (half[:, None] != half), 1)
    text = """
    param N
    var s[i in N] in {-1, 1}
    data J[i < j in N]
    factor bond[i < j in N] = exp(0.8 * J[i, j] * s[i] * s[j])
    factor field[i in N] = exp((2 if i < N / 2 else 0.1) * s[i])
    """
    m, K = run(text, {"J": J}).mean["s"], 0.8 * (J + J.T)
    tap = np.tanh(np.where(half, 2, 0.1) + K @ m - m * (K**2 @ (1 - m**2)))
    np.testing.assert_allclose(m, tap, atol=1e-5)


def test_completes_a_mostly_missing_matrix_in_any_units():
    text = """
    param N = 300
    param unit = 1.0
    var u[i in N, k in 2] ~ Normal(0, unit)
    var v[j in N, k in 2] ~ Normal(0, 1)
    var b[i in N] ~ Normal(0, unit)
    observe Y[i in N, j in N] ~ Normal(3 * unit + b[i] + u[i] @ v[j], 0.1 * unit)
    """
    draw = fgdsl.parse(text).sample(0)
    is_missing = np.random.default_rng(0).random((300, 300)) < 0.85
    is_missing[:, 0] = True
    Y = np.where(is_missing, np.nan, draw.data["Y"])
    result, scaled = run(text, {"Y": Y}), run(text, {"Y": 1e6 * Y}, {"unit": 1e6})
    assert result.converged
    others = [run(text, {"Y": Y}, seed=seed).log_z for seed in range(1, 6)]
    assert others == pytest.approx([result.log_z] * 5, abs=1e-3)
    assert result.variance["v"][0] == pytest.approx([1, 1], abs=1e-4)
    held_out = is_missing & (np.arange(300) > 0)
    error = np.mean((result.mean["Y"] - draw.data["Y"])[held_out] ** 2)
    assert error < 0.013
    assert np.mean(result.variance["Y"][held_out]) == pytest.approx(error, rel=0.1)
    np.testing.assert_allclose(scaled.mean["Y"] / 1e6, result.mean["Y"], atol=1e-4)


@pytest.mark.parametrize(
    ("name", "params"),
    [("gaussian_mixture", {"lam": 8.0}), ("sparse_pca", {}), ("submatrix", {"N": 1500})],
)
def test_errors_match_the_variances_after_the_best_symmetry(name, params):
    result = solve(name, params=params)
    assert (result.method, result.converged) == ("amp", True)
    for variable, scores in result.scores.items():
        assert scores["mse"] == pytest.approx(result.variance[variable].mean(), rel=0.25)


def test_sparse_factors_are_found_up_to_order_and_signs():
    text = """
    param N = 600
    var u[i in N, k in 2] ~ Mixture([0.7, 0.3], [0, Normal(0, 1)])
    observe Y[i < j in N] ~ Normal(sqrt(50 / N) * sum(u[i, k] * u[j, k] for k in range(2)), 1)
    """
    result = run(text)
    assert result.scores["u"]["mse"] == pytest.approx(result.variance["u"].mean(), rel=0.25)


def test_a_symmetry_that_the_prior_breaks_is_not_used():
    text = WIGNER.replace("Spin()", "Spin(0.01)")
    draw = fgdsl.parse(text).sample(0)
    wrong = {"x": -draw.truth["x"]}
    result = run(text, draw.data, method="amp", truth=draw.truth, start=wrong)
    assert result.scores["x"]["accuracy"] < 0.2


def test_options_change_only_what_they_should():
    draw = fgdsl.load("spiked_wigner", N=1800).sample(0)
    Y = np.nan_to_num(draw.data["Y"])
    Y += Y.T
    np.fill_diagonal(Y, 7)
    given = Y.copy()

    def mean(**options):
        return solve("spiked_wigner", {"Y": Y}, **options).mean["x"]

    expected = solve("spiked_wigner", draw.data, threads=1).mean["x"]
    assert np.array_equal(mean(threads=2), mean(threads=2))
    for options in ({"threads": 2}, {"damping": 0.6}, {"seed": 5}, {"precision": 32}):
        assert up_to_sign(mean(**options), expected) < 1e-4
    assert np.array_equal(Y, given)
    assert solve("spiked_wigner", {"Y": Y}, tol=0, max_iter=150).iterations == 150
    assert not solve("spiked_wigner", {"Y": Y}, damping=0.9999, max_iter=50, tol=1e-3).converged


def test_small_discrete_problems_go_to_bp():
    assert run(WIGNER, params={"N": 100}).method == "bp"
    assert run(WIGNER, params={"N": 100}, method="amp").method == "amp"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("observe Y[i < j in N] ~ Normal(tanh(x[i]) * x[j], 1)", "one bilinear term"),
        ("observe Y[i < j in N] = sign(x[i] * x[j])", "cannot be expanded"),
        ("observe Y[i < j in N] ~ Bernoulli(sigmoid(30 * x[i] * x[j]))", "too strong"),
        ("observe Y[i < j in N] ~ Poisson(exp(1 + 0.4 * x[i] * x[j]))", "too strong"),
        ("observe Y[i < j in N] ~ Normal(x[i] * x[j] + x[i], 1)", "swapped"),
    ],
)
def test_what_has_no_form_is_refused_at_its_line(line, message):
    with pytest.raises(fgdsl.FgdslError, match=message) as caught:
        run(f"param N = 50\nvar x[i in N] ~ Normal(0, 1)\n{line}")
    assert caught.value.span.line == 3 and caught.value.hint


def test_explain_shows_the_score_and_the_denoiser():
    explanation = fgdsl.compile(fgdsl.load("sparse_pca", N=400)).explain()
    assert "S[i,j] = " in repr(explanation) and "computed as it is read" in repr(explanation)
    compile(explanation.source, "kernel", "exec")


def test_well_separated_clusters_do_not_merge():
    for seed in range(3):
        result = solve("gaussian_mixture", params={"N": 200, "lam": 300.0}, seed=seed)
        assert result.converged and result.scores["g"]["accuracy"] == 1
