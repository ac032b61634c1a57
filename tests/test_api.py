"""The Python calls, and the scores that they report."""

import itertools
import math

import networkx as nx
import numpy as np
import pytest
from running import run

import fgdsl


def test_a_result_has_the_shapes_of_the_contract():
    model = fgdsl.load("sbm", N=3000, q=3, c=10)
    draw = model.sample(seed=0)
    result = fgdsl.compile(model, method="auto").run(draw.data, truth=draw.truth, seed=0)
    marginals = result.marginals["g"]
    assert marginals.shape == (3000, 3) and draw.data["G"].shape[1] == 2
    np.testing.assert_allclose(marginals.sum(axis=1), 1)
    np.testing.assert_allclose(result.mean["g"], marginals @ [0, 1, 2])
    np.testing.assert_allclose(
        result.variance["g"], marginals @ [0, 1, 4] - result.mean["g"] ** 2, atol=1e-12
    )
    assert (result.estimate["g"] == marginals.argmax(axis=1)).all()
    assert (result.method, result.converged, result.params["q"]) == ("bp", True, 3)
    assert result.timings["iterate"] > 0 and result.log_evidence == result.log_z


@pytest.mark.parametrize(
    ("plate", "shape"),
    [("i in 2, j in 3", (2, 3)), ("i in range(2, 5)", (3,)), ("i < j in 3", (3, 3))],
)
def test_arrays_have_the_shape_of_their_plate(plate, shape, tmp_path):
    result = run(f"var s[{plate}] ~ Spin(1)")
    assert result.marginals["s"].shape == (*shape, 2) and result.estimate["s"].shape == shape
    assert np.nanmax(np.abs(result.mean["s"] - math.tanh(1))) < 1e-12
    assert result.log_z == pytest.approx(0) and "s[" in str(result)
    result.write(tmp_path / "out.csv")
    assert (
        len((tmp_path / "out.csv").read_text().splitlines())
        == 1 + np.isfinite(result.mean["s"]).sum()
    )


@pytest.mark.parametrize(
    "text",
    [
        "var x in {1e30, 2}",
        "var x in {1e200, -1e200}",
        "var x[i in 20] in {0.5}",
        'var x[i != j in 2] in {"a", "b"}',
        "var x[i in 0] ~ Spin()\nvar y[i in 30] in range(9)",
        "var x ~ Normal(0, 1)\nvar y ~ Spin(x)",
    ],
)
def test_unusual_domains_are_reported_without_warnings(text, tmp_path):
    result = run(text, {"x": 1.5} if "Normal" in text else None)
    assert str(result) and result.to_dict()
    result.write(tmp_path / "out.csv")
    result.write(tmp_path / "out.npz")


def test_evidence_divides_by_the_normaliser_of_the_factors():
    text = """
        var s[i in 2] in {-1, 1}
        factor f = exp(3 + s[0] * s[1])
        observe y ~ Bernoulli(0.9 if s[0] == s[1] else 0.2)
    """
    same = 1 / (1 + math.exp(-2))
    assert run(text, {"y": 1}).log_evidence == pytest.approx(
        math.log(0.9 * same + 0.2 * (1 - same))
    )
    assert run(text, {"y": np.nan, "s": [1, 1]}).log_evidence == pytest.approx(math.log(same / 2))


def test_evidence_is_right_when_the_priors_form_a_cycle():
    text = "var x[i in 2] ~ Bernoulli(0.9 if x[1 - i] else 0.2)"
    total = 0.9**2 + 0.8**2 + 2 * 0.2 * 0.1
    assert run(text, {"x": [1, 1]}).log_evidence == pytest.approx(math.log(0.9**2 / total))


def test_a_prediction_uses_the_correlation_within_a_factor_and_admits_any_other():
    text = """
        var s[i in 3] ~ Spin()
        factor f[i in 2] = exp(2 * s[i] * s[i + 1])
        observe near ~ Normal(s[0] * s[1], 1)
        observe far ~ Normal(s[0] * s[2], 1)
    """
    result = run(text, {"near": np.nan, "far": np.nan}, method="bp")
    assert result.mean["near"] == pytest.approx(math.tanh(2))
    assert "near" not in result.notes and "independent" in result.notes["far"]


def test_the_same_seed_gives_the_same_result():
    program = fgdsl.compile(fgdsl.load("planted_spin_glass", N=3000))
    first, again, other = (program.run(seed=seed) for seed in (1, 1, 2))
    assert (first.marginals["s"] == again.marginals["s"]).all()
    assert first.log_z == again.log_z != other.log_z


def test_a_run_neither_reads_the_truth_nor_changes_its_input():
    model = fgdsl.load("planted_spin_glass", N=3000)
    draw, program = model.sample(), fgdsl.compile(model)
    data = {name: array.copy() for name, array in draw.data.items()}
    for array in data.values():
        array.flags.writeable = False
    assert (program.run(data).mean["s"] == program.run(data, truth=draw.truth).mean["s"]).all()


def test_the_teacher_alone_takes_its_params():
    model = fgdsl.load("planted_spin_glass", N=20_000, beta=0.1)
    draw = model.sample(teacher={"beta": 1.0})
    agreement = draw.data["J"] * draw.truth["s"][draw.data["G"]].prod(axis=1)
    assert agreement.mean() == pytest.approx(math.tanh(1.0), abs=0.015)
    result = fgdsl.compile(model).run(teacher={"beta": 1.0})
    assert result.params["beta"] == 0.1 and np.abs(result.mean["s"]).max() < 1e-5
    assert result.log_z == fgdsl.compile(model).run(draw.data).log_z


def test_a_planted_start_finds_what_an_uninformed_one_cannot():
    program = fgdsl.compile(fgdsl.load("three_spin", N=3000))
    assert program.run(init="planted").scores["s"]["accuracy"] > 0.95
    assert program.run().scores["s"]["accuracy"] < 0.6


def test_scores_follow_their_definitions_and_leave_out_clamps():
    text = "var x[i in 5] ~ Bernoulli([0.9, 0.8, 0.3, 0.4, 0.5][i])"
    result = run(text, {"x": [np.nan] * 4 + [1]}, truth={"x": [1, 0, 0, 0, 0]})
    mse = np.mean(np.square([0.1, 0.8, 0.3, 0.4]))
    assert result.scores["x"] == pytest.approx({"accuracy": 0.75, "overlap": 0, "mse": mse})


@pytest.mark.parametrize("states", [2, 3, 7])
def test_scores_are_taken_after_the_best_relabelling(states):
    model = fgdsl.load("sbm", N=2100, q=states, c=16, eps=0.02)
    draw, program = model.sample(), fgdsl.compile(model)
    truth = draw.truth["g"].astype(int)
    orders = [np.arange(states), np.random.default_rng(0).permutation(states)[::-1]]
    first, second = (program.run(draw.data, truth={"g": order[truth]}) for order in orders)
    assert first.scores["g"]["accuracy"] == second.scores["g"]["accuracy"] > 0.95


def pair_scores(prior, weight, truth, clamps=None):
    """Each score of a ring whose fixed point is started at x = 0."""
    text = f"""
        var x[i in 40] ~ Categorical({prior})
        factor f[i in 40, d in range(1, 3)] = {weight}[x[i], x[(i + d) % 40]]
    """
    result = run(text, clamps, start={"x": np.zeros(40)}, truth={"x": np.full(40, truth)})
    assert (result.estimate["x"] == 0).all()
    return result.scores["x"]["accuracy"]


@pytest.mark.parametrize(
    ("prior", "weight", "clamped", "equivalent"),
    [
        ([1 / 3] * 3, [[9, 1, 1], [1, 9, 1], [1, 1, 9]], False, {0, 1, 2}),
        ([1 / 3] * 3, [[9, 1, 1], [1, 9, 1], [1, 1, 9]], True, {0}),
        ([0.35, 0.3, 0.35], [[9, 1, 1], [1, 9, 1], [1, 1, 9]], False, {0, 2}),
        ([0.4, 0.3, 0.3], [[9, 1, 1], [1, 9, 1], [1, 1, 9]], False, {0}),
        ([1 / 3] * 3, [[9, 1, 1], [1, 9, 1], [1, 1, 8]], False, {0, 1}),
        ([1 / 3] * 3, [[9, 2, 1], [1, 9, 2], [2, 1, 9]], False, {0, 1, 2}),
    ],
)
def test_only_the_models_own_symmetries_relabel(prior, weight, clamped, equivalent):
    clamps = {"x": [0] + [np.nan] * 39} if clamped else None
    for truth in range(3):
        assert pair_scores(prior, weight, truth, clamps) == (truth in equivalent)


@pytest.mark.parametrize(("h", "accuracy"), [(0, 1), (0.01, 0)])
def test_a_sign_is_forgiven_only_without_a_field(h, accuracy):
    program = fgdsl.compile(fgdsl.load("curie_weiss", N=2000, J=3, h=h))
    result = program.run(start={"s": np.ones(2000)}, truth={"s": -np.ones(2000)})
    assert result.scores["s"]["accuracy"] == accuracy
    assert (result.scores["s"]["mse"] < 0.01) == accuracy


def test_variables_that_flip_together_are_relabelled_together():
    text = """
        var u[i in 4] ~ Spin()
        var v[j in 3] ~ Spin()
        factor f[i in 4, j in 3] = exp(u[i] * v[j])
    """
    for a, b in itertools.product((-1, 1), repeat=2):
        scores = run(text, truth={"u": [a] * 4, "v": [b] * 3}).scores
        assert (scores["u"]["accuracy"], scores["v"]["accuracy"]) == (1, a == b)


@pytest.mark.parametrize(("u", "v", "accuracy"), [(0, 1, 1), (1, 2, 1), (1, 1, 0), (1, 0, 0)])
def test_each_variable_may_be_relabelled_in_its_own_way(u, v, accuracy):
    text = """
        var u[i in 4] in range(2)
        var v[j in 3] in range(3)
        factor f[i in 4, j in 3] = [[2, 9, 1], [2, 1, 9]][u[i], v[j]]
    """
    start, truth = {"u": [0] * 4, "v": [1] * 3}, {"u": [u] * 4, "v": [v] * 3}
    scores = run(text, start=start, truth=truth).scores
    assert scores["u"]["accuracy"] * scores["v"]["accuracy"] == accuracy


@pytest.mark.parametrize("shift", range(3))
def test_the_entries_that_a_label_selects_are_relabelled_with_it(shift):
    text = """
        var centre[a in 3] in {-2, 0, 2}
        var g[i in 9] in range(3)
        observe y[i in 9] ~ Normal(centre[g[i]], 0.5)
    """
    centre, g = np.array([-2, 0, 2]), np.arange(9) % 3
    truth = {"centre": np.roll(centre, shift), "g": (g + shift) % 3}
    scores = run(text, {"y": centre[g]}, start={"centre": centre}, truth=truth).scores
    assert scores["centre"]["accuracy"] == scores["g"]["accuracy"] == 1


@pytest.mark.parametrize(("shift", "accuracy"), [(0, 1), (0.5, 0)])
def test_a_symmetry_is_found_through_a_count(shift, accuracy):
    text = f"""
        var s[i in 26] ~ Spin()
        var z[a in 2] in {{1, 2}}
        factor f[a in 2] = exp(z[a] * abs(sum(s[i] for i in range(12 * a, 12 * a + 14)) + {shift}))
    """
    result = run(text, start={"s": np.ones(26)}, truth={"s": -np.ones(26)})
    assert result.scores["s"]["accuracy"] == accuracy


def test_a_networkx_graph_keeps_its_labels():
    graph = nx.relabel_nodes(nx.barbell_graph(6, 0), dict(enumerate("lkjihgfedcba")))
    result = fgdsl.compile(fgdsl.load("sbm", c=5, eps=0.05)).run({"G": graph})
    groups = dict(zip(result.labels["g"], result.estimate["g"], strict=True))
    assert {name for name in groups if groups[name] == groups["a"]} == set("abcdef")


def sprinkler():
    return fgdsl.compile(fgdsl.load("sprinkler"))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: fgdsl.compile("sbm"), "takes a model"),
        (lambda: fgdsl.load(None), "name or a path"),
        (lambda: fgdsl.load("var x ~ Spin()\nvar y ~ Spin(x)"), "fgdsl.parse"),
        (lambda: fgdsl.parse(b"var x ~ Spin()"), "text"),
        (lambda: fgdsl.load("sbm", n_nodes=5), "n_nodes"),
        (lambda: fgdsl.load("sbm", eps=None).check(), "eps"),
        (lambda: fgdsl.load("sbm", eps=[1, 2]).check(), "shape (2,)"),
        (lambda: fgdsl.load("sbm", eps=1j).sample(), "complex"),
        (lambda: fgdsl.load("sbm").sample(seed="one"), "seed"),
        (lambda: sprinkler().run([1]), "must be a dict"),
        (lambda: sprinkler().run({"wett": 1}), "`wet`"),
        (lambda: sprinkler().run({0: 1}), "no use for `0`"),
        (lambda: sprinkler().run({"wet": object()}), "wet"),
        (lambda: sprinkler().run(wet=1), "as a dict"),
        (lambda: sprinkler().run(maxiter=1), "`max_iter`"),
        (lambda: sprinkler().run(max_iter=1.5), "whole number"),
        (lambda: sprinkler().run().write("out.xlsx"), ".csv"),
    ],
)
def test_misuse_raises_our_own_error(call, words):
    with pytest.raises(fgdsl.FgdslError) as caught:
        call()
    assert words in str(caught.value)
