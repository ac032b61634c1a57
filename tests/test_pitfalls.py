"""Cases where a straightforward belief propagation is silently wrong, or slow."""

import functools
import itertools
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from plain import Plain, assert_matches, log, log_normal, log_sum, normalised
from running import run

import fgdsl

POTTS = """
    param N
    param q = 2
    param J = 1.0
    var x[i in N] in range(q)
    data h[i in N, s in q]
    graph G[i < j in N]
    factor bond[(i, j) in G] = exp(J * (x[i] == x[j]))
    factor bias[i in N] = exp(h[i, x[i]])
"""


def potts(edges, fields, coupling, **options):
    data = {"G": np.array(edges, int).reshape(-1, 2), "h": fields}
    return run(POTTS, data, {"J": coupling, "N": len(fields)}, "bp", **options)


def beside_a_triangle(edges, fields):
    """A separate loop takes the model off the path for trees."""
    triangle = len(fields) + np.array([[0, 1], [1, 2], [0, 2]])
    return np.r_[edges, triangle], np.r_[fields, np.eye(3, fields.shape[1])]


@pytest.mark.parametrize("loopy", [False, True])
@pytest.mark.parametrize(
    ("leaves", "states", "coupling"),
    [
        (100_000, 2, 1.0),
        (100_000, 3, 0.01),
        (5000, 3, 2.0),
        (5, 2, 500),
        (5, 3, -500),
        (20, 400, 3),
    ],
)
def test_hubs_strong_couplings_and_many_states(leaves, states, coupling, loopy):
    fields = np.random.default_rng(0).normal(size=(leaves + 1, states))
    table = coupling * np.eye(states)
    messages = log_sum(fields[1:, None] + table, 2)
    hub = fields[0] + messages.sum(axis=0)
    leaf = fields[1] + log_sum(hub - messages[0] + table, 1)
    star = np.c_[np.zeros(leaves, int), np.arange(1, leaves + 1)]
    result = potts(*beside_a_triangle(star, fields) if loopy else (star, fields), coupling)
    assert result.converged
    np.testing.assert_allclose(
        result.marginals["x"][:2], [normalised(hub), normalised(leaf)], atol=1e-6
    )
    assert loopy or result.log_z == pytest.approx(log_sum(hub), rel=1e-10)


@pytest.mark.parametrize("loopy", [False, True])
@pytest.mark.parametrize("states", [2, 3])
def test_a_hub_whose_evidence_is_overwhelming_one_way_and_then_the_other(states, loopy):
    fields = np.zeros((2001, states))
    fields[0, 0], fields[1:1001, 0], fields[1001:, 1] = 1, 5, 5
    star = np.c_[np.zeros(2000, int), np.arange(1, 2001)]
    result = potts(*beside_a_triangle(star, fields) if loopy else (star, fields), 3.0)
    assert result.marginals["x"][0, 0] == pytest.approx(math.e / (1 + math.e), abs=1e-6)


@pytest.mark.parametrize("ring", [False, True])
def test_hard_zeros_are_exact_and_tiny_weights_are_not_floored(ring):
    text = f"""
        var x[i in 6] ~ Categorical([1e-200, 1 - 2e-200, 1e-200] if i else [0.25, 0, 0.75])
        factor same[i in {5 + ring}] = x[i] == x[(i + 1) % 6] or x[i] + x[(i + 1) % 6] == 2
    """
    marginals = run(text, method="bp").marginals["x"]
    assert (marginals[:, 1] == 0).all()
    np.testing.assert_allclose(marginals, [[0.25, 0, 0.75]] + [[0.5, 0, 0.5]] * 5, atol=1e-6)


@pytest.mark.parametrize("precision", [32, 64])
@pytest.mark.parametrize("certainty", [50, 800])
def test_a_code_corrects_a_near_certain_wrong_bit(certainty, precision):
    text = """
        var e[i in 600] in {0, 1}
        data ratio[i in 600]
        graph H[a in 300, i in 600] ~ Regular(6, 3)
        factor channel[i in 600] = exp(-ratio[i] * e[i])
        factor check[a in 300] = sum(e[i] for i in H[a]) % 2 == 0
    """
    ratios = np.where(np.arange(600) == 7, -certainty, certainty)
    result = run(text, {"ratio": ratios}, precision=precision, method="bp")
    assert result.converged and result.mean["e"].max() < {32: 1e-5, 64: 1e-12}[precision]
    assert result.log_z == pytest.approx(0, abs=1e-3)


BITS = "var x[i in 6] ~ Bernoulli(0.4)\n"


@pytest.mark.parametrize(
    ("text", "data"),
    [
        (BITS + "factor a = x[2]\nfactor b = 1 - x[2]", {}),
        (BITS + "factor a = x[0] == x[1]\nfactor b = x[1] != x[0]", {}),
        (BITS + "factor a[i in 5] = x[i] == x[i + 1]", {"x": [0, *[np.nan] * 4, 1]}),
        (BITS + "factor a[i in 6] = x[i] <= x[(i + 1) % 6]", {"x": [1, *[np.nan] * 4, 0]}),
        (BITS + "observe y = sum(x)", {"y": 7}),
        (BITS + "observe y = sum(x)\nfactor a = x[0] == 0", {"y": 6}),
        ("var x ~ Bernoulli(0)", {"x": 1}),
    ],
)
def test_impossible_evidence_names_a_variable(text, data):
    with pytest.raises(fgdsl.ContradictionError, match=r"`[xy][\[`]"):
        run(text, data, method="bp")


def test_a_contradiction_that_bp_cannot_prove_is_never_reported_as_exact():
    result = run("var x[i in 3] ~ Bernoulli(0.3)\nfactor f[i < j in 3] = x[i] != x[j]", method="bp")
    assert not result.exact and np.isfinite(result.marginals["x"]).all()


@pytest.mark.parametrize(
    "bonds",
    [
        "factor a = exp(s[0] * s[1])\nfactor b = exp(s[1] * s[0])",
        "factor a[k in 2] = exp(s[k] * s[1 - k])",
        "factor a[i != j in 2] = exp(s[i] * s[j])",
        "factor a[i in 2, j in 2] = exp(s[i] * s[j])",
        "factor a = exp(s[0] * s[1])\nfactor b = exp(prod(s))",
        "var t ~ Spin()\nfactor a = exp(s[0] * s[1])\nfactor b = exp(s[1] * t * s[0]) ** t",
    ],
)
def test_two_factors_on_one_pair_are_merged(bonds):
    result = run(f"var s[i in 2] ~ Spin(0.1 if i == 0 else 0)\n{bonds}", method="bp")
    assert result.exact
    assert result.marginals["s"][0, 1] == pytest.approx(1 / (1 + math.exp(-0.2)))


@pytest.mark.parametrize("size", [5, 40])
@pytest.mark.parametrize("shift", ["0", "z"])
def test_repeated_observations_of_one_sum_are_merged(size, shift):
    text = f"""
        var x[i in {size}] ~ Bernoulli(0.5)
        var z ~ Bernoulli(0.5)
        observe y[k in 3] ~ Normal(sum(x) + {shift}, 1)
        factor even = sum(x) % 2 == 0
    """
    seen = [3.2, 4.1, 2.5]
    logs = [
        log(math.comb(size, n) / 2 ** (size + 1)) + sum(log_normal(y, n + z) for y in seen)
        for n in range(0, size + 1, 2)
        for z in (0, shift == "z")
    ]
    result = run(text, {"y": seen}, method="bp")
    assert result.exact and result.log_z == pytest.approx(log_sum(np.array(logs)))


def test_a_variable_twice_in_a_factor_takes_the_diagonal():
    text = "var x[i in 2] in range(2)\ndata k\nfactor f = [[1, 50], [70, 3]][x[0], x[k]]"
    np.testing.assert_allclose(run(text, {"k": 0}).marginals["x"], [[0.25, 0.75], [0.5, 0.5]])


@pytest.mark.parametrize("seen", [1, 2, 3])
@pytest.mark.parametrize("role", ["var", "observe"])
def test_equal_tables_are_separate_factors(seen, role):
    text = f"var p ~ Bernoulli(0.5)\n{role} c[k in 3] ~ Bernoulli(0.9 if p else 0.1)"
    result = run(text, {"c": [1] * seen + [np.nan] * (3 - seen)}, method="bp")
    assert result.mean["p"] == pytest.approx(9**seen / (1 + 9**seen))
    assert result.log_evidence == pytest.approx(math.log((0.9**seen + 0.1**seen) / 2))


@pytest.mark.parametrize("states", [1, 2, 3])
@pytest.mark.parametrize("edges", [[], [(1, 4)], [(0, 1), (3, 4), (4, 5)]])
def test_lone_variables_separate_parts_and_no_edges(edges, states):
    fields, plain = np.random.default_rng(0).normal(size=(6, states)), Plain()
    nodes = plain.plate("x", 6, range(states))
    for node, own in zip(nodes, fields, strict=True):
        plain.factor([node], own.__getitem__)
    for i, j in edges:
        plain.factor([nodes[i], nodes[j]], lambda s, t: s == t)
    assert_matches(potts(edges, fields, 1.0), plain.enumerate())


@pytest.mark.parametrize(
    ("text", "log_z"),
    [
        ("var x[i in 0] ~ Spin()", 0),
        ("param p = 1", 0),
        ("factor f = 3", math.log(3)),
        ("var x[i in 0] ~ Spin()\nvar y ~ Spin()\nfactor f = exp(1 + y * sum(x))", 1),
        ("var x[i in 1] ~ Spin()\nfactor f[i < j in 1] = exp(x[i] * x[j])", 0),
        ("var x[i in 500] in {1}\nfactor f[i < j in 500] = exp(x[i] * x[j] / 499)", 250),
        ("var x[i in 500] ~ Spin()\ngraph G[i < j in 500] ~ Bernoulli(0 * x[i] * x[j])", 0),
        ("var x[i in 3] ~ Spin()\nobserve y[i in 0] ~ Normal(x[i], 1)", 0),
    ],
)
def test_empty_plates_and_models_with_nothing_to_infer(text, log_z, tmp_path):
    result = run(text, trace=True)
    assert result.converged and result.log_z == pytest.approx(log_z, abs=1e-9)
    assert str(result) and result.to_dict()
    result.write(tmp_path / "out.csv")
    result.write_trace(tmp_path / "trace.csv")


def test_a_check_on_one_bit_and_an_empty_row():
    text = BITS + "graph H[a in 3, i in 6]\nobserve y[a in 3] = sum(x[i] for i in H[a]) % 2"
    rows = np.array([(0, 2), (2, 2), (2, 3)])
    result = run(text, {"H": rows, "y": [1, 0, 1]})
    np.testing.assert_allclose(result.mean["x"], [0.4, 0.4, 1, 0, 0.4, 0.4], atol=1e-12)
    with pytest.raises(fgdsl.ContradictionError):
        run(text, {"H": rows, "y": [1, 1, 1]})


def test_a_long_chain_is_exact_in_one_pass():
    model = fgdsl.load("hmm", T=100_000)
    data = model.sample().data
    result = fgdsl.compile(model).run(data)
    (stay0, leave0), (leave1, stay1) = result.params["A"].tolist()
    likelihoods = np.exp(log_normal(data["y"][:, None], result.params["level"])).tolist()
    a, b, log_z = 0.5, 0.5, 0.0
    for low, high in likelihoods:
        log_z += math.log(total := a * low + b * high)
        last = b * high / total
        a, b = (1 - last) * stay0 + last * leave1, (1 - last) * leave0 + last * stay1
    assert result.exact and result.iterations == 1
    assert result.log_z == pytest.approx(log_z, rel=1e-11)
    assert result.mean["h"][-1] == pytest.approx(last)


def fixed_point(function, value=1.0):
    for _ in range(20_000):
        value = (value + function(value)) / 2
    return value


FERROMAGNET = """
    param beta
    var s[i in 2000] in {-1, 1}
    graph G[i < j in 2000] ~ Regular(3)
    factor bond[(i, j) in G] = exp(beta * s[i] * s[j])
"""


def magnetisation(beta):
    """On a 3-regular graph, where order appears at beta = 0.549."""
    message = fixed_point(lambda u: math.atanh(math.tanh(beta) * math.tanh(2 * u)))
    return math.tanh(3 * message)


@pytest.mark.parametrize(("beta", "tol"), [(0.5, None), (0.58, None), (0.58, 1e-2), (1.0, None)])
def test_an_unstable_symmetric_point_is_left(beta, tol):
    result = run(FERROMAGNET, params={"beta": beta}, tol=tol, max_iter=5000)
    assert result.converged
    assert abs(result.mean["s"].mean()) == pytest.approx(magnetisation(beta), abs=tol or 1e-4)


def test_heavy_damping_does_not_fake_convergence():
    assert not run(FERROMAGNET, params={"beta": 0.7}, damping=0.99999, max_iter=50).converged
    result = run(FERROMAGNET, params={"beta": 0.7}, damping=0.9, max_iter=20_000)
    assert abs(result.mean["s"].mean()) == pytest.approx(magnetisation(0.7), abs=1e-5)


@pytest.mark.parametrize("coupling", [-3, -30, -300])
def test_a_repulsive_shared_field_does_not_oscillate(coupling):
    result = fgdsl.compile(fgdsl.load("curie_weiss", N=50_000, J=coupling, h=1)).run()
    m = result.mean["s"]
    assert result.converged
    np.testing.assert_allclose(m, np.tanh(1 + coupling * (m.sum() - m) / len(m)), atol=1e-4)


@pytest.mark.parametrize(("q", "c", "eps"), [(2, 3, 0.05), (2, 20, 0.1), (4, 16, 0.02), (2, 8, 9)])
def test_the_field_of_non_edges_does_not_oscillate(q, c, eps):
    result = fgdsl.compile(fgdsl.load("sbm", N=3000, q=q, c=c, eps=eps)).run()
    assert result.converged and result.scores["g"]["overlap"] > 0.75
    np.testing.assert_allclose(result.marginals["g"].mean(axis=0), 1 / q, atol=0.04)


def test_non_edges_are_exact_in_a_small_dense_graph():
    text = """
        var g[i in 6] ~ Bernoulli(0.2)
        graph G[i < j in 6] ~ Bernoulli(0.7 if g[i] == g[j] else 0.4)
    """
    edges, plain = [(0, 1), (0, 2), (1, 2), (2, 3), (3, 5), (4, 5)], Plain()
    nodes = plain.plate("g", 6, [0, 1])
    for node in nodes:
        plain.factor([node], lambda s: log(0.2 if s else 0.8))
    for pair in itertools.combinations(range(6), 2):
        chances = (0.4, 0.7) if pair in edges else (0.6, 0.3)
        plain.factor([nodes[i] for i in pair], lambda s, t, p=chances: log(p[s == t]))
    assert_matches(run(text, {"G": np.array(edges)}, method="bp", tol=1e-12), plain.propagate())


@pytest.mark.parametrize("size", [2, 30, 3000])
@pytest.mark.parametrize(
    ("states", "rule"),
    [
        (2, lambda a, b: a != b),
        (3, lambda a, b: a != b),
        (3, lambda a, b: (a + 1) % 3 == b),
        (4, lambda a, b: a == b),
    ],
)
@pytest.mark.parametrize("softness", [0, 0.1])
def test_a_symmetric_tree_has_flat_marginals_and_one_consistent_estimate(
    size, states, rule, softness
):
    table = [[1 if rule(a, b) else softness for b in range(states)] for a in range(states)]
    text = f"""
        var x[i in {size}] in range({states})
        factor f[i in range(1, {size})] = {table}[x[(i - 1) // 2], x[i]]
    """
    result = run(text)
    np.testing.assert_allclose(result.marginals["x"], 1 / states, atol=1e-12)
    x = result.estimate["x"]
    assert rule(x[np.arange(size - 1) // 2], x[1:]).all()


def test_a_symmetric_chain_gets_one_copy_from_end_to_end():
    text = "var s[i in 500] ~ Spin()\nfactor f[i in 499] = exp(0.5 * s[i] * s[i + 1])"
    assert len(set(run(text).estimate["s"])) == 1


def test_a_small_symmetric_loopy_model_picks_one_copy():
    text = "var s[i in 6] ~ Spin()\nfactor f[i < j in 6] = exp(s[i] * s[j])"
    assert abs(run(text).mean["s"].mean()) > 0.99


def test_a_program_keeps_nothing_between_runs_or_threads():
    def outcome(program, data):
        result = program.run(data, max_iter=30)
        return result.log_z, result.marginals["s"].tobytes()

    def fresh():
        return fgdsl.compile(fgdsl.load("planted_spin_glass", N=100))

    datasets = [fresh().model.sample(seed).data for seed in (1, 2)]
    expected, program = [outcome(fresh(), data) for data in datasets], fresh()
    assert expected[0] != expected[1]
    assert [outcome(program, data) for data in datasets * 50] == expected * 50
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(outcome, [program] * 100, datasets * 50)) == expected * 50


@pytest.mark.parametrize(
    "rule",
    [
        "not (x[i] and any(x[j] for j in G[i]))",
        "x[i] == 0 or all(x[j] == 0 for j in G[i])",
        "not any(x[j] for j in G[i]) if x[i] else 1",
        "not any(x[i] and x[j] for j in G[i])",
    ],
)
def test_a_rule_on_neighbourhoods_makes_no_loops_of_its_own(rule):
    text = f"graph G[i < j in 4]\nvar x[i in 4] in {{0, 1}}\nfactor f[i in 4] = {rule}"
    result = run(text, {"G": np.array([[0, 1], [1, 2], [2, 3]])})
    assert result.exact
    assert result.log_z == pytest.approx(math.log(8))
    assert result.mean["x"] == pytest.approx(np.array([3, 2, 2, 3]) / 8)


def test_long_conditions_joined_by_and_are_separate_factors():
    text = """
        var x[i in 50] in {0, 1}
        var z[i in 50] in {0, 1}
        factor f = all(x[i] <= z[i] for i in 50) and sum(x) == 5 and z[0]
    """
    ways = math.comb(49, 4) * 2**45 + math.comb(49, 5) * 2**44
    assert run(text).log_z == pytest.approx(math.log(ways))


def test_the_square_of_a_long_sum_is_a_factor_on_all_pairs():
    text = "var s[i in 20000] ~ Spin()\nfactor f = exp(0.25 * (sum(s) + 4000) ** 2 / 20000)"
    expected = fixed_point(lambda m: math.tanh(0.5 * m + 0.1))
    assert run(text).mean["s"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("law", "kept"), [("sum(x)", 1), ("Binomial(sum(x), 0.5)", 0.5)])
def test_a_hidden_count_has_a_finite_domain(law, kept):
    result = run(f"var x[i in 50] ~ Bernoulli(0.3)\nvar t ~ {law}")
    p = 0.3 * kept
    expected = [math.comb(50, k) * p**k * (1 - p) ** (50 - k) for k in range(51)]
    assert result.exact
    assert result.marginals["t"] == pytest.approx(expected, abs=1e-9)


def test_a_missing_long_sum_is_predicted():
    text = """
        var x[i in 50] ~ Bernoulli(0.3)
        observe y[k in 3] ~ Normal(sum(2 * x[i] for i in range(25 + k * k, 50)) if k else x[0], 1)
    """
    result, sizes = run(text, {"y": [0.5, np.nan, np.nan]}, method="bp"), np.array([24, 21])
    assert result.mean["y"][1:] == pytest.approx(0.6 * sizes)
    assert result.variance["y"][1:] == pytest.approx(4 * 0.21 * sizes + 1)


@pytest.mark.parametrize("seen", [0, 1, np.nan])
def test_a_noisy_or_of_many_unequal_causes(seen):
    text = """
        data w[i in 60]
        var x[i in 60] ~ Bernoulli(0.02)
        observe y ~ Bernoulli(1 - 0.9 * prod(1 - w[i] * x[i] for i in 60))
    """
    w = np.linspace(0, 1, 60)
    result, quiet = run(text, {"w": w, "y": seen}), 0.9 * np.prod(1 - 0.02 * w)
    given_each = quiet * (1 - w) / (1 - 0.02 * w)
    if np.isnan(seen):
        assert result.mean["y"] == pytest.approx(1 - quiet)
    else:
        assert result.log_z == pytest.approx(math.log(abs(seen - quiet)))
        assert result.mean["x"] == pytest.approx(0.02 * (seen - given_each) / (seen - quiet))


def test_a_count_too_wide_for_a_table_is_still_solved():
    result = run(
        "var x[i in 3000] ~ Bernoulli(0.3)\nvar t ~ sum(x)\nobserve y ~ Normal(t, 3)", {"y": 950}
    )
    assert result.mean["t"] == pytest.approx(950 - 50 * 9 / (9 + 630), abs=0.1)


def test_a_budget_on_whole_weights_is_counted_exactly():
    ways = functools.reduce(np.convolve, (np.r_[1.0, np.zeros(k), 1] for k in range(40)))
    text = "data w[i in 40]\nvar x[i in 40] in {0, 1}\nfactor f = w @ x <= 300"
    assert run(text, {"w": np.arange(1, 41)}).log_z == pytest.approx(math.log(ways[:301].sum()))


@pytest.mark.parametrize("mean", ["x[k]", "x[k + 1] if k < 59 else x[0]"])
def test_a_hidden_index_among_many_variables(mean):
    text = f"""
        var x[i in 60] ~ Bernoulli(0.3)
        var k in range(60)
        observe y ~ Bernoulli(0.1 + 0.8 * ({mean}))
    """
    result = run(text, {"y": 1})
    assert result.exact
    assert result.log_z == pytest.approx(math.log(60 * 0.34))
    assert result.mean["x"] == pytest.approx((0.27 / 0.34 + 59 * 0.3) / 60)


def test_the_squares_of_a_few_long_sums_share_one_field():
    head = "data p[m in 3, i in 3000] ~ Spin()\nvar s[i in 3000] ~ Spin()\n"
    squares = run(head + "factor f[m in 3] = exp((p[m] @ s) ** 2 / 3000)")
    pairs = run(head + "factor f[i < j in 3000] = exp(p[:, i] @ p[:, j] * s[i] * s[j] / 1500)")
    assert squares.converged
    assert squares.log_z == pytest.approx(pairs.log_z + 3)
