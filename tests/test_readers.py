import gzip
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from fgdsl.data.readers import delimited, read
from fgdsl.data.readers.cells import as_labels, as_numbers
from fgdsl.errors import DataError


@pytest.fixture
def load(tmp_path):
    def load(text, name="table.csv", key=""):
        path = tmp_path / name
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read(f"{path}{key}").content

    return load


@pytest.fixture(params=["row by row", "bulk"])
def either_path(request, monkeypatch):
    if request.param == "bulk":
        monkeypatch.setattr(delimited, "_BULK_CHARACTERS", 0)


CLEAN = "source,target,weight\nZoë,NA,0.5\nNA,Bo Li,-2\nBo Li,Zoë,1250.25\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r").rstrip(),
        CLEAN.replace("\n", "\r\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("ë", "e\u0308", 1),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("Bo Li", '"Bo Li"').replace(",", "  "),
        CLEAN.replace("-2\n", "-2\n,,\n\n# a remark\n"),
        "Who knows whom\n\n" + CLEAN,
        "Who knows whom,,\n,,\n" + CLEAN,
        gzip.compress(CLEAN.encode()),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(load, either_path, text):
    table = load(text)
    assert table.titles == ["source", "target", "weight"]
    assert [list(column) for column in table.columns[:2]] == [
        ["Zoë", "NA", "Bo Li"],
        ["NA", "Bo Li", "Zoë"],
    ]
    assert as_numbers(table.columns[2]).tolist() == [0.5, -2, 1250.25]


@pytest.mark.parametrize(
    ("text", "titles", "first_column"),
    [
        ("0 1\n1 2\n", None, [0, 1]),
        ("# a b\n0\t1\n5 2\n1\t2\n3\t4\n", None, [0, 5, 1, 3]),
        ("7 007\n007 8\n", None, ["7", "007"]),
        ("1.000e+00 2.000e+00\n2.000e+00 3.000e+00\n", None, [1, 2]),
        ("0 1 {}\n1 2 {'a': 1, 'b': 2}\n", None, [0, 1]),
        ("Ann,Bob\nBob,Cy\n", None, ["Ann", "Bob"]),
        ("hub,1\n1,2\n", None, ["hub", "1"]),
        ("p,q\n0,1\n", ["p", "q"], [0]),
        (",0\n0,1.5\n1,2.5\n", ["", "0"], [0, 1]),
        ('"12","15","y"\n1,2,3\n', ["12", "15", "y"], [1]),
        ("Karate club\nsource target\nAnn Bob\nBob Cy\n", ["source", "target"], ["Ann", "Bob"]),
        ("1 2 0,5\n2 3 1,5\n", None, [1, 2]),
    ],
)
def test_headers_and_names(load, either_path, text, titles, first_column):
    table = load(text)
    assert table.names == titles
    assert as_labels(table.columns[0]).tolist() == first_column


def test_a_quoted_gap_in_one_column_is_a_missing_value(load):
    np.testing.assert_array_equal(as_numbers(load('y\n1\n""\n3\n').columns[0]), [1, np.nan, 3])


def test_a_key_tells_a_header_from_data(load):
    assert load("pupil,friend\nAnn,Bob\n", key=":pupil,friend").titles == ["pupil", "friend"]


GML = """Creator "me"
Graph [ directed 1  # a remark
  node [ id 5 label "A&M &#38; co" value 1 graphics [ x 1 ] ]
  NODE [ id 2 label "b" ]
  edge [ source 2 target 5 weight 0.5 ]
]"""


def test_gml(load):
    network = load(GML, "net.txt")
    assert list(network.labels) == ["A&M & co", "b"]
    assert network.directed and network.edges.tolist() == [[1, 0]]
    assert list(network.node_attributes["value"]) == ["1", ""]
    assert list(network.edge_attributes["weight"]) == ["0.5"]


def test_pajek_mixes_arcs_lists_and_edges(load):
    network = load('*Vertices 4\n2 "a b" 0.1 0.2\n*Arcslist\n1 2 3\n*EDGES\n2 3 7 c Red\n', "x.net")
    assert list(network.labels) == ["1", "a b", "3", "4"]
    assert network.edges.tolist() == [[0, 1], [0, 2], [1, 2], [2, 1]]
    assert list(network.edge_attributes["weight"]) == ["1", "1", "7", "7"]


ALIST = "3 2\n2 2\n1 2 1\n2 2\n1 0\n1 2\n2 0\n1 2\n2 3\n"
MTX = "%%MatrixMarket matrix coordinate real general\n2 3 4\n1 1 1\n1 2 1\n2 2 1\n2 3 1\n"


@pytest.mark.parametrize(
    ("text", "name"), [(ALIST, "h.alist"), (ALIST.replace(" 0", ""), "h.ALIST"), (MTX, "h.mtx")]
)
def test_sparse_matrices(load, text, name):
    matrix = load(text, name)
    assert matrix.shape == (2, 3)
    assert matrix.tuples.tolist() == [[0, 0], [0, 1], [1, 1], [1, 2]]


@pytest.mark.parametrize("text", ["4 2\n1 2 1\n2 3 -1\n", "c hi\np edge 4 2\ne 1 2\ne 2 3\n"])
def test_a_size_line_is_not_an_edge(load, text):
    network = load(text, "graph.txt")
    assert network.ids.tolist() == [1, 2, 3, 4]
    assert network.edges.tolist() == [[0, 1], [1, 2]]


def test_numpy_files(tmp_path):
    np.savez(tmp_path / "a.npz", x=[1, 2], y=[3, 4])
    scipy.sparse.save_npz(tmp_path / "s.npz", scipy.sparse.csr_array([[0, 2], [0, 0]]))
    assert read(f"{tmp_path}/a.npz:y").content.tolist() == [3, 4]
    assert read(tmp_path / "a.npz", "x").content.tolist() == [1, 2]
    assert read(tmp_path / "s.npz").content.tuples.tolist() == [[0, 1]]
    with pytest.raises(DataError, match="holds 2 arrays: `x`, `y`"):
        read(tmp_path / "a.npz")


@pytest.mark.parametrize(
    ("text", "value"),
    [("1", 1), ("-1e-3", -0.001), ("sun", "sun"), ("[[1, 2], [3, 4]]", [[1, 2], [3, 4]])],
)
def test_literals(text, value):
    cells = read(text).content
    assert (cells if text == "sun" else as_numbers(cells)).tolist() == value


def test_missing_values_of_every_library():
    for value in (
        [1, None],
        "[true, nan]",
        np.ma.array([1, 5], mask=[False, True]),
        pd.Series([1, pd.NA], dtype="Int64"),
    ):
        content = read(value).content
        cells = content if isinstance(content, np.ndarray) else content.columns[1]
        np.testing.assert_array_equal(as_numbers(cells), [1, np.nan])


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ("", "a.csv", "holds no data"),
        ("a,b\n1,2\nZoë,3\n".encode("latin-1"), "a.csv", "line 3: this is not UTF-8"),
        ("a,b\n".encode("utf-16-le"), "a.csv", "not UTF-8"),
        ("1,2\n2,3\n4\n5,6\n", "a.csv", "line 3: 1 cell, where line 1 has 2"),
        ('1,2\n2,"3\n5,6\n', "a.csv", "line 2: a quoted cell"),
        ("pupil,friend\nAnn,Bob\n", "a.csv", "line 1: cannot tell whether"),
        ("source,target\nc,go\n#python,c\n", "a.csv", "line 3: `#python` may start a comment"),
        ("a;b\n0,5;1.250\n", "a.csv", "the point in `1.250` may mark thousands"),
        ("1\n2\n\n4\n", "a.csv", "line 3: an empty line"),
        ("4 3\n1 2 1\n2 3 1\n", "G1", "2 edges follow, not 3"),
        ("p edge 2 1\ne 1 3\n", "a.col", "line 2: expected a whole number from 1 to 2"),
        (GML.replace("target 5", "target 6"), "a.gml", "line 5: the target of this edge"),
        (GML.replace("id 2", "id 5"), "a.gml", "line 4: a second node"),
        (GML[:-1], "a.gml", "line 2: the `.` of this graph is never closed"),
        ("*Vertices 2\n*Edges\n0 1\n", "a.net", "line 3: expected a whole number from 1"),
        (ALIST[:-4] + "1 3\n", "a.alist", "disagree about row 2"),
        (ALIST[:-4], "a.alist", "call for 8 indices"),
        (MTX.replace("2 3 1\n", "2 3 1,5\n"), "a.mtx", "line 6: `,` has no place"),
        (MTX[:-6], "a.mtx", "not a readable Matrix Market"),
        (pickle.dumps([1]), "a.npy", "never loaded"),
        (b"PK\x03\x04", "a.npz", "not a readable NumPy file"),
        (gzip.compress(b"1 2\n")[:-5], "a.gz", "ended before"),
        ('<?xml version="1.0"?>\n<graphml>', "a.graphml", "cannot read XML"),
    ],
)
def test_faults_name_their_place_and_cause(load, either_path, text, name, message):
    with pytest.raises(DataError, match=message):
        load(text, name)


def test_a_missing_file_is_not_taken_for_a_word(tmp_path):
    (tmp_path / "edges.csv").touch()
    with pytest.raises(DataError, match=r"did you mean `edges\.csv`"):
        read(f"{tmp_path}/egdes.csv:weight")


def test_small_files_need_only_numpy(tmp_path):
    files = {"a.gml": GML, "a.alist": ALIST, "a.csv": CLEAN}
    for name, text in files.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    script = (
        f"import sys; from fgdsl.data.readers import read; [read(f) for f in {list(files)}];"
        "print(*{'pandas', 'scipy', 'networkx', 'numba'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).strip() == b""
