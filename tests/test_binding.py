import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from binding import bind
from numpy.testing import assert_array_equal

from fgdsl.data.edges import pack
from fgdsl.errors import DataError
from fgdsl.ir.build import build
from fgdsl.syntax.parser import parse

NAN = np.nan
GROUPS = """param N = 1000
param q = 2
var g[i in N] in range(q)
graph G[i < j in N] ~ Bernoulli((3 if g[i] == g[j] else 1) / N)"""
COUNTS = GROUPS.replace("Bernoulli", "Poisson")
ARCS = GROUPS.replace("i < j", "i != j")
BONDS = """param N = 1000
var s[i in N] ~ Spin()
graph G[i < j in N] ~ Bernoulli(3 / N)
observe J[(i, j) in G] ~ Normal(s[i] * s[j], 1)"""
CHECKS = """param N = 1000
param M = N // 2
var e[i in N] ~ Bernoulli(0.1)
graph H[a in M, i in N] ~ Regular(6, 3)
observe syndrome[a in M] = sum(e[i] for i in H[a]) % 2"""
REGRESSION = """param M
param N
data X[mu in M, i in N]
var w[i in N] ~ Normal(0, 1)
let z = X @ w
observe y[mu in M] ~ Normal(z[mu], 1)"""
CHAIN = """param T = 6
param A = [[0.9, 0.1], [0.2, 0.8]]
var h[t in T] ~ Categorical([0.5, 0.5] if t == 0 else A[h[t - 1]])
observe y[t in T] ~ Normal(h[t], 1)"""
PAIRS = "param N = 9\nvar x[i in N] ~ Spin()\nobserve Y[i < j in N] ~ Normal(x[i] * x[j], 1)"
WEATHER = 'var sky in {"sun", "rain"}\nvar wet ~ Bernoulli(0.9 if sky == "rain" else 0.1)'


def bound(text, params=(), truth=(), start=(), **data):
    return bind(build(parse(text, "test.fg")), dict(params), data, dict(truth), dict(start))


def edges(instance, name="G"):
    return instance.store.graph(name).tuples.tolist()


@pytest.fixture
def file(tmp_path):
    def file(text, name="data.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return str(tmp_path / name)

    return file


@pytest.mark.parametrize(
    ("name", "nodes", "count"),
    [
        ("networks/polblogs.gml", 1490, 16715),
        ("networks/polblogs.net", 1490, 16715),
        ("networks/karate.gml", 34, 78),
        ("networks/dolphins.gml", 62, 159),
        ("networks/dolphins_gt.gml", 62, 159),
        ("networks/dolphins.net", 62, 159),
        ("networks/football.gml", 115, 613),
        ("networks/polbooks.gml", 105, 441),
        ("networks/polbooks.mtx", 105, 441),
        ("networks/adjnoun.gml", 112, 425),
        ("networks/email-Eu-core.txt", 1005, 16064),
        ("networks/CA-GrQc.txt", 5242, 14484),
        ("networks/asoiaf-book1-edges.csv", 187, 684),
        ("dimacs/DSJC125.1.col", 125, 736),
        ("dimacs/queen5_5.col", 25, 160),
        ("maxcut/G11.txt", 800, 1600),
        ("maxcut/G14.txt", 800, 4694),
    ],
)
def test_real_networks(real_data, name, nodes, count):
    graph = bound(GROUPS, G=real_data / name).store.graph("G")
    assert (graph.sizes, len(graph)) == ((nodes, nodes), count)


@pytest.mark.parametrize(
    ("name", "sizes", "ones"),
    [
        ("MACKAY_504_1008", (504, 1008), 3024),
        ("10GBPS-ETHERNET_1723_2048", (384, 2048), 12288),
        ("WIMAX_288_576", (288, 576), 1824),
        ("Peeling_PureIRA_2400_3000", (600, 3000), 10799),
    ],
)
def test_real_codes(real_data, name, sizes, ones):
    graph = bound(CHECKS, H=real_data / f"ldpc/{name}.alist").store.graph("H")
    assert (graph.sizes, len(graph)) == (sizes, ones)


@pytest.mark.parametrize(
    ("graph", "truth", "q", "crossing"),
    [
        ("dolphins.gml", "dolphins.clusters", 2, 6),
        ("dolphins_gt.gml", "dolphins_gt.gml:gt", 2, 6),
        ("dolphins_gt.gml", "dolphins.clusters", 2, 6),
        ("karate.gml", "karate.gml:groundTruth", 2, 10),
        ("adjnoun.gml", "adjnoun.gml:value", 2, 306),
        ("polbooks.gml", "polbooks.gml:value", 3, 70),
        ("polbooks.mtx", "polbooks.gml:value", 3, 70),
        ("polblogs.net", "polblogs.net:label", 2, 1575),
        ("polblogs.gml", "polblogs.gml:value", 2, 1575),
        ("email-Eu-core.txt", "email-Eu-core-department-labels.txt", 42, 10671),
    ],
)
def test_real_classes_join_their_networks(real_data, graph, truth, q, crossing):
    folder = real_data / "networks"
    instance = bound(GROUPS, {"q": q}, {"g": f"{folder}/{truth}"}, G=folder / graph)
    classes = instance.truth["g"][edges(instance)]
    assert np.sum(classes[:, 0] != classes[:, 1]) == crossing


@pytest.mark.parametrize("name", ["karate.gml", "dolphins.net"])
def test_shifted_ids_are_pointed_out(real_data, name):
    graph = real_data / "networks" / name
    with pytest.raises(DataError, match=r"shifted by one.*counts from 0.*from 1"):
        bound(GROUPS, truth={"g": graph.with_suffix(".clusters")}, G=graph)


def test_real_weights_and_tables(real_data):
    gset, eyes = real_data / "maxcut/G11.txt", real_data / "regression/eyedata.csv"
    assert bound(BONDS, G=gset, J=gset).store.array("J").sum() == 817 - 783
    instance = bound(REGRESSION, X=f"{eyes}:-y", y=f"{eyes}:y")
    table = np.loadtxt(eyes, delimiter=",", skiprows=1)
    assert_array_equal(instance.store.array("X"), table[:, :-1])
    assert_array_equal(instance.store.array("y"), table[:, -1])
    assert instance.labels["N"][:2].tolist() == [1377, 1748]


MESSY = np.array([[2, 0], [1, 1], [0, 1], [0, 2], [2, 0]])
BOTH_WAYS = np.array([[1, 0], [1, 2], [0, 1], [2, 2], [2, 1]])


@pytest.mark.parametrize(
    ("text", "rows", "expected", "note"),
    [
        (GROUPS, MESSY, [[2, 0], [0, 1]], "2 repeated edges merged"),
        (COUNTS, MESSY, [[2, 0], [0, 1], [0, 2], [2, 0]], "2 repeated edges kept"),
        (ARCS, MESSY, [[2, 0], [0, 1], [0, 2]], "1 repeated edge merged"),
        (COUNTS, BOTH_WAYS, [[1, 0], [1, 2]], "2 edges listed both ways"),
        (GROUPS, BOTH_WAYS, [[1, 0], [1, 2]], "1 self-loop dropped"),
        (GROUPS, [[0, 1, 0], [1, 0, 0], [7, 0, 0]], [[0, 1], [2, 0]], "whatever its value"),
        (COUNTS, [[0, 2, 0], [2, 0, 0], [0, 0, 0]], [[0, 1], [0, 1]], "count repeated edges"),
    ],
)
def test_edge_rules(text, rows, expected, note):
    rows = np.array(rows)
    rows.flags.writeable = False
    instance = bound(text, G=rows)
    assert edges(instance) == expected
    assert note in "\n".join(instance.notes)


@pytest.mark.parametrize("seed", range(40))
def test_merging_matches_a_plain_loop(seed):
    rows = np.random.default_rng(seed).integers(0, 4, (seed % 13 + 3, 2))
    first = {}
    for i, j in rows.tolist():
        if i != j:
            first.setdefault(frozenset((i, j)), [i, j])
    assert edges(bound(GROUPS, G=rows)) == list(first.values())


def test_data_follows_rows_through_merging():
    assert bound(BONDS, G=MESSY, J=[1, 2, 3, 4, 5]).store.array("J").tolist() == [1, 3, 4, 5]
    assert bound(BONDS, G=BOTH_WAYS, J=[1, NAN, 1, 9, 2]).store.array("J").tolist() == [1, 2]


def test_edge_values_in_every_form(file):
    rows, values = [[2, 0], [0, 1], [1, 3]], [0.5, -1, 2]
    upper = scipy.sparse.coo_array((values, np.sort(rows).T), shape=(4, 4))
    both = file("w,to,from\n0.5,0,2\n-1,1,0\n2,3,1\n")
    frame = pd.DataFrame({"a": [2, 0, 1], "b": [0, 1, 3], "w": values})
    for graph, data in [
        (rows, values),
        (rows, upper),
        (rows, (upper + upper.T).toarray()),
        (rows, {(3, 1): 2, (0, 2): 0.5, (0, 1): -1}),
        (rows, np.array([[3, 1, 2], [0, 2, 0.5], [0, 1, -1], [0, 1, -1]])),
        (rows, file("1 3 2\n1 0 -1\n0 2 0.5\n", "keyed.txt")),
        (rows, nx.Graph([(*row, {"w": w}) for row, w in zip(rows, values, strict=True)])),
        (both, f"{both}:w"),
        (both, both),
        (f"{both}:from,to", f"{both}:w"),
        (frame, frame),
        (frame, frame["w"][::-1]),
    ]:
        instance = bound(BONDS, G=graph, J=data)
        assert (edges(instance), instance.store.array("J").tolist()) == (rows, values)
    assert_array_equal(bound(BONDS, G=rows, J={(0, 1): 3}).store.array("J"), [NAN, 3, NAN])


def test_a_matrix_in_any_form_is_one_graph(file):
    matrix = np.array([[0, 1, 0, 0], [1, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 0]])
    frame = pd.DataFrame(matrix, index=list("abcd"), columns=list("abcd"))
    plain = file(frame.to_csv(header=False, index=False), "plain.csv")
    for form in (matrix, scipy.sparse.csr_matrix(matrix), frame, file(frame.to_csv()), plain):
        instance = bound(GROUPS, G=form)
        assert (edges(instance), instance.store.shape("g")) == ([[0, 1], [1, 2]], (4,))


def test_two_index_sets_arcs_and_hyperedges(file):
    instance = bound(CHECKS, H=file("i,a\nx,c2\ny,c1\nz,c1\n"), syndrome={"c2": 1})
    assert edges(instance, "H") == [[1, 0], [0, 1], [0, 2]]
    assert_array_equal(instance.store.array("syndrome"), [NAN, 1])
    assert bound(CHECKS, H=[[1, 1, 0], [0, 1, 1]]).store.graph("H").sizes == (2, 3)
    two_mode = nx.complete_bipartite_graph(1, 2)
    assert edges(bound(CHECKS, H=two_mode), "H") == [[0, 0], [0, 1]]
    assert edges(bound(ARCS, G=nx.path_graph(2))) == [[0, 1], [1, 0]]
    triples = "param N\ngraph G[i < j < k in N]"
    assert edges(bound(triples, G=file("3 1 2\n1 2 3\n1 1 4\n2 3 4\n"))) == [[2, 0, 1], [1, 2, 3]]


def test_keys_of_wide_tuples_do_not_collide():
    tuples = np.array([[2**30, 1, 2, 3], [3, 2, 1, 2**30], [0, 1, 2, 3]], np.int32)
    first, second, third = pack(tuples, unordered=True)
    assert first == second != third


def test_the_size_of_an_index_array():
    def size(rows, **more):
        return bound(GROUPS, G=np.array(rows), **more).store.shape("g")[0]

    assert size([[0, 1], [1, 2]]) == 3
    assert size([[0, 1], [1, 2]], params={"N": 5}) == 5
    assert size([[0, 1], [1, 2]], truth={"g": [0, 1, 0, 1]}) == 4
    assert size(np.arange(598, 998).reshape(-1, 2)) == 1000


def test_labels_join_by_name(file):
    graph = file("source,target\nCy,NA\nNA,007\n", "edges.csv")
    truth = file("club,node\nred,NA\nblue,007\nred,Cy\nblue,Di\n", "clubs.csv")
    instance = bound(GROUPS, truth={"g": truth}, G=graph, g=pd.Series({"Cy": "red"}))
    labels = instance.labels["N"]
    assert labels[edges(instance)].tolist() == [["Cy", "NA"], ["NA", "007"]]
    assert dict(zip(labels, instance.truth["g"], strict=True)) == {
        "NA": 1,
        "007": 0,
        "Cy": 1,
        "Di": 0,
    }
    assert_array_equal(instance.clamps["g"], np.where(labels == "Cy", 1, NAN))
    assert instance.value_names == {"g": ("blue", "red")}


def test_beside_a_graph_a_first_column_of_integers_names_nodes(file):
    truth = file("member,age,club\n30,5,1\n10,7,0\n20,6,0\n", "members.csv")
    instance = bound(GROUPS, truth={"g": f"{truth}:club"}, G=file("10 20\n20 30\n"))
    assert instance.truth["g"].tolist() == [0, 0, 1]


def test_networkx_keeps_its_nodes():
    instance = bound(GROUPS, G=nx.grid_2d_graph(1, 3), g={(0, 2): 1})
    assert instance.labels["N"].tolist() == [(0, 0), (0, 1), (0, 2)]
    assert_array_equal(instance.clamps["g"], [NAN, NAN, 1])
    assert edges(bound(GROUPS, G=nx.Graph([(2, 0), (1, 2)]))) == [[2, 0], [2, 1]]


def test_numbered_classes_take_the_same_slots_in_clamps_and_truth():
    instance = bound(GROUPS, truth={"g": [2, 1, NAN]}, g=[NAN, 1, NAN])
    assert_array_equal(instance.truth["g"], [1, 0, NAN])
    assert_array_equal(instance.clamps["g"], [NAN, 0, NAN])
    assert instance.value_names == {"g": ("1", "2")}


def test_a_few_named_labels_take_the_slots_of_the_answers_beside_them():
    text = "var t[i in 3] in range(2)\nobserve a[i in 3] ~ Bernoulli(0.1 + 0.8 * t[i])"
    instance = bound(text, t={0: "dog"}, a=["dog", "cat", "dog"])
    assert_array_equal(instance.clamps["t"], [1, NAN, NAN])
    assert instance.value_names == {"t": ("cat", "dog"), "a": ("cat", "dog")}


def test_a_column_of_weights_is_no_end_of_an_edge(file):
    with pytest.raises(DataError, match="fractions do not name nodes"):
        bound(GROUPS, G=file("target,J\nAnn,1.5\nBob,-0.7\n"))


def test_a_text_domain_keeps_its_written_order():
    instance = bound(WEATHER, sky="rain", wet="true")
    assert instance.clamps == {"sky": 1, "wet": 1}


def test_a_table_joins_rows_and_names_columns(file):
    table = file("id;age;dose;y\np7;30;0,5;1\np2;40;1,5;\n")
    instance = bound(REGRESSION, X=f"{table}:-y", y={"p2": 5})
    assert instance.store.array("X").tolist() == [[30, 0.5], [40, 1.5]]
    assert_array_equal(instance.store.array("y"), [NAN, 5])
    assert {k: list(v) for k, v in instance.labels.items()} == {
        "M": ["p7", "p2"],
        "N": ["age", "dose"],
    }
    instance = bound(REGRESSION, X=f"{table}:dose,age", y=f"{table}:y")
    assert instance.store.array("X").tolist() == [[0.5, 30], [1.5, 40]]
    assert_array_equal(instance.store.array("y"), [1, NAN])


def test_a_chain_is_ordered_by_its_index(file):
    assert bound(CHAIN, y=file("t,y\n2,7\n1,5\n3,9\n")).store.array("y").tolist() == [5, 7, 9]
    assert_array_equal(bound(CHAIN, y={0: 1, 2: 3}).store.array("y"), [1, NAN, 3, NAN, NAN, NAN])
    assert_array_equal(bound(CHAIN, h={0: 1}).clamps["h"], [1, *[NAN] * 5])
    late = CHAIN.replace("y[t in T]", "y[t in range(1, T)]")
    assert bound(late, y="[1, nan, 3]").store.shape("h") == (4,)
    assert_array_equal(bound(late, {"T": 3}, y={2: 8}).store.array("y"), [NAN, 8])


def test_one_column_with_decimal_commas(file):
    assert bound(CHAIN, y=file("y\n12,5\n13,25\n")).store.array("y").tolist() == [12.5, 13.25]


@pytest.mark.parametrize("text", ["0,5\n1,25\n2,0\n", "-1,5\n-1,5\n", "heat\n12,5\n13,25\n", "0,5"])
def test_decimal_commas_without_a_header_are_ambiguous(file, text):
    with pytest.raises(DataError, match="decimal comma, or a label and a value"):
        bound(CHAIN, y=file(text))


def test_two_plain_columns_are_labels_and_values_where_no_fraction_fits(file):
    assert bound(CHAIN, {"T": 2}, h=file("1,0\n0,1\n")).clamps["h"].tolist() == [1, 0]
    assert bound(CHAIN, y=file("id,y\n1,5\n0,25\n")).store.array("y").tolist() == [25, 5]
    assert bound(CHAIN, y=file("1,5\n0,2.5\n")).store.array("y").tolist() == [2.5, 5]


def test_all_pairs_from_either_triangle():
    upper = np.array([[0, 1, 2], [0, 0, 3], [0, 0, 0]])
    keyed = {(1, 0): 1, (0, 2): 2, (2, 1): 3}
    for form in (upper, upper.T, upper + upper.T, scipy.sparse.csr_array(upper.T), keyed):
        assert_array_equal(bound(PAIRS, Y=form).store.array("Y"), np.where(upper, upper, NAN))


def test_params_and_starts(file):
    instance = bound(CHAIN, {"A": file("0.5 0.5\n0.25 0.75\n"), "T": "3"}, start={"h": 1})
    assert instance.store.array("A").tolist() == [[0.5, 0.5], [0.25, 0.75]]
    assert instance.start["h"].tolist() == [1, 1, 1]
    weighted = GROUPS + "\nparam theta[i in N] = 1\nparam n[a in q]: simplex = 1 / q"
    params = {"theta": {"b": 2, "a": 3}, "n": "[0.2, 0.3, 0.5]"}
    store = bound(weighted, params, G=nx.Graph([("a", "b")])).store
    assert (store.array("theta").tolist(), store.array("q")) == ([3, 2], 3)


def test_data_on_a_computed_graph():
    grid = BONDS.replace("~ Bernoulli(3 / N)", "= grid(2, 2)")
    instance = bound(grid, {"N": 4}, J={(3, 1): 5})
    assert edges(instance) == [[0, 1], [0, 2], [1, 3], [2, 3]]
    assert_array_equal(instance.store.array("J"), [NAN, NAN, 5, NAN])


PATH = [[0, 1], [1, 2]]


@pytest.mark.parametrize(
    ("text", "supplied", "message"),
    [
        (CHECKS, {"sindrome": [0]}, "did you mean `syndrome`"),
        (GROUPS, {"N": 3}, "give it with `--set`"),
        (
            GROUPS,
            {"G": nx.path_graph(3), "params": {"N": 4}},
            "4 from `--set N`, but 3 from the Graph",
        ),
        (GROUPS, {"G": PATH, "params": {"N": 2}}, "has the index 2, but `N` is 2"),
        (GROUPS, {"G": [[0, -1]]}, "out of range"),
        (GROUPS, {"G": np.arange(10).reshape(2, 5)}, "neither a list of tuples nor a matrix"),
        (GROUPS, {"G": PATH, "g": [1, 2, 1]}, r"`g\[1\]` cannot be 2"),
        (GROUPS, {"truth": {"g": ["a", "b", "c"]}}, "3 names .* cannot stand for the 2 values"),
        (GROUPS, {"G": nx.path_graph(["Ann", "Bob"]), "g": {"Bobb": 1}}, "did you mean `Bob`"),
        (GROUPS, {"G": PATH, "truth": {"g": {1: 0, 2: 1, 3: 0}}}, "shifted by one"),
        (GROUPS, {"g": 1}, "one value does not fill"),
        (GROUPS, {"params": {"q": "two"}}, "`two` is not a number"),
        (CHECKS, {"syndrome": [0, 1]}, "depends on `H`, which is not"),
        (BONDS, {"J": [1, 2]}, "depends on `G`"),
        (BONDS, {"G": PATH, "J": [1, 2, 3]}, "3 values, but its graph has 2 rows"),
        (BONDS, {"G": PATH, "J": {(0, 2): 1}}, r"`J\[0, 2\]` is not on an edge"),
        (BONDS, {"G": [[0, 1], [1, 0]], "J": [1, 2]}, "given as both 1 and 2"),
        (BONDS, {"G": PATH, "J": [1j, 2]}, "complex"),
        (REGRESSION, {"X": [[1, NAN]]}, r"`X\[0, 1\]` is missing"),
        (REGRESSION, {"X": [[1, 2]], "y": [1, 2]}, "`M` is 1 from .* but 2 from"),
        (REGRESSION, {"X": [1, 2]}, r"shape \(2,\) does not fit `X\[mu, i\]`"),
        (PAIRS, {"Y": [[0, 1], [2, 0]]}, "given as both"),
        (WEATHER, {"sky": "rian"}, "did you mean `rain`"),
        (WEATHER, {"wet": "yes"}, "cannot stand for the 2 values"),
    ],
)
def test_faults(text, supplied, message):
    with pytest.raises(DataError, match=message):
        bound(text, **supplied)


@pytest.mark.parametrize(
    ("text", "name", "content", "message"),
    [
        (GROUPS, "G", "source,target\na,b\nTotal,\n", "line 3: a name is missing"),
        (GROUPS, "G", "5 3\n1 2\n2 5\n3 4\n", "line 1: this may be an edge, or say that 3 edges"),
        (GROUPS, "G", "0.5 1.5\n2.5 0.5\n", "fractions do not name nodes"),
        (GROUPS, "g", "node,g\na,0\nb,1\na,1\n", "line 4: `a` is listed twice"),
        (GROUPS, "g", "node,g\na,0\nb,l\n", "line 3: `l` is not a number"),
        (CHAIN, "y", 't,y\n0,1\n1,"1,250"\n', "line 3: `1,250` is not a number"),
        (CHAIN, "y", "t,p,q\n0,1,2\n", "pick one with `FILE:KEY`"),
    ],
)
def test_faults_in_files_name_their_line(file, text, name, content, message):
    with pytest.raises(DataError, match=message):
        bound(text, **{name: file(content)})
