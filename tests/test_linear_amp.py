"""AMP and its relatives against the large-N theory, a plain iteration, and hard matrices."""

import tracemalloc

import numpy as np
import pytest
from gaussians import matrix, regression

import fgdsl

METHODS = ["amp", "vamp", "swamp", "rbp"]
RIDGE = """
param M
param N
param unit = 1.0
var x[i in N] ~ Normal(0, unit)
data F[mu in M, i in N]
observe y[mu in M] ~ Normal(F[mu] @ x, 0.5 * unit)
"""


def run(name, method="auto", data=None, options=None, **params):
    return fgdsl.compile(fgdsl.load(name, **params), method).run(data, **options or {})


def mse(result):
    return result.scores["x"]["mse"]


def sense(F, method="auto", **options):
    return run("compressed_sensing", method, {"F": F}, options)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("kind", "method"),
    [
        ("iid", "amp"),
        ("mean", "amp"),
        ("binary", "amp"),
        ("scaled", "amp"),
        ("blocks", "amp"),
        ("conditioned", "vamp"),
        ("correlated", "vamp"),
    ],
)
def test_auto_recovers_on_any_matrix(kind, method, seed):
    result = sense(matrix(kind, 500, 1000, seed), seed=seed)
    assert (result.method, result.converged) == (method, True)
    assert mse(result) < 1e-6


def test_auto_moves_on_when_the_survey_is_fooled():
    F = matrix("iid", 500, 1000, 0)
    F[:, :12] = F[:, :1] + 0.1 * F[:, :12]  # Too few columns to show in a sample of rows.
    result = fgdsl.compile(fgdsl.parse(RIDGE.replace("0.5 *", "0.01 *"))).run({"F": F})
    assert result.converged
    exact = regression(F, result.instance.store.array("y"), 1e-4)
    np.testing.assert_allclose(result.mean["x"], exact.mean, atol=1e-3)


def test_a_method_that_fails_says_so():
    result = sense(matrix("conditioned", 200, 400, 0), "amp", damping=0.0)
    assert (result.method, result.converged) == ("amp", False)
    assert np.isfinite(result.mean["x"]).all()


def test_vamp_stays_at_the_answer():
    result = sense(matrix("correlated", 500, 1000, 0), "vamp", tol=0, max_iter=400)
    assert result.iterations == 400 and result.converged
    assert mse(result) < 1e-6


@pytest.mark.parametrize(
    ("name", "params", "predicted"),
    [
        ("compressed_sensing", {"alpha": 0.3, "Delta": 0.01}, 0.100878),
        ("compressed_sensing", {"alpha": 0.5, "Delta": 0.01}, 0.024573),
        ("perceptron", {"alpha": 1.0}, 0.439285),
        ("logistic", {"alpha": 2.0}, 0.736564),
    ],
)
def test_errors_match_the_theory(name, params, predicted):
    results = [run(name, options={"seed": seed}, N=1500, **params) for seed in range(20)]
    assert all(result.converged for result in results)
    for errors in (list(map(mse, results)), [result.variance["x"].mean() for result in results]):
        standard_error = np.std(errors, ddof=1) / np.sqrt(len(errors))
        assert abs(np.mean(errors) - predicted) < 3 * standard_error < 0.15 * predicted


def test_sensing_recovers_where_l1_cannot():
    assert mse(run("compressed_sensing", N=2000, alpha=0.42)) < 1e-6


def test_only_a_planted_start_recovers_in_the_hard_phase():
    assert mse(run("compressed_sensing", N=2000, alpha=0.28)) > 0.05
    assert mse(run("compressed_sensing", options={"init": "planted"}, N=2000, alpha=0.28)) < 1e-6


def test_a_start_breaks_the_sign_of_phase_retrieval():
    model = fgdsl.load("phase_retrieval", N=300)
    draw = model.sample()
    for x in (draw.truth["x"], -draw.truth["x"]):
        result = fgdsl.compile(model).run(draw.data, start={"x": x})
        np.testing.assert_allclose(result.mean["x"], x, atol=1e-5)


@pytest.mark.parametrize("method", METHODS)
def test_the_binary_perceptron_is_recovered_and_kept(method):
    N, alpha = (2000, 1.7) if method == "amp" else (400, 2.0)  # Small sizes blur the threshold.
    result = run("perceptron", method, N=N, alpha=alpha)
    assert result.converged and result.scores["x"]["accuracy"] == 1
    assert result.log_z == pytest.approx(-N * np.log(2), abs=0.5)


@pytest.mark.parametrize("method", METHODS)
def test_phase_retrieval_leaves_zero(method):
    result = run("phase_retrieval", method, N=300)
    assert result.converged and mse(result) < 1e-10


@pytest.mark.parametrize("method", METHODS)
def test_no_noise(method):
    result = run("compressed_sensing", method, N=300, Delta=0)
    assert result.converged and mse(result) < 1e-12
    assert (result.variance["x"] >= 0).all()


def test_the_methods_agree_on_the_free_energy():
    log_z = [run("perceptron", method, N=400, alpha=1.0).log_z for method in METHODS]
    assert np.ptp(log_z) < 2 and log_z[0] < -200


def test_the_other_shipped_models():
    assert run("cdma", N=500).scores["x"]["accuracy"] > 0.99
    sparse = run("sparse_sensing", N=2000)
    assert sparse.method == "rbp" and mse(sparse) < 1e-6


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("kind", ["iid", "blocks"])
def test_each_step_is_that_of_a_plain_iteration(kind, order):
    F, y = matrix(kind, 201, 402, 0), np.random.default_rng(0).normal(size=201)
    squares = F**2 if kind == "blocks" else np.outer((F**2).sum(1), (F**2).sum(0)) / (F**2).sum()
    a, v, g = np.zeros(402), np.ones(402), np.zeros(201)
    for _ in range(5):
        V = squares @ v
        g = (y - F @ a + V * g) / (0.25 + V)
        A = 1 / (0.25 + V) @ squares
        a, v = (g @ F + A * a) / (1 + A), 1 / (1 + A)
    data = {"F": np.asarray(F, order=order), "y": y}
    result = fgdsl.compile(fgdsl.parse(RIDGE), "amp").run(data, tol=0, max_iter=5)
    assert result.iterations == len(result.trace) == 5
    np.testing.assert_allclose(result.mean["x"], a, atol=1e-12)
    np.testing.assert_allclose(result.variance["x"], v, rtol=1e-12)


@pytest.mark.parametrize(
    ("kind", "order", "dtype"),
    [("iid", "C", float), ("mean", "F", float), ("blocks", "C", np.float32)],
)
def test_narrow_passes_end_at_the_exact_answer_in_little_memory(kind, order, dtype):
    F = np.asarray(matrix(kind, 2000, 1100, 0), dtype, order)
    before, y = F.copy(), np.random.default_rng(0).normal(size=2000)
    exact, program = regression(F.astype(float), y, 0.25), fgdsl.compile(fgdsl.parse(RIDGE))
    first = program.run({"F": F, "y": y}, tol=1e-11, threads=2)
    tracemalloc.start()
    second = program.run({"F": F, "y": y}, tol=1e-11, threads=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert first.method == "amp" and np.array_equal(first.mean["x"], second.mean["x"])
    np.testing.assert_allclose(first.mean["x"], exact.mean, atol=1e-9)
    assert first.log_z == pytest.approx(exact.log_z, abs=5)
    assert peak < 0.6 * F.size * 8 and np.array_equal(F, before)
    single = program.run({"F": F, "y": y}, precision=32, threads=1)
    np.testing.assert_allclose(single.mean["x"], exact.mean, atol=1e-3)


@pytest.mark.parametrize("method", METHODS)
def test_other_units_give_the_same_answer(method):
    F, y = matrix("iid", 100, 150, 0), np.random.default_rng(0).normal(size=100)
    F[:, 7] = 0
    plain, scaled = (
        fgdsl.compile(fgdsl.parse(RIDGE, unit=unit), method).run({"F": F, "y": y * unit})
        for unit in (1, 1e6)
    )
    assert plain.iterations == scaled.iterations
    np.testing.assert_allclose(scaled.mean["x"] / 1e6, plain.mean["x"], atol=1e-9)
    assert (plain.mean["x"][7], plain.variance["x"][7]) == pytest.approx((0, 1))  # Its prior.


def test_missing_labels_are_left_out_and_predicted():
    model = fgdsl.load("perceptron", N=300, alpha=8.0)
    draw = model.sample()
    F, y = draw.data["F"], draw.data["y"]
    seen = np.arange(len(y)) % 8 == 0
    masked = fgdsl.compile(model).run({"F": F, "y": np.where(seen, y, np.nan)})
    alone = run("perceptron", data={"F": F[seen], "y": y[seen]})
    np.testing.assert_allclose(masked.mean["x"], alone.mean["x"], atol=1e-9)
    guess = masked.mean["y"][~seen]
    assert np.mean(guess * y[~seen]) == pytest.approx(np.mean(guess**2), abs=0.05)


def test_a_complex_matrix_is_an_error():
    with pytest.raises(fgdsl.FgdslError, match="complex"):
        sense(matrix("iid", 300, 600, 0) * 1j)


def test_explain_shows_the_derived_functions():
    explanation = fgdsl.compile(fgdsl.load("compressed_sensing", N=200)).explain()
    assert explanation.method == "amp" and "vamp" in explanation.reason
    assert {"the denoiser of x", "the output function of y"} <= explanation.updates.keys()
    assert "def along(" in explanation.source
    compile(explanation.source, "<source>", "exec")


def test_many_hard_labels_on_few_unknowns_are_calibrated():
    text = """
    var x[i in 3] ~ Normal(0, 1)
    data F[mu in 20000, i in 3] ~ Normal(0, 1)
    observe y[mu in 20000] = sign(F[mu] @ x + 0.3)"""
    for seed in range(3):
        result = fgdsl.compile(fgdsl.parse(text)).run(seed=seed)
        assert result.converged and mse(result) < 16 * result.variance["x"].mean() < 1e-3


def test_an_intercept_beside_uncentred_columns():
    F, y = matrix("binary", 400, 200, 0), np.random.default_rng(0).normal(size=400)
    F[:, 0] = 1
    result, exact = fgdsl.compile(fgdsl.parse(RIDGE)).run({"F": F, "y": y}), regression(F, y, 0.25)
    np.testing.assert_allclose(result.mean["x"], exact.mean, atol=1e-6)
    np.testing.assert_allclose(result.variance["x"], exact.variance, rtol=1e-6)


def test_long_sums_of_discrete_variables_with_real_weights_skip_the_tables():
    text = """
    var x[i in 500] ~ Bernoulli(0.05)
    graph H[a in 200, i in 500] ~ Regular(20, 8)
    data W[(a, i) in H] ~ Uniform(0.5, 1)
    observe y[a in 200] ~ Normal(sum(W[a, i] * x[i] for i in H[a]), 0.1)"""
    result = fgdsl.compile(fgdsl.parse(text)).run()
    assert result.method == "rbp" and result.scores["x"]["accuracy"] == 1


def test_a_travelling_front_is_not_taken_for_a_stall():
    """Spatial coupling recovers at alpha = 0.55, where independent entries need 0.589."""
    text = """
    let block[mu in 2200] = 0 if mu < 300 else 1 + (mu - 300) * 9 // 1900
    let strength(r, b) = 1 if r - 2 <= b <= r else (0.2 if b == r + 1 else 0)
    var x[i in 4000] ~ Mixture([0.6, 0.4], [0, Normal(0, 1)])
    data F[mu in 2200, i in 4000] ~ Normal(0, variance = strength(block[mu], i // 400) / 4000)
    observe y[mu in 2200] ~ Normal(F[mu] @ x, 1e-5)"""
    result = fgdsl.compile(fgdsl.parse(text)).run()
    assert (result.method, result.converged) == ("amp", True) and mse(result) < 1e-6


TIES = """
param M = 600
param N = 200
param unit = 1.0
var x[i in N] ~ Spin()
data F[mu in M, i in N] ~ Mixture([0.5, 0.5], [-unit, unit])
observe y[mu in M] = sign(F[mu] @ x)
"""


@pytest.mark.parametrize("unit", [1, 2**-10])
def test_a_sum_of_whole_steps_may_land_on_the_jump_of_sign(unit):
    model = fgdsl.parse(TIES, unit=unit)
    draw = model.sample(seed=0)
    result = fgdsl.compile(model, "amp").run(draw.data, truth=draw.truth)
    assert (draw.data["y"] == 0).any() and result.converged and mse(result) < 1e-6
    assert result.log_z == pytest.approx(-200 * np.log(2), rel=0.1)


def test_labels_of_zero_are_not_taken_for_ties_that_cannot_happen():
    F = np.random.default_rng(0).standard_normal((600, 200))
    with pytest.raises(fgdsl.FgdslError, match="labels 0 and 1"):
        fgdsl.compile(fgdsl.parse(TIES)).run({"F": F, "y": F.sum(axis=1) > 0})


def test_a_small_gaussian_model_with_loops_has_exact_variances():
    gaps = np.subtract.outer(np.arange(400), np.arange(400))
    F = np.exp(-(gaps**2) / 8) * (abs(gaps) < 9) * 50  # A blur.
    y = F @ np.random.default_rng(0).standard_normal(400)
    result = fgdsl.compile(fgdsl.parse(RIDGE)).run({"F": F, "y": y})
    covariance = np.linalg.inv(4 * F.T @ F + np.eye(400))
    assert result.converged
    assert result.mean["x"] == pytest.approx(4 * covariance @ F.T @ y, abs=1e-6)
    assert result.variance["x"] == pytest.approx(np.diag(covariance), rel=1e-6)


def test_gaussian_bp_finds_the_means_of_a_stiff_field():
    field = """
    param N = 100
    var x[i in N] in real
    graph G[i < j in N] = grid(10, 10)
    factor smooth[(i, j) in G] = exp(-500 * (x[i] - x[j]) ** 2)
    observe y[i in N] ~ Normal(x[i], 1)
    observe u[i in range(98)] ~ Normal(x[i] + x[i + 1] - x[i + 2], 1)
    """
    y = np.random.default_rng(0).normal(1, 1, 100)
    result = fgdsl.compile(fgdsl.parse(field), "rbp").run({"y": y, "u": y[2:]})
    steps, one = np.diff(np.eye(10), axis=0), np.eye(100)
    D = np.vstack([np.kron(steps, np.eye(10)), np.kron(np.eye(10), steps)])
    F = one[:-2] + one[1:-1] - one[2:]
    exact = np.linalg.solve(1000 * D.T @ D + one + F.T @ F, y + y[2:] @ F)
    assert result.converged and result.mean["x"] == pytest.approx(exact, abs=1e-8)


@pytest.mark.parametrize("test", ["> 0", ">= 1", "!= 0", "> 0.9"])
def test_group_testing_does_not_depend_on_how_a_threshold_is_written(test):
    model = fgdsl.parse(f"""
    param N = 1000
    var x[i in N] ~ Bernoulli(0.02)
    data F[mu in 300, i in N] ~ Bernoulli(0.035)
    observe y[mu in 300] = F[mu] @ x {test}
    """)
    result = fgdsl.compile(model, "rbp").run()
    assert result.converged and mse(result) < 0.002


def test_a_factor_may_fix_a_sum_of_whole_steps():
    text = TIES.replace("observe y[mu in M] = sign(F[mu] @ x)", "data b[mu in M]\n")
    model = fgdsl.parse(text + "factor c[mu in M] = F[mu] @ x == b[mu]")
    signs = np.random.default_rng(0).choice([-1, 1], (151, 200))
    result = fgdsl.compile(model, "amp").run({"F": signs[1:], "b": signs[1:] @ signs[0]})
    assert result.converged and (result.estimate["x"] == signs[0]).all()
