"""Outliers, estimates and the spectral start, on drawn graphs and on real ones."""

import json

import networkx as nx
import numpy as np
import pytest
from click.testing import CliRunner
from scipy import sparse
from scipy.sparse.linalg import eigsh

import fgdsl
from fgdsl.cli import main


def accuracy(spectrum):
    (scores,) = spectrum.scores.values()
    return scores["accuracy"]


def command(*words):
    return CliRunner().invoke(main, ["spectrum", *map(str, words)])


def test_the_block_model_has_its_known_outliers():
    model = fgdsl.load("sbm")
    draw = model.sample(0)
    bare = fgdsl.spectrum(draw.data["G"], truth=draw.truth["g"])
    assert bare.eigenvalues == pytest.approx([3, 2], abs=0.03)
    assert bare.bulk_radius == pytest.approx(3**0.5, abs=0.01)
    assert (bare.groups, bare.percolation_threshold) == (2, pytest.approx(1 / 3, abs=0.003))
    own = fgdsl.spectrum(model, draw.data, truth=draw.truth)
    assert own.eigenvalues == pytest.approx([4 / 3], abs=0.02)
    assert own.bulk_radius == pytest.approx(2 / 3**0.5, abs=0.01)
    assert min(accuracy(bare), accuracy(own)) > 0.7


def test_it_beats_chance_near_the_threshold_where_adjacency_and_laplacian_fail():
    draw = fgdsl.load("sbm", N=50_000, eps=0.24).sample(0)  # The threshold is at 0.268.
    edges, truth = draw.data["G"], draw.truth["g"]
    assert accuracy(fgdsl.spectrum(edges, truth=truth)) > 0.6
    upper = sparse.csr_array((np.ones(len(edges)), edges.T), shape=(50_000,) * 2)
    _, parts = sparse.csgraph.connected_components(upper, directed=False)
    giant = parts == np.bincount(parts).argmax()
    adjacency = (upper + upper.T)[giant][:, giant]
    scale = sparse.diags_array(adjacency.sum(axis=1) ** -0.5)
    for matrix in (adjacency, scale @ adjacency @ scale):
        second = eigsh(matrix, 2, which="LA", tol=1e-3, v0=np.ones(giant.sum()))[1][:, 0]
        assert abs(np.mean((second > 0) == truth[giant]) - 0.5) < 0.05


@pytest.mark.parametrize("size", [300, 3000, 30_000])
def test_a_random_graph_has_one_group(size):
    found = fgdsl.spectrum(fgdsl.load("sbm", N=size, eps=1).sample(0).data["G"])
    assert (found.outliers, found.groups, found.estimate) == (1, 1, {})


def test_outliers_are_the_real_eigenvalues_of_the_whole_matrix():
    graph = nx.disjoint_union_all([nx.random_regular_graph(4, 100, seed=1)] * 2)
    graph = nx.disjoint_union(graph, nx.grid_2d_graph(12, 12))
    found = fgdsl.spectrum(graph)
    A = nx.to_numpy_array(graph)
    every = np.linalg.eigvals(np.block([[A, np.diag(1 - A.sum(1))], [np.eye(len(A)), 0 * A]]))
    real = every.real[(abs(every.imag) < 1e-6) & (abs(every) > 1.05 * found.bulk_radius)]
    np.testing.assert_allclose(np.sort(found.eigenvalues), np.sort(real), rtol=1e-6)


@pytest.mark.parametrize("graph", [nx.empty_graph(4), nx.path_graph(5), nx.cycle_graph(500)])
def test_graphs_without_branching_have_no_outlier(graph):
    found = fgdsl.spectrum(graph)
    assert (found.outliers, found.percolation_threshold) == (0, None)


@pytest.mark.parametrize("graph", [nx.path_graph(2), nx.star_graph(7), nx.balanced_tree(2, 4)])
def test_a_tree_has_no_bulk(graph):
    assert fgdsl.spectrum(graph).bulk_radius == 0


@pytest.mark.parametrize(
    ("params", "outliers", "least"),
    [
        ({"q": 3, "c": 6, "eps": 0.15}, 4, 0.85),
        ({"q": 3, "C": [[12, 4, 1], [4, 12, 1], [1, 1, 15]]}, 3, 0.6),
        ({"n": [0.3, 0.7], "C": [[10, 1.5], [1.5, 36 / 7]]}, 1, 0.8),
        ({"c": 6, "eps": 5}, 1, 0.85),
    ],
)
def test_groups_are_counted_and_named(params, outliers, least):
    found = fgdsl.spectrum(fgdsl.load("sbm", N=5000, **params))
    assert (found.outliers, found.groups) == (outliers, params.get("q", 2))
    assert accuracy(found) > least


def test_a_model_with_no_shared_structure_is_estimated():
    model = fgdsl.parse(
        "param N = 3000\nvar x[i in N] in range(3)\ngraph G[i < j in N] ~ Bernoulli(6 / N)\n"
        "let right(i, j, d) = (x[i] - x[j] - d) % 3 == 0\n"
        "let chance[(i, j) in G, d in 3] = 0.75 if right(i, j, d) else 0.125\n"
        "observe y[(i, j) in G] ~ Categorical(chance[i, j])"
    )
    found, strength = fgdsl.spectrum(model), 0.75 - 0.125
    assert found.eigenvalues == pytest.approx([6 * strength**2] * 2, rel=0.05)
    assert found.bulk_radius == pytest.approx(6**0.5 * strength, rel=0.03)
    assert accuracy(found) > 0.85


def test_an_instability_that_damping_hides_is_a_negative_outlier():
    model = fgdsl.parse(
        "var x[i in 1000] in {0, 1}\ngraph G[i < j in 1000] ~ Regular(3)\n"
        "factor a[i in 1000] = 4 ** x[i]\nfactor b[(i, j) in G] = not (x[i] and x[j])"
    )
    assert fgdsl.spectrum(model).eigenvalues == pytest.approx([-1])


def test_a_shared_field_alone_has_one_outlier():
    found = fgdsl.spectrum(fgdsl.load("curie_weiss", J=1.4))
    assert found.eigenvalues == pytest.approx([1.4], rel=1e-4)


@pytest.mark.parametrize("with_model", [False, True])
@pytest.mark.parametrize(("name", "least"), [("adjnoun", 0.8), ("polblogs", 0.93)])
def test_real_networks_split_by_their_labels(real_data, name, least, with_model):
    path = real_data / "networks" / f"{name}.gml"
    arguments = ("sbm", {"G": path}) if with_model else (path,)
    found = fgdsl.spectrum(*arguments, truth={"g": f"{path}:value"})
    (estimate,), (truth,) = found.estimate.values(), found.instance.truth.values()
    linked = np.unique(found.instance.store.graph("G").tuples)
    assert abs(np.mean(estimate[linked] == truth[linked]) - 0.5) > least - 0.5
    assert found.eigenvalues[:3].min() < 0


def test_the_spectral_start_reaches_the_same_fixed_point_sooner():
    program = fgdsl.compile(fgdsl.load("sbm", N=20_000))
    plain, spectral = program.run(), program.run(init="spectral")
    assert spectral.log_z == pytest.approx(plain.log_z, rel=1e-9)
    assert spectral.iterations < plain.iterations
    hopeless = fgdsl.compile(fgdsl.load("sbm", N=2000, eps=0.8)).run(init="spectral")
    assert hopeless.converged
    assert "the start is the prior" in hopeless.remarks[-1]


def test_auto_turns_to_the_spectral_start_when_the_plain_one_merges_groups():
    program = fgdsl.compile(fgdsl.load("sbm", N=4000, q=8, c=30, eps=0.02))
    scores = {
        init: [program.run(seed=seed, init=init).scores["g"]["accuracy"] for seed in range(3)]
        for init in ("prior", "auto")
    }
    assert min(scores["prior"]) < 0.8 < 0.99 < min(scores["auto"])


def test_the_command_writes_its_record_and_its_files(tmp_path):
    nx.write_edgelist(nx.karate_club_graph(), graph := tmp_path / "club.txt", data=False)
    files = "--out", tmp_path / "groups.csv", "--plot", tmp_path / "plane.png"
    record = json.loads(command(graph, "--json", *files).stdout)
    assert np.array(record["eigenvalues"]) == pytest.approx(
        np.array([[5.2928, 0], [2.6138, 0]]), abs=1e-3
    )
    assert (record["outliers"], record["scores"]) == (2, None)
    assert "no truth" in record["notes"]["scores"]
    lines = (tmp_path / "groups.csv").read_text().splitlines()
    assert (lines[0], len(lines)) == ("variable,i,estimate,vector1,vector2", 35)
    assert (tmp_path / "plane.png").read_bytes().startswith(b"\x89PNG")
    assert "accuracy" in command("sbm", "--set", "N=2000", "--out", tmp_path / "g.npz").stdout
    assert np.load(tmp_path / "g.npz")["g.estimate"].shape == (2000,)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["smb"], "did you mean `sbm`"),
        (["absent.gml"], "absent.gml"),
        (["sbm", "--groups", 3], "its own number of groups"),
        (["sbm", "--plot", "plane.txt"], ".png"),
        (["absent.gml", "--set", "q=3"], "no params"),
        (["absent.gml", "--data", "J=1"], "takes no `data`"),
        (["decay"], "no operator"),
    ],
)
def test_mistakes_are_explained(words, message):
    result = command(*words)
    assert result.exit_code == 2
    assert message in result.stderr


@pytest.mark.parametrize(
    ("name", "params", "count", "growth", "mse"),
    [
        ("spiked_wigner", {"N": 1000, "lam": 3}, 1, 3, 0.7),
        ("low_rank", {"N": 600, "r": 2, "lam": 2}, 4, 4, 0.7),
        ("phase_retrieval", {"N": 1000, "alpha": 1.5}, 1, 3, 1),
    ],
)
def test_a_dense_signal_grows_as_the_square_of_the_bulk(name, params, count, growth, mse):
    linear = fgdsl.linearize(fgdsl.load(name, **params))
    found, operator = linear.spectrum(), linear.operator()
    assert found.eigenvalues == pytest.approx([growth] * count, rel=0.25)
    assert found.bulk_radius == pytest.approx(growth**0.5, rel=0.1)
    assert all(scores["mse"] < mse for scores in found.scores.values())
    left, right = np.random.default_rng(0).normal(size=(2, operator.shape[0]))
    assert left @ (operator @ right) == pytest.approx((operator.T @ left) @ right)


SPINS = "param N: large = 1000\nvar s[i in N] ~ Spin()\n"


def test_a_degree_corrected_model_has_its_outlier():
    text = (
        "data w[i in N] ~ Uniform(0.5, 1.5)\n"
        "graph G[i < j in N] ~ Bernoulli(9 * w[i] * w[j] * (1 + 0.5 * s[i] * s[j]) / N)"
    )
    found = fgdsl.spectrum(fgdsl.parse(SPINS + text, N=3000))
    assert found.eigenvalues[0] == pytest.approx(9 * 13 / 12 / 4, rel=0.1)
    assert found.scores["s"]["accuracy"] > 0.8


def test_a_chance_eigenvalue_does_not_spoil_a_dense_estimate():
    text = "observe Y[i < j in N] ~ Laplace(sqrt(8 / N) * s[i] * s[j], 2)"
    assert fgdsl.spectrum(fgdsl.parse(SPINS + text)).scores["s"]["accuracy"] > 0.8


def test_the_mirrored_outlier_of_two_sides_is_not_a_group():
    text = "var t[a in N] ~ Spin()\ngraph G[i in N, a in N] ~ Bernoulli((8 + 5 * s[i] * t[a]) / N)"
    found = fgdsl.spectrum(fgdsl.parse(SPINS + text))
    assert (found.outliers, found.groups) == (2, None)


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_tall_matrix_has_no_spurious_outliers(seed):
    found = fgdsl.spectrum(fgdsl.load("phase_retrieval", N=600, alpha=3), seed=seed)
    assert found.eigenvalues == pytest.approx([6], rel=0.15)
