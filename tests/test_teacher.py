from pathlib import Path

import numpy as np
import pytest
from teaching import draw, instance_of

from fgdsl.errors import DataError, ModelError
from fgdsl.teacher import complete

MODELS = sorted((Path(__file__).parents[1] / "models").glob("*.fg"))
TWO_VIEWS = """
param N = 3
param scale = 1.0
let gain = 2 * scale
var s[i in N] ~ Spin()
observe y[i in N] = gain * s[i]
observe z[i in N] = -s[i]
"""
ON_A_GRAPH = """
var s[i in 40] ~ Spin()
graph G[i < j in 40] ~ Bernoulli(0.5 * (s[i] == s[j]))
graph ring[i != j in 40] = j == (i + 1) % 40
data W[(i, j) in G] ~ Uniform(1, 2)
var flip[(i, j) in G] ~ Spin()
observe y[(i, j) in G] = W[i, j] * flip[i, j]
observe z[i in 40] = s[i]
"""


def completed(text, **supplied):
    instance = instance_of(text, **supplied)
    return instance, complete(instance, {}, np.random.default_rng(0))


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
def test_the_seed_decides_the_instance(path):
    def contents(instance):
        graphs = {name: graph.tuples for name, graph in instance.store.graphs.items()}
        return {**instance.store.arrays, **graphs, **instance.truth}

    np.testing.assert_equal(*(contents(draw(path.read_text(), seed=3)) for _ in range(2)))


def test_what_sits_on_an_observed_graph_is_drawn_after_it():
    instance, drawn = completed(ON_A_GRAPH)
    store, (i, j) = instance.store, instance.store.graph("G").tuples.T
    assert drawn == ("s", "G", "W", "flip", "y", "z") and len(store.graph("ring")) == 40
    assert (instance.truth["s"][i] == instance.truth["s"][j]).all()
    assert (store.array("y") == store.array("W") * instance.truth["flip"]).all()
    assert "s" not in store


def test_teacher_params_reach_derived_values_but_not_the_student():
    instance = draw(TWO_VIEWS, teacher={"scale": 5})
    assert (instance.store.array("y") == 10 * instance.truth["s"]).all()
    assert instance.store.array("gain") == 2


@pytest.mark.parametrize(
    ("params", "message"), [({"N": 4}, "size of `s` from 3 to 4"), ({"scael": 1}, "mean `scale`")]
)
def test_bad_teacher_params(params, message):
    with pytest.raises(DataError, match=message):
        draw(TWO_VIEWS, teacher=params)


def test_truth_and_clamps_are_kept():
    instance, _ = completed(
        TWO_VIEWS, truth={"s": [1, np.nan, np.nan]}, clamps={"s": [np.nan, -1, np.nan]}
    )
    assert instance.truth["s"][:2].tolist() == [1, -1] and abs(instance.truth["s"][2]) == 1
    assert np.isnan(instance.clamps["s"]).sum() == 2


def test_a_missing_observation_is_drawn_only_from_a_whole_truth():
    supplied = {"y": [2, 2, -2]}
    instance, drawn = completed(TWO_VIEWS, arrays=supplied, truth={"s": [1, 1, -1]})
    assert drawn == ("z",) and instance.store.array("z").tolist() == [-1, -1, 1]
    for truth in ({}, {"s": [1, 1, np.nan]}):
        instance, drawn = completed(TWO_VIEWS, arrays=supplied, truth=truth)
        assert not drawn and np.isnan(instance.store.array("z")).all()
        assert "`z` was not supplied" in instance.notes[0]
    with pytest.raises(DataError, match="`G` is not supplied"):
        completed(ON_A_GRAPH, arrays={"z": np.ones(40)})


def test_data_needs_a_law_or_a_value():
    with pytest.raises(DataError, match="`F` has no value"):
        completed("data F[i in 3]")


def test_no_observation_means_no_hidden_draw():
    instance, drawn = completed("var x[i in 2] ~ Spin(x[1 - i])\ndata h ~ Normal(0, 1)")
    assert drawn == ("h",) and not instance.truth


def test_arrays_follow_their_plates():
    store = draw("""
        data A[i < j in 400] ~ Normal(1000 * i + j, 0)
        data B[t in range(2, 5), i != j in 3] ~ t + i - j
        data Z[i in 70000] ~ ComplexNormal(0, 1) if i > 69000 else 1
    """).store
    i, j = np.indices((400, 400))
    np.testing.assert_equal(store.array("A"), np.where(i < j, 1000 * i + j, np.nan))
    np.testing.assert_equal(store.array("B")[1, 2], [5, 4, np.nan])
    assert store.array("Z")[0] == 1 and store.array("Z")[-1].imag


@pytest.mark.parametrize("length", [9000, 200000], ids=["interpreted", "compiled"])
def test_a_discrete_chain_follows_its_transitions(length):
    matrix = [[0.1, 0.9, 0], [0.2, 0.3, 0.5], [0.6, 0, 0.4]]
    text = f"param A = {matrix}\nvar h[t in {length}] ~ 2 if t == 0 else Categorical(A[h[t - 1]])"
    h = draw(text).truth["h"]
    pairs = np.histogram2d(h[:-1], h[1:], bins=3)[0]
    assert h[0] == 2
    assert pairs / pairs.sum(axis=1, keepdims=True) == pytest.approx(np.array(matrix), abs=0.03)


@pytest.mark.parametrize(
    ("law", "expected"),
    [
        ("1 if t < 2 else (x[t - 1] + x[t - 2]) % 5", [1, 1, 2, 3, 0, 3]),
        ("0 if t == 5 else (x[t + 1] + t) % 4", [2, 2, 1, 3, 0, 0]),
        ("0 if t == 3 else 1 - x[t + sign(3 - t)]", [1, 0, 1, 0, 1, 0]),
        ("Normal(1 + sum(x[u] for u in range(t)), 0)", [1, 2, 4, 8, 16, 32]),
    ],
)
def test_entries_are_drawn_after_those_that_they_read(law, expected):
    assert draw(f"var x[t in 6] ~ {law}").truth["x"].tolist() == expected


def test_a_continuous_chain_continues_from_a_clamped_start():
    text = "var x[t in 1500] ~ Normal(0 if t == 0 else 0.9 * x[t - 1], 1)"
    x = draw(text, clamps={"x": [50] + [np.nan] * 1499}).truth["x"]
    assert x[0] == 50 and np.std(x[1:] - 0.9 * x[:-1]) == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize("law", ["Spin(x[(t + 1) % 5])", "Normal(x[(t + 1) % 5], 1)"])
def test_a_cycle_is_an_error(law):
    with pytest.raises(ModelError, match="cycle"):
        draw(f"var x[t in 5] ~ {law}")
