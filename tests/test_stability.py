"""Known thresholds, derived from the text of the shipped models."""

import json
import math
import subprocess
import sys
import time

import pytest
import sympy
from click.testing import CliRunner
from sympy import Abs, tanh

import fgdsl
from fgdsl.cli import main
from fgdsl.theory.ensemble.symbolic import NoClosedFormError
from fgdsl.theory.stability.deadline import within

c, d, q, p, mu, eps, beta, rho, lam, alpha, J = sympy.symbols("c d q p mu eps beta rho lam alpha J")
true_beta = sympy.Symbol("teacher.beta")

HARD_CORE = """
param N: large = 1000
param fugacity = 1.0
var x[i in N] in {0, 1}
graph G[i < j in N] ~ Regular(3)
factor weight[i in N] = fugacity ** x[i]
factor apart[(i, j) in G] = x[i] * x[j] == 0
"""


def same(left, right):
    ratio = (left.gts / left.lts) / (right.gts / right.lts)
    return sympy.simplify(ratio) == 1


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("planted_spin_glass", c * tanh(beta) ** 2 > 1),
        ("planted_colouring", c > (q - 1) ** 2),
        ("sbm", (q * c * (1 - eps) / (1 + (q - 1) * eps)) ** 2 > q**2 * c),
        ("curie_weiss", J > 1),
        ("spiked_wigner", lam > 1),
        ("low_rank", alpha * lam**2 > 1),
        ("gaussian_mixture", alpha * lam**2 > q**2),
        ("dense_sbm", mu**2 > q**2 * p * (1 - p)),
        ("phase_retrieval", alpha > sympy.S.Half),
    ],
)
def test_conditions(name, expected):
    assert same(fgdsl.linearize(fgdsl.load(name)).condition, expected)


def test_a_regular_graph_has_one_branch_fewer():
    found = fgdsl.linearize(fgdsl.load("diluted_spin_glass")).conditions
    assert same(found["variance"], (d - 1) * tanh(beta) ** 2 > 1)
    assert same(found["mean"], (d - 1) * Abs((2 * rho - 1) * tanh(beta)) > 1)


def test_mismatch_separates_the_two_lines():
    model, teacher = fgdsl.load("planted_spin_glass"), {"beta": 1.2}
    found = fgdsl.linearize(model, teacher).conditions
    assert same(found["mean"], c * Abs(tanh(beta) * tanh(true_beta)) > 1)
    assert same(found["variance"], c * tanh(beta) ** 2 > 1)
    assert fgdsl.thresholds(model, "beta", (0, 2), teacher).crossings == [
        {"value": pytest.approx(math.atanh(1 / (3 * math.tanh(1.2)))), "kind": "mean"},
        {"value": pytest.approx(math.atanh(3**-0.5)), "kind": "variance"},
    ]
    alone = fgdsl.thresholds(fgdsl.load("planted_spin_glass", beta=0.5), "teacher.beta", (0, 2))
    assert alone.stability == pytest.approx(math.atanh(1 / (3 * math.tanh(0.5))))


@pytest.mark.parametrize(
    ("model", "vary", "between", "value", "kind"),
    [
        (fgdsl.load("sk"), "beta", (0.5, 3), 1 / 0.535105, "variance"),
        (fgdsl.parse(HARD_CORE), "fugacity", (0.5, 10), 4, "mean"),
        (fgdsl.load("curie_weiss"), "h", (-0.5, 0.5), 0.151876, "mean"),
    ],
)
def test_other_fixed_points_are_followed(model, vary, between, value, kind):
    found = fgdsl.thresholds(model, vary, between)
    assert found.crossings == [{"value": pytest.approx(value, rel=1e-5), "kind": kind}]
    assert found.condition is None
    assert "no uninformative fixed point" in found.notes["stability"]


def test_a_population_agrees_with_the_exact_rate_in_a_faint_field():
    field = "factor field[i in N] = exp(0.001 * s[i])"
    rates = fgdsl.linearize(
        fgdsl.parse(fgdsl.load("diluted_spin_glass").text + field, rho=0.95)
    ).rates
    assert rates.fixed_point == "sampled"
    assert rates.variance == pytest.approx(2 * math.tanh(0.5) ** 2, rel=0.01)
    assert rates.mean == pytest.approx(2 * 0.9 * math.tanh(0.5), rel=0.01)


def test_a_size_that_was_set_keeps_its_ratio():
    linear = fgdsl.linearize(fgdsl.load("low_rank", N=1000, M=250, lam=2, r=1))
    assert linear.rates.mean == pytest.approx(1, rel=1e-4)


@pytest.mark.parametrize(
    ("name", "vary", "between", "note"),
    [
        ("three_spin", "beta", (0.1, 3), "never"),
        ("sbm", "eps", (0.5, 0.9), "outside the range"),
        ("sbm", "eps", (0.01, 0.1), "outside the range"),
        ("submatrix", "lam", (1, 20), "does not apply"),
    ],
)
def test_an_absent_threshold_says_why(name, vary, between, note):
    found = fgdsl.thresholds(fgdsl.load(name), vary, between)
    assert found.stability is None
    assert found.notes["stability"].startswith(note)


NODES = "param N: large = 100\nvar s[i in N] ~ Spin()\n"
BOND = "\nfactor f[(i, j) in G] = exp(s[i] * s[j])"


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (NODES + "graph G[i < j in N] = grid(10, 10)" + BOND, 3, "not a random graph"),
        (NODES + "graph G[i < j in N]" + BOND, 3, "not a random graph"),
        (NODES + "factor f[i in range(1, N)] = exp(s[i] * s[i - 1])", 3, "chain"),
        (
            NODES + "data J[i < j in N]\nfactor f[i < j in N] = exp(J[i, j] * s[i] * s[j])",
            3,
            "no law",
        ),
        (NODES + "factor f[i < j in N] = exp(s[i] * s[j])", 3, "does not weaken"),
        (NODES + "graph G[i < j in N] ~ Regular(3)" + BOND[:-1] + " + s[i])", 3, "swapped"),
        ("var s[i in 5] ~ Spin()\nfactor f = exp(s[0] * s[1])", 1, "large size"),
    ],
)
def test_what_has_no_ensemble_is_refused_at_its_line(text, line, words):
    with pytest.raises(fgdsl.UnsupportedError, match=words) as caught:
        _ = fgdsl.linearize(fgdsl.parse(text)).rates
    assert caught.value.span.line == line
    assert caught.value.hint


def test_the_command():
    words = ["threshold", "planted_colouring", "--vary", "c=1:30", "--only", "stability"]
    record = json.loads(CliRunner().invoke(main, [*words, "--json"]).stdout)
    assert record["stability"] == pytest.approx(16)
    assert record["condition"] == "c > (q - 1)**2"
    assert record["dynamic"] is None
    assert "not computed" in record["notes"]["dynamic"]
    assert "c = 16" in CliRunner().invoke(main, words).stdout


@pytest.mark.parametrize("vary", ["eps", "eps=1", "eps=1:1", "esp=0:1", "N=1:9", "C=0:1", "c=-2:3"])
def test_a_bad_range_is_a_fault(vary):
    assert CliRunner().invoke(main, ["threshold", "sbm", "--vary", vary]).exit_code == 2


def test_symbolic_work_is_cut_off():
    began = time.process_time()
    with pytest.raises(NoClosedFormError), within(0.1):
        while time.process_time() < began + 5:
            pass
    assert time.process_time() < began + 2


def test_the_command_line_does_not_import_sympy():
    code = "import sys, fgdsl.cli; sys.exit('sympy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    ("rest", "expected"),
    [
        ("observe Y[i < j in N] ~ Laplace(sqrt(lam / N) * s[i] * s[j], c)", lam > c**2),
        (
            "graph G[i < j in N] ~ Bernoulli(0.5 + lam * s[i] * s[j] / sqrt(N))",
            4 * lam**2 > 1,
        ),
        (
            "let w[i in N] = 1 if i < N / 2 else 3\n"
            "graph G[i < j in N] ~ Bernoulli(w[i] * w[j] * c * (1 + lam * s[i] * s[j]) / N)",
            5 * c * lam**2 > 1,
        ),
    ],
)
def test_conditions_of_other_models(rest, expected):
    model = fgdsl.parse(f"param lam = 0.5\nparam c = 2.0\n{NODES}{rest}")
    assert same(fgdsl.linearize(model).condition, expected)


def test_a_large_count_stays_symbolic():
    linear = fgdsl.linearize(fgdsl.load("planted_colouring", q=30))
    assert same(linear.condition, c > (q - 1) ** 2)
