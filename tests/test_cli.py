"""The `fgdsl` command."""

import csv
import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import fgdsl
from fgdsl.cli import main

SMALL = {"sprinkler": "", "hmm": "--set T=300"}
WET = 0.2 * (0.99 * 0.8 + 0.01 * 0.99) + 0.8 * (0.6 * 0.01 + 0.4 * 0.9)
RAIN_IF_WET = 0.2 * (0.99 * 0.8 + 0.01 * 0.99) / WET


@pytest.fixture(autouse=True)
def in_a_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(line, status=0):
    outcome = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
    assert outcome.exit_code == status, outcome.output
    return outcome


def record(line, status=0):
    return json.loads(command(f"{line} --json", status).stdout, parse_constant=pytest.fail)


def rows(path):
    with open(path, newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def small(model):
    return f"{model} {SMALL.get(model, '--set N=600')}"


def test_models_lists_and_prints_the_shipped_models():
    listed = record("models")
    assert {"sbm", "ldpc", "hmm", "sprinkler", "ksat", "curie_weiss"} <= listed.keys()
    assert all(name in command("models").stdout for name in listed)
    Path("copy.fg").write_text(command("models sbm").stdout, encoding="utf-8")
    assert command("check copy.fg").stdout == "copy.fg: ok\n"
    assert record("check copy.fg")["ok"]


BP_MODELS = [
    *("planted_spin_glass", "diluted_spin_glass", "sbm", "planted_colouring", "three_spin"),
    *("ldpc", "ksat", "curie_weiss", "hmm", "sprinkler"),
]


@pytest.mark.parametrize("model", BP_MODELS)
def test_explain_shows_the_method_the_updates_and_a_valid_kernel(model):
    text = command(f"explain {small(model)}").stdout
    assert all(f"\n{title}\n" in text for title in ("variables", "factors", "method", "updates"))
    latex = command(f"explain {small(model)} --latex").stdout
    assert r"\propto" in latex and latex.count("{") == latex.count("}")
    source = command(f"explain {small(model)} --source").stdout
    assert "def sweep" in source and compile(source, "kernel", "exec")
    assert record(f"explain {small(model)}")["method"] == "bp"


def test_run_prints_the_keys_of_the_contract():
    found = record("run sprinkler --data wet=1 --method bp")
    assert (found["method"], found["converged"], found["iterations"]) == ("bp", True, 1)
    assert found["log_z"] == found["log_evidence"] == pytest.approx(np.log(WET))
    assert found["params"] == {"p_wet": [[0.01, 0.9], [0.8, 0.99]]}
    assert found["scores"] is None and "scores" in found["notes"]
    assert all(found["timings"][stage] >= 0 for stage in ("load", "compile", "iterate"))


def test_the_summary_shows_small_marginals_and_what_was_drawn():
    assert f"p(1) = {RAIN_IF_WET:.4f}" in command("run sprinkler --data wet=1").stdout
    text = command(f"run {small('ldpc')}").stdout
    assert all(word in text for word in ("drawn", "accuracy", "converged", "N = 600"))


def test_a_real_process_writes_json_and_nothing_else():
    line = [sys.executable, "-m", "fgdsl", "run", *small("ldpc").split(), "--json"]
    outcome = subprocess.run(line, capture_output=True, text=True, check=True)
    assert json.loads(outcome.stdout)["converged"] and outcome.stderr == ""


def test_no_fixed_point_is_status_3_and_the_output_says_so():
    line = f"run {small('planted_spin_glass')} --max-iter 2 --out out.csv"
    assert "NO FIXED POINT" in command(line, 3).stdout
    assert rows("out.csv")[0]["converged"] == "no"
    assert record(line, 3)["converged"] is False


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run sbn", "did you mean `sbm`"),
        ("run absent.fg", "cannot read absent.fg"),
        ("run .", "cannot read"),
        ("run ''", "cannot read"),
        ("check bad.fg", "bad.fg:1:9"),
        ("check binary.fg", "UTF-8"),
        ("check ldpc --set p=2", "between 0 and 1"),
        ("check sbm --set q=0", "sbm.fg:"),
        ("models nothing", "nothing"),
        ("run sbm --set esp=0.1", "did you mean `eps`"),
        ("run sbm --set eps", "NAME=VALUE"),
        ("run sbm --set eps=much", "eps"),
        ("run sbm --set eps=nan", "eps"),
        ("run sbm --set eps=0.1 --set eps=0.2", "twice"),
        ("run sbm --set N=2.5", "whole number"),
        ("run sbm --set N=2", "between 0 and 1"),
        ("run sbm --set g=1", "--data"),
        ("run sbm --set cin=1", "cin"),
        ("run sbm --teacher esp=0.1", "--teacher"),
        ("run sbm --data G=absent.txt", "absent.txt"),
        ("run sbm --data g=bad.fg", "bad.fg"),
        ("run sbm --method pb", "not available"),
        ("run sbm --init random", "not available"),
        ("run sbm --precision 16", "not available"),
        ("run sbm --damping 1", "below 1"),
        ("run sbm --tol -1", "0 or more"),
        ("run sbm --max-iter 0", "1 or more"),
        ("run sbm --threads 0", "threads"),
        ("run sbm --seed -1", "seed"),
        ("run sbm --out result.txt", ".csv or .npz"),
        ("run sbm --out absent/result.csv", "no folder"),
        ("run sbm --out same.csv --trace same.csv", "replace"),
        ("run sbm --data G=edges.csv --out edges.csv", "replace"),
        ("run sbm --start g=edges.csv --out edges.csv", "replace"),
        ("run sprinkler --data wet=2", "wet"),
        ("run sprinkler --init planted", "--truth"),
        ("run sprinkler --set p_wet=[[0,0],[0,0]] --data wet=1", "`wet` gives them weight 0"),
        ("run sprinkler --set p_wet=[[0.5]]", "out of range"),
        ("run planted_spin_glass --data J=[1,-1]", "`G`"),
        ("sample sprinkler --out bad.fg", "bad.fg"),
    ],
)
def test_a_fault_is_status_2_with_a_plain_message(line, words):
    Path("bad.fg").write_text("var x ~ Bernouli(0.5)")
    Path("binary.fg").write_bytes(b"\xff\xfe\x00")
    Path("edges.csv").write_text("0,1\n1,2\n")
    outcome = command(f"{line} --json", 2)
    assert words in outcome.stderr and outcome.stdout == ""


def test_results_are_written_with_the_users_labels():
    Path("m.fg").write_text(
        """param N
        var side[i in N] in {"left", "right"}
        graph G[i < j in N]
        factor agree[(i, j) in G] = 3 if side[i] == side[j] else 1"""
    )
    Path("edges.csv").write_text('source,target\nZoë,"Lee, A"\n"Lee, A",007\n', encoding="utf-8")
    Path("known.csv").write_text("name,side\nZoë,right\n", encoding="utf-8")
    expected = {"Zoë": 1, "Lee, A": 3 / 4, "007": 5 / 8}
    for out in ("out.csv", "out.npz"):
        command(f"run m.fg --data G=edges.csv --data side=known.csv --out {out}")
    assert {row["i"]: float(row["p(right)"]) for row in rows("out.csv")} == pytest.approx(expected)
    assert {row["estimate"] for row in rows("out.csv")} == {"right"}
    with np.load("out.npz") as arrays:
        found = dict(zip(arrays["side.labels"], arrays["side.marginals"][:, 1], strict=True))
        assert found == pytest.approx(expected)
        assert {"side.mean", "side.variance", "side.estimate"} <= arrays.keys()


def test_several_variables_share_one_table():
    command("run sprinkler --data wet=1 --out out.csv")
    means = {row["variable"]: float(row["mean"]) for row in rows("out.csv")}
    assert means["rain"] == pytest.approx(RAIN_IF_WET) and means["wet"] == 1


def test_the_trace_has_a_row_for_each_sweep():
    found = record(f"run {small('ldpc')} --tol 0 --max-iter 40 --trace trace.csv")
    trace = rows("trace.csv")
    assert [int(row["iteration"]) for row in trace] == list(range(1, 41))
    assert float(trace[-1]["e.accuracy"]) == found["scores"]["e"]["accuracy"]


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_the_trace_is_scored_like_the_result(seed):
    line = f"run planted_spin_glass --set N=3000 --set beta=1.2 --seed {seed} --trace trace.csv"
    accuracy = record(line)["scores"]["s"]["accuracy"]
    assert float(rows("trace.csv")[-1]["s.accuracy"]) == pytest.approx(accuracy)


@pytest.mark.parametrize("model", ["planted_spin_glass", "sbm", "ldpc", "ksat", "hmm"])
def test_sample_then_run_is_the_same_as_run(model):
    line = record(f"sample {small(model)} --seed 4 --out 'my draw'")["command"]
    again, direct = record(line.removeprefix("fgdsl")), record(f"run {small(model)} --seed 4")
    assert again["drawn"] == []
    assert again["log_z"] == direct["log_z"]
    assert direct["scores"] is None or again["scores"] == direct["scores"]


def test_the_command_is_the_python_call():
    found = record("run planted_spin_glass --set N=500 --teacher beta=1.5 --seed 2 --damping 0.2")
    program = fgdsl.compile(fgdsl.load("planted_spin_glass", N=500))
    result = program.run(teacher={"beta": 1.5}, seed=2, damping=0.2)
    assert (found["log_z"], found["scores"]) == (result.log_z, result.scores)


def test_a_run_without_data_loads_no_reader_and_no_sampler():
    code = "import sys, fgdsl; fgdsl.compile(fgdsl.load('sprinkler')).run(); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    unused = {"data.readers", "data.binder", "teacher.conditioned", "teacher.independent_edges"}
    assert not loaded & {f"fgdsl.{name}" for name in unused}
