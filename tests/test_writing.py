import csv

import numpy as np
import pytest
from binding import bind
from numpy.testing import assert_array_equal

from fgdsl.data.writing import write_atomically, write_csv, write_instance
from fgdsl.errors import DataError
from fgdsl.ir.build import build
from fgdsl.syntax.parser import parse

MODEL = build(
    parse(
        """param N = 1000
        param M = N // 2
        var s[i in N] ~ Spin()
        var sky in {"sun", "rain"}
        graph G[i < j in N] ~ Poisson(3 / N)
        graph H[a in M, i in N] ~ Bernoulli(0.1)
        data w[(i, j) in G] ~ Normal(0, 1)
        observe W[i < j in N] ~ Normal(s[i] * s[j], 1)""",
        "test.fg",
    )
)


def test_an_instance_reads_back_as_it_was(tmp_path):
    data = {
        "G": np.array([[1, 2], [0, 1], [1, 2]], np.int32),
        "H": np.empty((0, 2), np.int32),
        "w": np.array([0.1, 0.2, 1 / 3]),
        "W": np.where(np.tri(6), np.nan, np.arange(36).reshape(6, 6) / 7),
    }
    truth = {"s": np.array([1.0, -1, 1, 1, -1, 1]), "sky": np.array(1.0)}
    paths = write_instance(MODEL, data, truth, {"N": 6}, tmp_path / "new")
    assert len({path.name.lower() for path in paths.values()}) == 6

    instance = bind(MODEL, {}, {n: paths[n] for n in data}, {n: paths[n] for n in truth})
    graphs = {name: graph.tuples for name, graph in instance.store.graphs.items()}
    for name, array in (data | truth).items():
        assert_array_equal((instance.store.arrays | graphs | instance.truth)[name], array)
    alone = bind(MODEL, {}, {"G": paths["G"], "H": paths["H"]}).store
    assert alone.graph("H").sizes == (3, 6)


def test_labels_stay_text_and_read_back(tmp_path):
    labels = ["=1+1", "-x", "@a", "'=b", "'tis", 'a,"b"', "#tag", "NA", "007", "Zoë;1"]
    values = [-1.0, 1.0] * 4 + [np.nan, 1.0]
    write_csv(tmp_path / "s.csv", {"node": labels, "s": values})
    with open(tmp_path / "s.csv", encoding="utf-8") as stream:
        rows = list(csv.reader(stream))
    assert rows[1:4] == [["'=1+1", "-1.0"], ["'-x", "1.0"], ["'@a", "-1.0"]]
    instance = bind(MODEL, truth={"s": tmp_path / "s.csv"})
    assert instance.labels["N"].tolist() == labels
    assert_array_equal(instance.truth["s"], values)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), write_atomically(path) as stream:
        stream.write(b"new")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_missing_folder_is_the_users_fault(tmp_path):
    with pytest.raises(DataError, match=r"cannot write .*out\.csv: No such file"):
        write_csv(tmp_path / "absent" / "out.csv", {"a": [1]})
