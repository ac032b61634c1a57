"""However a Gaussian model is spelled, the answer is that of dense linear algebra."""

import numpy as np
import pytest
from gaussians import matrix, quadratic, regression

import fgdsl

M, N = 30, 12
RNG = np.random.default_rng(0)
F, G = RNG.standard_normal((2, M, N))
Y, U = RNG.standard_normal((2, M))
HEAD = f"""
param M = {M}
param N = {N}
var x[i in N] ~ Normal(0, 1)
data F[mu in M, i in N]
"""


def solve(text, data=None, method="auto", **options):
    return fgdsl.compile(fgdsl.parse(text), method).run(data, tol=1e-11, **options)


def check(result, exact, names=("x",), loops=False):
    assert result.converged
    mean, variance = (
        np.concatenate([each[name].ravel() for name in names])
        for each in (result.mean, result.variance)
    )
    np.testing.assert_allclose(mean, exact.mean, atol=1e-8)
    if not loops:
        np.testing.assert_allclose(variance, exact.variance, rtol=1e-7)
        assert result.log_z == pytest.approx(exact.log_z, rel=1e-9, abs=1e-7)


@pytest.mark.parametrize(
    ("mean", "weights", "offset"),
    [
        ("(F @ x)[mu]", F, 0),
        ("F[mu] @ x", F, 0),
        ("x @ F[mu]", F, 0),
        ("sum(x[i] * F[mu, i] for i in N)", F, 0),
        ("2 - (F @ x)[mu] / 3", -F / 3, 2),
        ("sum(F[mu, i] * x[i] / (mu + 1) for i in N)", F / np.arange(1, M + 1)[:, None], 0),
        ("F[mu] @ (x - 1)", F, -F.sum(axis=1)),
        ("(abs(F) - 0.5)[mu] @ x", abs(F) - 0.5, 0),
        ("(standardize(F) @ x)[mu]", (F - F.mean(axis=0)) / F.std(axis=0), 0),
        ("sum(F[mu, i] * x[i] for i in N if i % 2)", F * (np.arange(N) % 2), 0),
        ("sum(F[mu, i] * x[i] for i in range(3, N))", F * (np.arange(N) >= 3), 0),
        ("F[mu] @ x + 0.5 * (F[mu] @ x) + x[0]", 1.5 * F + np.eye(N)[0], 0),
        ("F[M - 1 - mu] @ x", F[::-1], 0),
        ("F[mu] @ x if mu < 20 else sum(x)", np.where(np.arange(M)[:, None] < 20, F, 1), 0),
    ],
)
def test_spellings(mean, weights, offset):
    result = solve(f"{HEAD}observe y[mu in M] ~ Normal({mean}, 0.5)", {"F": F, "y": Y})
    check(result, regression(weights, Y - offset, 0.25))


def test_a_transposed_matrix():
    text = HEAD.replace("F[mu in M, i in N]", "F[i in N, mu in M]")
    result = solve(
        f"{text}let z = x @ F\nobserve y[mu in M] ~ Normal(z[mu], 1)", {"F": F.T, "y": Y}
    )
    check(result, regression(F, Y, 1))


def test_a_factor_that_sums_over_the_rows():
    text = (
        f"{HEAD}data y[mu in M]\nfactor fit = exp(-sum((y[mu] - F[mu] @ x) ** 2 for mu in M) / 2)"
    )
    exact = regression(F, Y, 1)
    check(
        solve(text, {"F": F, "y": Y}), exact._replace(log_z=exact.log_z + M / 2 * np.log(2 * np.pi))
    )


def test_two_vectors_and_a_flat_intercept_with_noise_by_row():
    text = f"""{HEAD}data G[mu in M, i in N]
    var w[i in N] ~ Normal(0, 2)
    var b in real
    observe y[mu in M] ~ Normal(b + F[mu] @ x + G[mu] @ w, variance = 1 + mu)"""
    prior = np.r_[np.ones(N), np.full(N, 4), np.inf]
    exact = regression(np.c_[F, G, np.ones(M)], Y, 1 + np.arange(M), prior)
    check(solve(text, {"F": F, "G": G, "y": Y}), exact, ("x", "w", "b"))


@pytest.mark.parametrize("second", ["F", "G"])
def test_two_observations(second):
    text = f"""{HEAD}data G[mu in M, i in N]
    observe y[mu in M] ~ Normal(F[mu] @ x, 1)
    observe u[nu in M] ~ Normal(2 * ({second}[nu] @ x), 1)"""
    stacked = np.r_[F, 2 * {"F": F, "G": G}[second]]
    check(solve(text, {"F": F, "G": G, "y": Y, "u": U}), regression(stacked, np.r_[Y, U], 1))


def test_gaps_are_predicted_and_clamps_are_kept():
    seen, x = np.arange(M) % 3 > 0, np.r_[0.5, -1, np.full(N - 2, np.nan)]
    data = {"F": F, "y": np.where(seen, Y, np.nan), "x": x}
    result = solve(f"{HEAD}observe y[mu in M] ~ Normal(F[mu] @ x, 1)", data)
    offset, free = F[:, :2] @ x[:2], F[:, 2:]
    exact = regression(free[seen], (Y - offset)[seen], 1)
    np.testing.assert_allclose(result.mean["x"], np.r_[x[:2], exact.mean], atol=1e-8)
    np.testing.assert_allclose(result.variance["x"], np.r_[0, 0, exact.variance], rtol=1e-7)
    assert result.log_z == pytest.approx(exact.log_z - 0.625 - np.log(2 * np.pi))
    spread = 1 + np.diag(free @ exact.covariance @ free.T)
    np.testing.assert_allclose(result.mean["y"], np.where(seen, Y, offset + free @ exact.mean))
    np.testing.assert_allclose(result.variance["y"], np.where(seen, 0, spread), rtol=1e-7)


@pytest.mark.parametrize("method", ["rbp", "amp", "vamp", "swamp"])
@pytest.mark.parametrize("shape", [(300, 400), (400, 300)])
def test_every_method_has_the_exact_mean_and_nearly_the_exact_log_z(method, shape):
    weights, y = matrix("iid", *shape, seed=1), np.random.default_rng(1).normal(size=shape[0])
    text = HEAD.replace(f"{M}", f"{shape[0]}").replace(f"= {N}", f"= {shape[1]}")
    text += "observe y[mu in M] ~ Normal(F[mu] @ x, 0.5)"
    result, exact = solve(text, {"F": weights, "y": y}, method), regression(weights, y, 0.25)
    assert result.method == method
    check(result, exact, loops=True)
    assert result.variance["x"].mean() == pytest.approx(exact.variance.mean(), rel=0.01)
    assert result.log_z == pytest.approx(exact.log_z, abs=2)  # Loops add O(1) to a total of O(N).


KALMAN = """
param T
var x[t in T] ~ Normal(0, 2) if t == 0 else Normal(0.9 * x[t - 1], 0.3)
observe y[t in T] ~ Normal(x[t], 0.7)
"""


def test_a_kalman_chain_is_exact_with_gaps():
    T, seen = M, np.arange(M) % 4 > 0
    steps = np.eye(T) - 0.9 * np.eye(T, k=-1)
    noise = np.r_[4, np.full(T - 1, 0.09), np.full(seen.sum(), 0.49)]
    exact = regression(np.r_[steps, np.eye(T)[seen]], np.r_[np.zeros(T), Y[seen]], noise, np.inf)
    result = solve(KALMAN, {"y": np.where(seen, Y, np.nan)})
    check(result, exact)
    assert result.exact and result.iterations == 1
    np.testing.assert_allclose(result.variance["y"][~seen], exact.variance[~seen] + 0.49)


def test_a_long_chain_matches_the_kalman_filter():
    y = np.random.default_rng(2).normal(size=100_000)
    mean, variance, log_z = 0.0, 4.0, 0.0
    for value in y.tolist():
        total = variance + 0.49
        log_z -= 0.5 * ((value - mean) ** 2 / total + np.log(2 * np.pi * total))
        last = mean + variance / total * (value - mean), variance * 0.49 / total
        mean, variance = 0.9 * last[0], 0.81 * last[1] + 0.09
    result = solve(KALMAN, {"y": y})
    assert result.iterations == 1
    assert (result.mean["x"][-1], result.variance["x"][-1]) == pytest.approx(last)
    assert result.log_z == pytest.approx(log_z, rel=1e-11)


TREE = np.array([(RNG.integers(j), j) for j in range(1, M)])
LOOPS = np.r_[TREE, [(3, 29), (5, 28), (0, 27)]]
FIELD = f"""
param N = {M}
var x[i in N] in real
graph G[i < j in N]
data h[i in N]
data J[(i, j) in G]
factor own[i in N] = exp(h[i] * x[i] - 2 * x[i] ** 2)
"""


@pytest.mark.parametrize("edges", [TREE, LOOPS], ids=["tree", "loops"])
@pytest.mark.parametrize("spelling", ["product", "square", "observed", "twice"])
def test_gaussian_bp_on_a_graph(edges, spelling):
    J = np.random.default_rng(3).uniform(-1, 1, len(edges))
    D = np.eye(M)[edges[:, 0]] - np.eye(M)[edges[:, 1]]
    upper = np.eye(M)[edges[:, 0]].T * J @ np.eye(M)[edges[:, 1]]
    product = "factor bond[(i, j) in G] = exp(-J[i, j] * x[i] * x[j])"
    square = "factor spring[(i, j) in G] = exp(-(x[i] - x[j]) ** 2 / 2)"
    observed = "observe y[(i, j) in G] ~ Normal(x[i] - x[j], 1)"
    line, precision, field, constant = {
        "product": (product, upper + upper.T, 0, 0),
        "square": (square, D.T @ D, 0, 0),
        "observed": (observed, D.T @ D, J @ D, -0.5 * (J @ J + len(J) * np.log(2 * np.pi))),
        "twice": (f"{product}\n{square}", upper + upper.T + D.T @ D, 0, 0),
    }[spelling]
    data = {"G": edges, "J": J, "h": Y} | ({"y": J} if spelling == "observed" else {})
    result = solve(FIELD + line, data, "auto" if edges is TREE else "rbp")
    assert (result.method, result.exact) == ("rbp", edges is TREE)
    check(result, quadratic(4 * np.eye(M) + precision, Y + field, constant), loops=edges is LOOPS)


def test_a_quadratic_form():
    Q = np.eye(N) + 0.02 * F.T @ F
    text = f"param N = {N}\nvar x[i in N] in real\ndata Q[i in N, j in N]\ndata h[i in N]\n"
    result = solve(f"{text}factor f = exp(h @ x - x @ (Q @ x) / 2)", {"Q": Q, "h": Y[:N]})
    check(result, quadratic(Q, Y[:N]), loops=True)


def test_a_tree_with_a_sum_of_three():
    text = """
    var a ~ Normal(0, 1)
    var b ~ Normal(0, 2)
    var c ~ Normal(a - b, 0.5)
    var d ~ Normal(2 * c, 1)
    observe y ~ Normal(d, 3)"""
    rows = np.array([[1.0, -1, -1, 0], [0, 0, 2, -1], [0, 0, 0, 1]])
    exact = regression(rows, np.array([0, 0, 1.5]), [0.25, 1, 9], [1, 4, np.inf, np.inf])
    check(solve(text, {"y": 1.5}, "rbp"), exact, "abcd")
    check(solve(text, {"y": 1.5}), exact, "abcd")


def test_a_chain_prior_under_dense_measurements():
    text = HEAD.replace("Normal(0, 1)", "Normal(0 if i == 0 else 0.5 * x[i - 1], 1)")
    result = solve(f"{text}observe y[mu in M] ~ Normal(F[mu] @ x, 1)", {"F": F, "y": Y})
    rows = np.r_[F, np.eye(N) - 0.5 * np.eye(N, k=-1)]
    check(result, regression(rows, np.r_[Y, np.zeros(N)], 1, np.inf))


def test_a_weight_with_no_integral_is_an_error():
    text = "var x[i in 2] ~ Normal(0, 1)\nfactor f = exp(3 * x[0] * x[1])"
    with pytest.raises(fgdsl.FgdslError, match="no finite integral"):
        solve(text)


@pytest.mark.parametrize(
    "line",
    [
        "observe y[mu in M] ~ Normal(F[mu] @ x, exp(x[0]))",
        "observe y[mu in M] ~ Normal(F[mu] @ tanh(x), 1)",
        "factor f = exp(-(x[0] * x[1]) ** 2)",
    ],
)
def test_what_has_no_form_is_refused_at_its_line(line):
    with pytest.raises(fgdsl.FgdslError, match="one weighted sum") as caught:
        solve(HEAD + line, {"F": F} | ({"y": Y} if "observe" in line else {}))
    assert caught.value.span.line == HEAD.count("\n") + 1


def test_a_method_is_never_swapped():
    data = {"G": TREE, "J": Y[1:], "h": Y}
    with pytest.raises(fgdsl.FgdslError, match="--method rbp"):
        solve(f"{FIELD}factor f[(i, j) in G] = exp(J[i, j] * x[i] * x[j])", data, "amp")


def test_small_discrete_sums_stay_with_exact_bp():
    text = """
    var x[i in 60] ~ Bernoulli(0.2)
    graph H[a in 30, i in 60] ~ Regular(4, 2)
    observe y[a in 30] ~ Normal(sum(x[i] for i in H[a]), 0.5)"""
    assert fgdsl.compile(fgdsl.parse(text)).run().method == "bp"
    assert fgdsl.compile(fgdsl.parse(text), "rbp").run().method == "rbp"


@pytest.mark.parametrize(("order", "dtype"), [("C", float), ("F", float), ("C", np.float32)])
def test_a_large_matrix_is_bound_in_place_and_multiplied_whole(order, dtype):
    text = """
    var x[i in 400] ~ Normal(0, 1)
    data F[mu in 300, i in 400]
    observe y[mu in 300] = sum(F[mu, i] * x[i] / (mu + 1) for i in range(5, 400)) + F[mu, 0]
    observe u[i in 400] = (y @ F)[i]"""
    weights = np.asarray(matrix("iid", 300, 400, 0), dtype, order)
    draw = fgdsl.parse(text).sample(data={"F": weights})
    y = weights[:, 5:] @ draw.truth["x"][5:] / np.arange(1, 301) + weights[:, 0]
    assert np.shares_memory(draw.data["F"], weights)
    np.testing.assert_allclose(draw.data["y"], y, atol=1e-12)
    np.testing.assert_allclose(draw.data["u"], y @ weights, atol=1e-12)
    weights[7, 9] = np.nan
    with pytest.raises(fgdsl.FgdslError, match=r"F\[7, 9\]` is missing"):
        fgdsl.parse(text).sample(data={"F": weights})


def test_explain_covers_chains_and_couplings():
    chain = fgdsl.compile(fgdsl.parse(KALMAN)).explain({"y": Y})
    field = fgdsl.parse(f"{FIELD}factor f[(i, j) in G] = exp(J[i, j] * x[i] * x[j])")
    coupled = fgdsl.compile(field).explain({"G": TREE, "J": Y[1:], "h": Y})
    assert chain.method == coupled.method == "rbp"
    assert "linear: 29 sums of 2" in repr(chain) and "quadratic: 29 terms" in repr(coupled)


LEAST_SQUARES = """
var w[i in 3] in real
data X[m in 50, i in 3]
observe y[m in 50] ~ Normal(X[m] @ w, 1)
"""
GRID = "graph G[i < j in 100] = grid(10, 10)\nfactor f[(i, j) in G] = "


def test_least_squares_in_unequal_units():
    X, units = np.random.default_rng(0).standard_normal((50, 3)), np.array([1, 1e5, 1e-5])
    result = solve(LEAST_SQUARES, {"X": X * units, "y": X.sum(axis=1)})
    assert result.mean["w"] * units == pytest.approx(np.ones(3))
    assert result.variance["w"] * units**2 == pytest.approx(np.diag(np.linalg.inv(X.T @ X)))


@pytest.mark.parametrize(
    "text",
    [
        LEAST_SQUARES,
        f"var x[i in 100] in real\n{GRID}exp(-(x[i] - x[j]) ** 2)",
        f"var x[i in 100] ~ Normal(0, 1)\n{GRID}exp(0.265 * x[i] * x[j])",
    ],
)
def test_a_flat_direction_on_loops_is_an_error(text):
    X = np.random.default_rng(0).standard_normal((50, 2))[:, [0, 1, 0]]
    with pytest.raises(fgdsl.FgdslError, match="no finite integral"):
        solve(text, {"X": X, "y": X[:, 1]} if text == LEAST_SQUARES else None)
