"""Known large-N values, and real files."""

import math

import numpy as np
import pytest

import fgdsl


def solve(model, data=None, seed=0, **params):
    result = fgdsl.compile(fgdsl.load(model, **params)).run(data, seed=seed)
    assert result.converged
    return result


def assert_within_sampling_error(samples, expected, spread):
    """`spread` is the standard deviation over 16 seeds at N = 1e5."""
    assert abs(np.mean(samples) - expected) < 3 * spread / math.sqrt(len(samples))


def test_the_planted_spin_glass():
    results = [solve("planted_spin_glass", seed=k, N=100_000, c=3, beta=0.8) for k in range(6)]
    assert_within_sampling_error([r.scores["s"]["accuracy"] for r in results], 0.73852, 0.0061)
    assert_within_sampling_error([np.mean(r.mean["s"] ** 2) for r in results], 0.31738, 0.0101)
    # The reference leaves out the normalisers. Measuring from the paramagnet removes them.
    gains = [r.log_z + len(r.instance.store.graph("G")) * math.log(2) for r in results]
    assert_within_sampling_error(np.divide(gains, 100_000), 1.13226 - 1.12928, 5.4e-4)


def test_the_block_model_with_two_groups():
    results = [solve("sbm", seed=k, N=100_000, q=2, c=3, eps=0.2) for k in range(6)]
    assert_within_sampling_error([r.scores["g"]["accuracy"] for r in results], 0.74251, 0.0079)


def test_the_block_model_with_four_groups():
    result = solve("sbm", N=100_000, q=4, c=16, eps=0.3)
    assert result.scores["g"]["accuracy"] == pytest.approx(0.891, abs=0.005)
    # When the student's model is right, its own confidence is its accuracy.
    assert result.marginals["g"].max(axis=1).mean() == pytest.approx(0.891, abs=0.005)


def test_the_spin_glass_below_its_threshold():
    result = solve("planted_spin_glass", N=20_000, c=3, beta=0.55)
    assert np.abs(result.mean["s"]).max() < 1e-4


@pytest.mark.parametrize(("coupling", "h"), [(0.5, 0), (0.5, 0.3), (1.4, 0), (1.4, -0.1)])
def test_curie_weiss(coupling, h):
    result, m = solve("curie_weiss", N=100_000, J=coupling, h=h), 1.0
    for _ in range(500):
        m = math.tanh(coupling * m + abs(h))
    assert abs(result.mean["s"].mean()) == pytest.approx(m, abs=2e-5)
    assert result.mean["s"].mean() * h >= 0
    free_entropy = math.log(2 * math.cosh(coupling * m + abs(h))) - coupling * m**2 / 2
    assert result.log_z / 1e5 == pytest.approx(free_entropy, abs=2e-5)


@pytest.mark.parametrize(("h", "sign"), [(0.148, -1), (0.156, 1)])
def test_a_metastable_magnet_flips_at_the_spinodal(h, sign):
    program = fgdsl.compile(fgdsl.load("curie_weiss", N=10_000, J=1.4, h=h))
    assert np.sign(program.run(start={"s": -np.ones(10_000)}).mean["s"].mean()) == sign


@pytest.mark.parametrize(("p", "decodes"), [(0.078, True), (0.090, False)])
def test_a_regular_code_either_side_of_its_threshold(p, decodes):
    result = fgdsl.compile(fgdsl.load("ldpc", N=50_000, p=p)).run(max_iter=150)
    accuracy = result.scores["e"]["accuracy"]
    assert accuracy == 1 if decodes else accuracy < 0.97


@pytest.mark.parametrize(
    ("file", "p"),
    [
        ("MACKAY_504_1008", 0.04),
        ("10GBPS-ETHERNET_1723_2048", 0.006),
        ("WIMAX_288_576", 0.04),
        ("Peeling_PureIRA_2400_3000", 0.005),
    ],
)
def test_real_codes_decode_at_low_noise(real_data, file, p):
    result = solve("ldpc", {"H": real_data / "ldpc" / f"{file}.alist"}, p=p)
    assert result.estimate["e"].any() and result.scores["e"]["accuracy"] == 1


@pytest.mark.parametrize(
    ("file", "nodes", "edges"),
    [
        ("polblogs.gml", 1490, 16_715),
        ("polblogs.net", 1490, 16_715),
        ("karate.gml", 34, 78),
        ("dolphins.gml", 62, 159),
        ("dolphins_gt.gml", 62, 159),
        ("dolphins.net", 62, 159),
        ("football.gml", 115, 613),
        ("polbooks.gml", 105, 441),
        ("polbooks.mtx", 105, 441),
        ("adjnoun.gml", 112, 425),
        ("email-Eu-core.txt", 1005, 16_064),
        ("CA-GrQc.txt", 5242, 14_484),
        ("asoiaf-book1-edges.csv", 187, 684),
    ],
)
def test_real_networks_run_with_their_published_sizes(real_data, file, nodes, edges):
    program = fgdsl.compile(fgdsl.load("sbm", c=2 * edges / nodes))
    result = program.run({"G": real_data / "networks" / file}, tol=0, max_iter=5)
    assert f"G has {nodes:,} nodes and {edges:,} edges" in str(result)
    assert result.marginals["g"].shape == (nodes, 2) and math.isfinite(result.log_z)
