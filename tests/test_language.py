"""The language: what it accepts, what its expressions mean, and what it says of mistakes."""

import math
import re

import lark
import numpy as np
import pytest
from running import run

import fgdsl
from fgdsl.syntax.parser import grammar

SIZES = "param N: large = 64\nparam M = N // 2\nparam q = 3\nparam r = 2\nparam a0 = 0.3\n"
SIGNAL = "var x[i in N] ~ Mixture([1 - a0, a0], [0, Normal(0, 1)])\n"
MIXED = SIGNAL + "data F[m in M, i in N] ~ Normal(0, variance = 1 / N)\nlet z = F @ x\n"
SPINS = "var s[i in N] in {-1, 1}\n"

MODELS = {
    "blocks": """
        param share[a in q]: simplex = 1 / q
        param K[a in q, b in q]: symmetric = 6 if a == b else a0
        var g[i in N] ~ Categorical(share)
        graph G[i < j in N] ~ Bernoulli(K[g[i], g[j]] / N)""",
    "learned blocks": """
        learn K[a in q, b in q]: symmetric = 4.0 if a == b else 2.0
        learn pull[i in N]: positive = 1.0
        var g[i in N] in range(q)
        graph G[i < j in N] ~ Poisson(pull[i] * pull[j] * K[g[i], g[j]] / N)""",
    "colours": "var g[i in N] in range(q)\ngraph G[i < j in N] ~ Bernoulli((g[i] != g[j]) * 4 / N)",
    "glass": SPINS
    + """
        graph G[i < j in N] ~ Regular(4)
        data J[(i, j) in G] ~ Mixture([a0, 1 - a0], [1, -1])
        factor pair[(i, j) in G] = exp(J[i, j] * s[i] * s[j])""",
    "triples": SPINS
    + """
        graph G[i < j < k in N] ~ Regular(3)
        observe J[(i, j, k) in G] ~ Spin(h = s[i] * s[j] * s[k])""",
    "code": """
        var e[i in N] ~ Bernoulli(0.1)
        graph H[a in M, i in N] ~ Regular(4, 2)
        let checks[i in N] = sum(1 for a in H[:, i])
        observe odd[a in M] = sum(e[i] for i in H[a]) % 2""",
    "clauses": """
        var x[i in N] in {0, 1}
        graph H[a in M, i in N] ~ Regular(q)
        data flip[(a, i) in H] ~ Bernoulli(0.5)
        factor holds[a in M] = any(x[i] != flip[a, i] for i in H[a])""",
    "other graphs": """
        graph A[i != j in N] ~ Bernoulli(2 / N)
        graph B[i < j in N] ~ Degrees(Poisson(3))
        graph C[i < j in N] = grid(8, 8)""",
    "network": """
        param late = [[0.1, 0.5], [0.6, 0.9]]
        var sky in {"sun", "snow"}
        var strike ~ Bernoulli(0.3 if sky == "snow" else 0.1)
        var delay ~ Bernoulli(late[sky == "snow", strike])""",
    "chain": """
        param move = [[0.9, 0.1], [0.3, 0.7]]
        var h[t in N] ~ Categorical([0.4, 0.6] if t == 0 else move[h[t - 1]])
        factor smooth[t in range(1, N)] = 1 + (h[t] == h[t - 1])
        observe y[t in N] ~ Normal([-2, 2][h[t]], 1)""",
    "noise": MIXED + "observe y[m in M] ~ Normal(z[m], variance = 1e-6)",
    "signs": MIXED + "observe y[m in M] = sign(z[m] - a0)",
    "logistic": MIXED + "observe y[m in M] ~ Bernoulli(sigmoid(z[m]))",
    "moduli": MIXED + "observe y[m in M] = abs(z[m])",
    "counts": MIXED + "observe y[m in M] ~ Poisson(exp(z[m]))",
    "any channel": MIXED + "observe y[m in M] ~ StudentT(4, tanh(z[m]), 0.2)",
    "sparse mixing": SIGNAL
    + """
        graph H[m in M, i in N] ~ Regular(8, 4)
        data W[(m, i) in H] ~ Normal(0, 1)
        observe y[m in M] ~ Laplace(sum(W[m, i] * x[i] for i in H[m]), 0.1)""",
    "regression": SIGNAL
    + """
        learn sd: positive = 1.0
        learn offset = 0.0
        data X[m in M, i in N]
        let z = standardize(X) @ x
        observe y[m in M] ~ Normal(offset + z[m], sd)""",
    **{
        name: f"{SIGNAL}data kept[m in M]\nlet z = {name}(x)\n"
        "observe y[m in M] ~ ComplexNormal(z[kept[m]], variance = 0.1)"
        for name in ("dct", "idct", "fft", "ifft", "hadamard")
    },
    "coupling": """
        let block[i in N] = i * q // N
        let band[m in M] = 0 if m < 8 else 1 + (m - 8) * (q - 1) // (M - 8)
        let power(u, v) = 1 if u - 1 <= v <= u else (a0 if v == u + 1 else 0)
        data F[m in M, i in N] ~ Normal(0, variance = power(band[m], block[i]) / N)""",
    "switch": """
        var on[i in N] ~ Bernoulli(a0 if i == 0 else (0.9 if on[i - 1] else 0.1))
        var x[i in N] ~ Normal(0, 1) if on[i] else 0""",
    "spike": SPINS + "observe Y[i < j in N] ~ Normal(sqrt(2 / N) * s[i] * s[j], 1)",
    "dense glass": SPINS
    + """
        data J[i < j in N] ~ Normal(0, variance = 1 / N)
        factor pair[i < j in N] = exp(J[i, j] * s[i] * s[j])""",
    "magnet": SPINS + "factor pair[i < j in N] = exp(s[i] * s[j] / N)",
    "factorisation": """
        var u[i in N, k in r] ~ Normal(0, 1)
        var v[j in M, k in r] ~ Beta(2, 2)
        observe Y[i in N, j in M] ~ Normal(u[i] @ v[j] / sqrt(N), 1)""",
    "clusters": """
        var mid[a in q, i in N] in real
        var g[j in M] in range(q)
        observe Y[j in M, i in N] ~ Normal(mid[g[j], i] / sqrt(N), 1)""",
    "one unknown": """
        var τ ~ Uniform(0.5, 10)   # Any script serves for names.
        observe y[k in M] ~ Truncated(Exponential(1 / τ),
                                      1, 5)""",
}


@pytest.mark.parametrize("name", MODELS)
def test_a_legal_model_checks(name):
    fgdsl.parse(SIZES + MODELS[name]).check()


@pytest.mark.parametrize("name", fgdsl.models())
def test_a_shipped_model_checks(name):
    fgdsl.load(name).check()


def test_the_grammar_has_no_conflicts():
    lark.Lark(grammar(), parser="lalr", lexer="basic", strict=True)


def value_of(expression):
    return fgdsl.parse(f"param v = [4, 7, 1]\nparam out = {expression}").sample().params["out"]


@pytest.mark.parametrize(
    "expression",
    [
        *("-2 ** 2", "2 ** -1", "2 ** 3 ** 2", "7 - 2 - 1", "8 / 4 / 2", "-7 // 2", "-7 % 3"),
        *("2 * 3 % 4", "1 < 2 < 2", "3 > 2 == 2", "not 1 == 2", "1 or 0 and 0", "not 0 and 0"),
        *("1 if 0 else 2 if 0 else 3", "1 + 2 if 0 else 3 + 4", "(1 < 2) + True", "- - 3", "+1e-3"),
        *("0 or 5", "2 or 5", "2 and 3", "1_000 + .5", "round(2.5) + round(3.5)", "min(3, 1, 2)"),
        *("v[1] ** 2", "-v[0]", "[[1, 2], [3, 4]][1][0]", "len(v)", "max(v)", "sum(v) / 2"),
        *(
            "sum(i * j for i in range(4) for j in range(i) if j != 1)",
            "all(k > 1 for k in range(0))",
        ),
        *("[k * k for k in range(2, 5)][1]", "floor(-1.5) + abs(-2)", "erf(0.3) + atanh(0.2) * pi"),
        *("v[9] if 0 else 1", "1 if 1 else 1 / 0", "0 and v[9]", "1 or v[9]", "1 > 2 > v[9]"),
        *(
            "sum(v[i - 1] if i else 0 for i in range(3))",
            "sum(v[i + 1] for i in range(3) if i < 2)",
        ),
    ],
)
def test_an_expression_means_what_it_does_in_python(expression):
    assert value_of(expression) == pytest.approx(+eval(expression, vars(math) | {"v": [4, 7, 1]}))


def test_random_arithmetic_agrees_with_python():
    rng = np.random.default_rng(0)
    operators = ["+", "-", "*", "/", "//", "%", "<", ">=", "==", "!=", "and", "or", "* -", "+ -"]
    for _ in range(100):
        terms = (f"{rng.choice(operators)} {rng.integers(1, 6)}" for _ in range(6))
        expression = f"{rng.choice(['', '-', 'not '])}3 {' '.join(terms)}"
        assert value_of(expression) == pytest.approx(+eval(expression)), expression


def test_functions_act_on_each_entry_and_at_is_the_matrix_product():
    v, matrix = np.array([4, 7, 1]), np.arange(6).reshape(2, 3)
    found = value_of(f"{matrix.tolist()} @ sqrt(2 * v + 1)")
    np.testing.assert_allclose(found, matrix @ np.sqrt(2 * v + 1))


def test_a_conditional_on_a_hidden_value_is_lazy():
    result = run("param w = [1, 3]\nvar x in range(3)\nfactor f = w[x - 1] if x else 4")
    np.testing.assert_allclose(result.marginals["x"], [4 / 8, 1 / 8, 3 / 8])


def test_line_ends_comments_and_statement_words_as_names():
    text = "\ufeffparam data = 0.25 # var y\r\n\r\nvar graph ~ Bernoulli(\r\n data # )\r\n)\r"
    assert run(text).mean["graph"] == pytest.approx(0.25)


BASE = """param N = 4
param v = [0.5, 0.5]
var x[i in N] ~ Bernoulli(0.5)
graph G[i < j in N] ~ Bernoulli(0.5)
"""

# A model that follows BASE, with » where the caret belongs; part of the cause; part of the hint.
MISTAKES = [
    ("»parm p = 1", "cannot start with `parm`", "`param`"),
    ("»p = 1", "cannot start with `p`", "start it with"),
    ("param p = 2 »^ 3", "unexpected character", "`**`"),
    ("param p = 1»; param b = 2", "unexpected character", "each line"),
    ("param p = np».exp(1)", "unexpected character", "exp(x)"),
    ("param p = »−1", "unexpected character", "minus"),
    ("param p = 1 »&& 0", "unexpected character", "`and`"),
    ("param p = »(1 + 2\nparam b = 1", "never closed", "`)`"),
    ("param p = (1 + 2»]", "unexpected `]`", "`)`"),
    ("param p = 1»)", "unexpected `)`", "no bracket"),
    ("param p = 2 »N", "unexpected `N`", "operator"),
    ("param p = 1 if N»", "ends too early", "else"),
    ("var y»", "ends too early", "var x"),
    ("var y »= 1", "unexpected `=`", "~"),
    ("factor f = x[0] »= 1", "unexpected `=`", "`==`"),
    ("factor f »~ Spin()", "unexpected `~`", "factor f"),
    ("var y[N»] ~ Spin()", "unexpected `]`", "i in N"),
    ("»// a remark", "cannot start with", "`#`"),
    ('var y in {»"sun}', "unexpected character", "close the text"),
    ("param p = »n", "unknown name `n`", "`N`"),
    ("param p = »zeta", "unknown name", "declare it"),
    ("param p = »b\nparam b = 1", "before it is declared", "line 6"),
    ("param p = »p + 1", "depends on itself", "earlier entry"),
    ("var y ~ »Bernouli(0.5)", "unknown name", "`Bernoulli`"),
    ("var y ~ »Gaussian(0, 1)", "unknown", "Normal"),
    ("var y ~ »Spin", "needs brackets", "Spin(...)"),
    ("param »N = 2", "declared twice", "line 1"),
    ("param »range = 2", "reserved", "another name"),
    ("param p: »postive = 1", "unknown kind", "`positive`"),
    ("»learn p", "starting value", "learn p = "),
    ("»param p: prob = 1.5", "between 0 and 1", None),
    ("»param p: int = 1.5", "whole number", None),
    ("»param p: simplex = [0.5, 0.6]", "sum 1", None),
    ("»param p: symmetric = [[1, 2], [3, 4]]", "symmetric", None),
    ("»param p = log(-1)", "not a number", None),
    ("param p = »x[0]", "cannot depend on `x`", "`let`"),
    ("data d ~ Normal(»x[0], 1)", "cannot depend on `x`", "`observe`"),
    ("var y ~ »Normal(0)", "needs `sd`", "Normal(mean, sd)"),
    ("var y ~ Bernoulli(0.5, »2)", "too many arguments", "Bernoulli(p)"),
    ("var y ~ Normal(0, »varience = 1)", "no argument", "`variance`"),
    ("var y ~ Normal(0, 1, »variance = 1)", "given twice", "Normal("),
    ("var y ~ Categorical(»0.5)", "must be a vector", "list"),
    ("var y ~ »Categorical([0.5, 0.6])", "must be 1", None),
    ("var y ~ »Bernoulli(1.5)", "1.5", None),
    ("var y ~ »Bernoulli(v)", "array", "index"),
    ("var y ~ »Mixture([0.5, 0.5], [1, 2, 3])", "2 and 3", None),
    ("var y in »[0, 1]", "not a domain", "{0, 1}"),
    ("var y in »{1, 1}", "twice", None),
    ("var y in »range(0)", "no values", None),
    ("var y in »range(x[0])", "hidden", "factor"),
    ("var y ~ Bernoulli(»y)", "depends on itself", "earlier"),
    ("var y[i in »N / 3] ~ Spin()", "whole number", "`//`"),
    ("var y[i in »-N] ~ Spin()", "from 0", None),
    ("var y[i in N, »i in N] ~ Spin()", "twice", None),
    ("var y[»N in 3] ~ Spin()", "already in use", "another name"),
    ("var y[i in N, »j in i] ~ Spin()", "cannot depend", "i < j"),
    ("var y[»i in G] ~ Spin()", "2 nodes", "(i, j) in G"),
    ("var y[(i, j) in »N] ~ Spin()", "not a graph", "i < j in N"),
    ("factor f = »x", "array", "index"),
    ("factor f = »x[0, 1]", "too many indices", "x[i]"),
    ("factor f = »N[0]", "single value", "plate"),
    ("factor f = »x(0)", "not a function", "x[...]"),
    ("factor f = »x[N]", "index 4 is out of range", None),
    ("factor f[i in N] = x[i] == »x[i - 1]", "index -1", "ring"),
    ("factor f = x[»0.5]", "whole number", "round"),
    ("factor f = »Spin() + 1", "distribution", "declare a variable"),
    ("factor f = sum(»x[0])", "needs an array", "for i in N"),
    ("factor f = »x @ v", "4 and 2", None),
    ("factor f = »2 @ v", "array on each side", "`*`"),
    ("»factor f = x[0] - 1", "negative", None),
    ("»factor f = 1 / x[0]", "infinite", "division by zero"),
    ("factor f = 1\nfactor g = »f", "is a factor", None),
    ('factor f = x[0] == »"sun"', "text", "var x in"),
    ('var y in {"sun", "rain"}\nfactor f = y == »"rian"', "no value", "`rain`"),
    ("let f(a) = »f(a)\nparam p = f(1)", "call itself", None),
    ("let f(a) = »expp(a)", "unknown name", "`exp`"),
    ("let f(a) = a\nparam p = »f", "is a function", "f(...)"),
    ("let w[i in 2] = i * x[0]\nfactor f[i in N] = 1 + »w[i]", "range", None),
    ("param p = »[[1, 2], [3]]", "2 and 1", None),
    ("param p = »{1, 2}", "set", "list"),
    ("»graph H[i in N]", "two or more", "i < j in N"),
    ("graph H[i < j in N] ~ »Normal(0, 1)", "not describe a graph", "Regular"),
    ("graph H[i < j in N] ~ »Regular(2, 2)", "does not fit", "a in M"),
    ("var y ~ »Regular(3)", "whole graph", "graph G"),
    (
        "graph H[i < j in N] = i == 0\ndata J[(i, j) in H] ~ Spin()\nfactor f = »J[1, 2]",
        "not an edge",
        "edges",
    ),
]


@pytest.mark.parametrize(("marked", "cause", "hint"), MISTAKES)
def test_a_mistake_is_shown_with_its_place_cause_and_hint(marked, cause, hint):
    before, after = (BASE + marked).split("»")
    with pytest.raises(fgdsl.FgdslError) as caught:
        model = fgdsl.parse(before + after)
        model.check()
        fgdsl.compile(model, "bp").explain()
    error, line, column = caught.value, before.count("\n") + 1, len(before) - before.rfind("\n")
    assert cause in error.message
    assert hint is None or hint in (error.hint or "")
    assert str(error).startswith(f"<text>:{line}:{column}: ")
    assert re.search(rf"\n +\| {{{column}}}\^", str(error))


@pytest.mark.parametrize(
    "text",
    [
        "",
        "param p = " + "(" * 5000 + "1" + "+1)" * 5000,
        "param p = " + " + ".join(["1"] * 5000),
        "let f(a) = " + "-" * 5000 + "a",
        "let f0(a) = a + a\n"
        + "".join(f"let f{k + 1}(a) = f{k}(a) * f{k}(a)\n" for k in range(40))
        + "param p = f40(1)",
        "param p0 = 1\n"
        + "".join(f"param p{k + 1} = p{k}\n" for k in range(500))
        + "factor f = p500",
        "var x[i in 10**12] ~ Spin()",
        "var x[i in 1e999] ~ Spin()",
        "var x \0 in {0}",
    ],
    ids=range(9),
)
def test_outlandish_text_is_refused_politely(text):
    with pytest.raises(fgdsl.FgdslError):
        run(text)
