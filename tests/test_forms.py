"""Each fast form on a loopy graph, against plain BP on the same factors as full tables."""

import functools
import itertools
import math
import subprocess
import sys
from dataclasses import dataclass, field

import numpy as np
import pytest
from plain import Plain, assert_matches, log, log_normal, log_sum
from running import explain, run

import fgdsl

N = 12

# A separate pair whose coupling no plain ratio can hold, so the whole model runs in logarithms.
STIFF_PAIR = "\nvar u[k in 2] in {0, 1}\nfactor stiff = exp(-900 * (u[0] != u[1]))"


@dataclass
class Case:
    text: str
    data: dict
    plain: Plain
    nodes: list
    rng: np.random.Generator = field(repr=False)

    @functools.cached_property
    def reference(self):
        return self.plain.propagate()


def with_fields(values, size=N):
    """Variables `x` in random fields, which keep BP's fixed point unique."""
    rng, plain = np.random.default_rng(len(values)), Plain()
    fields, nodes = rng.normal(size=(size, len(values))), plain.plate("x", size, values)
    for node, own in zip(nodes, fields, strict=True):
        plain.factor([node], lambda v, own=own: own[values.index(v)])
    slot = "(x[i] + 1) // 2" if values == [-1, 1] else "x[i]"
    text = f"""
        var x[i in {size}] in {{{", ".join(map(str, values))}}}
        data h[i in {size}, s in {len(values)}]
        factor bias[i in {size}] = exp(h[i, {slot}])
    """
    return Case(text, {"h": fields}, plain, nodes, rng)


def distinct_scopes(rng, arity, count, size=N):
    tuples = np.array(list(itertools.combinations(range(size), arity)))
    return rng.permuted(tuples[rng.choice(len(tuples), count, replace=False)], axis=1)


def tables(states, arity, kinds, diagonal=False):
    case, count = with_fields(list(range(states))), 40 if kinds > 32 else 16
    logs = 0.2 * case.rng.normal(size=(kinds, *[states] * arity))
    logs = logs * np.eye(states) - 0.1 if diagonal else logs
    names = "ijk"[:arity]
    ends, values = ", ".join(names), ", ".join(f"x[{name}]" for name in names)
    case.text += f"""
        param W = {logs.tolist()}
        graph G[{" < ".join(names)} in {N}]
        data kind[({ends}) in G]
        factor f[({ends}) in G] = exp(W[kind[{ends}], {values}])
    """
    case.data |= {"G": distinct_scopes(case.rng, arity, count), "kind": np.arange(count) % kinds}
    for scope, kind in zip(case.data["G"], case.data["kind"], strict=True):
        case.plain.factor([case.nodes[i] for i in scope], lambda *s, kind=kind: logs[kind][s])
    return case


def counted(values, statement, log_weight, count=5, extra=False):
    """`log_weight` takes the members' values, their signs `w`, the row's `t`, and `z` if extra."""
    case = with_fields(values)
    rows = [row[: 4 + a % 2] for a, row in enumerate(distinct_scopes(case.rng, 5, count))]
    assert not any(set(a) <= set(b) for a, b in itertools.permutations(rows, 2))
    signs, levels = [case.rng.integers(2, size=len(row)) for row in rows], np.arange(count) % 2
    case.text += f"""
        graph H[a in {count}, i in {N}]
        data w[(a, i) in H]
        data t[a in {count}]
        {f"var z[a in {count}] ~ Bernoulli(0.3)" * extra}
        factor f[a in {count}] = {statement}
    """
    edges = np.array([(a, i) for a, row in enumerate(rows) for i in row])
    case.data |= {"H": edges, "w": np.concatenate(signs), "t": levels}
    for a, (row, w, t) in enumerate(zip(rows, signs, levels, strict=True)):
        own = [case.plain.variable(("z", a), [0, 1])] if extra else []
        if extra:
            case.plain.factor(own, lambda z: log(0.3 if z else 0.7))
        case.plain.factor(
            [case.nodes[i] for i in row] + own,
            lambda *s, w=w, t=t: log_weight(np.array(s[: len(w)]), w, t, *s[len(w) :]),
        )
    return case


def summed():
    """One factor that is really a factor on each edge."""
    case = with_fields([-1, 1], 30)
    case.text += """
        graph G[i < j in 30]
        factor energy = exp(0.2 * sum(x[i] * x[j] for (i, j) in G) - sum(x) / 10)
    """
    case.data["G"] = distinct_scopes(case.rng, 2, 45, 30)
    for i, j in case.data["G"]:
        case.plain.factor([case.nodes[i], case.nodes[j]], lambda s, t: 0.2 * s * t)
    for node in case.nodes:
        case.plain.factor([node], lambda s: -s / 10)
    return case


BITS, TOTAL = [0, 1], "sum(x[i] for i in H[a])"
CASES = {
    "pair table": lambda: tables(2, 2, kinds=2),
    "pair table, each its own": lambda: tables(2, 2, kinds=40),
    "triple table": lambda: tables(2, 3, kinds=2),
    "large table": lambda: tables(4, 3, kinds=2),
    "large table, each its own": lambda: tables(7, 2, kinds=40),
    "diagonal": lambda: tables(3, 2, kinds=2, diagonal=True),
    "large diagonal": lambda: tables(12, 2, kinds=40, diagonal=True),
    "parity": lambda: counted(BITS, f"{TOTAL} % 2 == t[a]", lambda x, w, t: log(sum(x) % 2 == t)),
    "product of signs": lambda: counted(
        [-1, 1], "exp(prod(x[i] for i in H[a]) / 2)", lambda x, w, t: math.prod(x) / 2
    ),
    "modulo 3": lambda: counted(
        [0, 1, 2],
        "sum((1 + w[a, i]) * x[i] for i in H[a]) % 3 == t[a]",
        lambda x, w, t: log((1 + w) @ x % 3 == t),
    ),
    "any, with flips": lambda: counted(
        BITS, "any(x[i] != w[a, i] for i in H[a])", lambda x, w, t: log(any(x != w))
    ),
    "all, with flips": lambda: counted(
        BITS, "1 + 3 * all(x[i] == w[a, i] for i in H[a])", lambda x, w, t: log(1 + 3 * all(x == w))
    ),
    "capped sum": lambda: counted(
        [0, 1, 2], f"{TOTAL} <= 4 + t[a]", lambda x, w, t: log(sum(x) <= 4 + t)
    ),
    "whole sum": lambda: counted(
        [0, 1, 2], f"exp(-({TOTAL} - 4) ** 2 / 20)", lambda x, w, t: -((sum(x) - 4) ** 2) / 20
    ),
    "noisy or": lambda: counted(
        BITS,
        "1 - 0.9 * prod(1 - 0.75 * x[i] for i in H[a])",
        lambda x, w, t: log(1 - 0.9 * 0.25 ** sum(x)),
    ),
    "head": lambda: counted(
        BITS,
        f"exp({TOTAL} % 2 == z[a])",
        lambda x, w, t, z: float(sum(x) % 2 == z),
        extra=True,
    ),
    "two reductions": lambda: counted(
        BITS,
        "exp(sum(w[a, i] * x[i] for i in H[a]) % 2 == any(x[i] > w[a, i] for i in H[a]))",
        lambda x, w, t: float(w @ x % 2 == any(x > w)),
    ),
    "two reductions of the same variables": lambda: counted(
        BITS,
        f"exp({TOTAL} % 2 == all(x[i] for i in H[a]))",
        lambda x, w, t: float(sum(x) % 2 == all(x)),
    ),
    "sum of terms": summed,
}
# Between them these use each kind of kernel. Every further one costs a second to compile.
ONE_OF_EACH = ["pair table", "large table", "large diagonal", "modulo 3", "any, with flips"]


@functools.cache
def case_named(name):
    return CASES[name]()


@pytest.mark.parametrize("name", CASES)
def test_a_form_matches_plain_bp(name):
    case = case_named(name)
    result = run(case.text, case.data, method="bp", tol=1e-12)
    assert not result.exact
    assert_matches(result, case.reference)


@pytest.mark.parametrize("name", [*ONE_OF_EACH, "head"])
def test_a_form_matches_plain_bp_in_logarithms(name):
    case = case_named(name)
    result = run(case.text + STIFF_PAIR, case.data, method="bp", tol=1e-12)
    assert_matches(result, case.reference, log_offset=math.log(2))


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_a_form_matches_plain_bp_in_32_bits(name):
    case = case_named(name)
    result = run(case.text, case.data, method="bp", precision=32)
    assert_matches(result, case.reference, tolerance=3e-5)


@pytest.mark.parametrize(
    ("name", "stiff", "precision"),
    [
        ("pair table", False, 64),
        ("pair table", False, 32),
        ("pair table", True, 64),
        ("any, with flips", False, 64),
    ],
)
def test_threads_reach_the_same_fixed_point(name, stiff, precision):
    """Threads start only on large problems, so this solves many copies of the small one."""
    case, copies = case_named(name), 25_000
    graph, rows = ("G", N) if "G" in case.data else ("H", 5)
    data = {k: np.concatenate([v] * copies) for k, v in case.data.items()}
    data[graph] += np.repeat(np.arange(copies), len(case.data[graph]))[:, None] * [rows, N]
    text = case.text.replace(f" in {N}", f" in {N * copies}").replace(" in 5", f" in {5 * copies}")
    tolerance = {64: 1e-9, 32: 3e-5}[precision]
    options = {"threads": 2, "precision": precision, "tol": tolerance / 3}
    result = run(text + STIFF_PAIR * stiff, data, method="bp", **options)
    marginals, log_z = case.reference
    assert_matches(result, (marginals, copies * log_z + stiff * math.log(2)), tolerance)
    expected = np.tile([marginals[node] for node in case.nodes], (copies, 1))
    assert np.abs(result.marginals["x"] - expected).max() < tolerance


def mean_field(fields, received, arity):
    """The fixed point of weak factors, where `received(beliefs)` is each node's mean log-weight."""
    beliefs = np.full(fields.shape, 1 / fields.shape[1])
    for _ in range(500):
        logs = fields + received(beliefs)
        beliefs = 0.75 * beliefs + 0.25 * np.exp(logs - log_sum(logs, 1)[:, None])
    energy = (beliefs * (fields + received(beliefs) / arity - np.log(beliefs))).sum()
    return {("x", i): belief for i, belief in enumerate(beliefs)}, energy


def weak_pairs(size):
    """By name: the plate, the log-weight, and the same for all (i, j, s, t) as an array."""
    w = np.linspace(0.5, 1.5, size)
    i, j, s, t = np.ix_(range(size), range(size), (-1, 1), (-1, 1))
    return {
        "uniform": ("i < j in N", "0.7 * x[i] * x[j]", 0.7 * s * t * (i < j)),
        "repulsive": ("i < j in N", "-4 * x[i] * x[j]", -4 * s * t * (i < j)),
        "ordered": ("i != j in N", "0.3 * x[i] * (x[j] + 1)", 0.3 * s * (t + 1) * (i != j)),
        "square": ("i in N, j in N", "0.3 * x[i] * x[j]", 0.3 * s * t * (i != j)),
        "weights": (
            "i < j in N",
            "w[i] * w[j] * x[i] * x[j] / 2",
            w[i] * w[j] * s * t * (i < j) / 2,
        ),
        "distance": (
            "i < j in N",
            "cos(w[i] - w[j]) * x[i] * x[j]",
            np.cos(w[i] - w[j]) * s * t * (i < j),
        ),
    }


@pytest.mark.parametrize(
    ("name", "stiff", "precision"),
    [*((name, False, 64) for name in weak_pairs(1)), ("uniform", True, 64), ("uniform", False, 32)],
)
def test_a_shared_field_matches_the_sum_over_all_pairs(name, stiff, precision):
    size = 400
    case, (plate, energy, logs) = with_fields([-1, 1], size), weak_pairs(size)[name]
    text = f"""{case.text}
        param N = {size}
        let w[i in N] = 0.5 + i / (N - 1)
        factor f[{plate}] = exp(({energy}) / N)
    """
    matrix = (logs + logs.transpose(1, 0, 3, 2)).transpose(0, 2, 1, 3).reshape(2 * size, -1) / size
    marginals, log_z = mean_field(case.data["h"], lambda b: (matrix @ b.ravel()).reshape(-1, 2), 2)
    offset = 0.3 * (name == "square") + stiff * math.log(2)
    tolerance = {64: 1e-7, 32: 3e-5}[precision]
    options = {"precision": precision, "tol": tolerance / 10}
    result = run(text + STIFF_PAIR * stiff, case.data, method="bp", **options)
    assert "shared field" in str(explain(text, case.data))
    assert_matches(result, (marginals, log_z), tolerance, offset)


def test_a_shared_field_joins_two_variables():
    case, size = with_fields([0, 1, 2], 300), 300
    text = f"""{case.text}
        var y[j in {size}] ~ Spin()
        factor f[i in {size}, j in {size}] = exp((x[i] - 0.8) * y[j] / {size})
    """
    values, m = np.arange(3) - 0.8, 0.0
    for _ in range(500):
        logs = case.data["h"] + values * m
        beliefs = np.exp(logs - log_sum(logs, 1)[:, None])
        m = np.tanh(pull := (beliefs @ values).mean())
    result = run(text, case.data, method="bp", tol=1e-11)
    log_z = log_sum(logs, 1).sum() + size * (np.log(np.cosh(pull)) - m * pull)
    assert_matches(result, ({("x", i): b for i, b in enumerate(beliefs)}, log_z))
    np.testing.assert_allclose(result.mean["y"], m, atol=1e-9)


def test_a_three_body_field_is_right_to_leading_order():
    """The field leaves out only a node's own term, so the error is of order 1 / N."""
    size = 5000
    case = with_fields([-1, 1], size)
    case.data["h"] = case.data["h"] + [0, 1]
    text = f"{case.text}\nfactor f[i < j < k in {size}] = exp(x[i] * x[j] * x[k] / {size}**2)"

    def received(beliefs):
        m = beliefs @ [-1, 1]
        pairs = ((m.sum() - m) ** 2 - (m @ m - m**2)) / 2
        return np.outer(pairs, [-1, 1]) / size**2

    marginals, log_z = mean_field(case.data["h"], received, 3)
    few = dict(itertools.islice(marginals.items(), 100))
    assert_matches(run(text, case.data, method="bp"), (few, log_z), tolerance=1 / size)


def pairwise_bp(fields, logs):
    """BP on all pairs at once. `logs[i, j, s, t]` is symmetric under swapping (i, s) and (j, t)."""
    tables, messages = np.exp(logs), np.zeros(logs.shape[:3])  # To i, from j.
    for _ in range(200):
        beliefs = fields + messages.sum(axis=1)
        cavities = beliefs[:, None] - messages
        cavities = np.exp(cavities - cavities.max(axis=2, keepdims=True))
        cavities /= cavities.sum(axis=2, keepdims=True)
        new = np.log(np.einsum("ijst,jit->ijs", tables, cavities))
        if np.abs(new - messages).max() < 1e-8:
            pairs = np.log((np.exp(new) * cavities).sum(axis=2)).sum() / 2
            totals = log_sum(beliefs, 1)
            return np.exp(beliefs - totals[:, None]), totals.sum() - pairs
        messages = (messages + new) / 2
    raise AssertionError("the reference did not converge")


@pytest.mark.parametrize("law", ["Bernoulli", "Poisson"])
@pytest.mark.parametrize(("size", "hubs", "error"), [(30, 0, 1e-6), (400, 0, 4e-3), (400, 4, 2e-2)])
def test_non_edges_match_bp_on_all_pairs(law, size, hubs, error):
    """A small graph has exact non-edges. A large one drops terms of order 1 / N."""
    case = with_fields([0, 1], size)
    weights = np.where(np.arange(size) < hubs, 9.0, 1.0)
    text = f"""{case.text}
        data theta[i in {size}]
        graph G[i < j in {size}] ~ {law}(theta[i] * theta[j] * (4 if x[i] == x[j] else 2) / {size})
    """
    rates = np.multiply.outer(np.outer(weights, weights), [[4, 2], [2, 4]]) / size
    counts = np.triu(case.rng.poisson(rates[..., 0, 1]), 1)
    counts = counts if law == "Poisson" else np.minimum(counts, 1)
    edges = np.repeat(np.argwhere(counts), counts[counts > 0], axis=0)
    counts = (counts + counts.T)[..., None, None]
    if law == "Poisson":
        logs = counts * np.log(rates) - rates - np.vectorize(math.lgamma)(counts + 1)
    else:
        logs = np.log(np.where(counts, rates, 1 - rates))
    logs[np.arange(size), np.arange(size)] = 0
    marginals, log_z = pairwise_bp(case.data["h"], logs)
    result = run(text, case.data | {"G": edges, "theta": weights}, method="bp")
    assert result.converged
    assert np.abs(result.marginals["x"] - marginals).max() < error
    assert abs(result.log_z - log_z) < 50 * error


def test_a_gaussian_observation_of_a_long_sum_needs_no_table():
    size, p = 300, 0.3
    text = f"var x[i in {size}] ~ Bernoulli({p})\nobserve y ~ Normal(sum(x), 2)"
    logs = np.array(
        [
            log(math.comb(size, k)) + k * log(p) + (size - k) * log(1 - p) + log_normal(120, k, 2)
            for k in range(size + 1)
        ]
    )
    result = run(text, {"y": 120}, method="bp")
    assert result.log_z == pytest.approx(log_sum(logs), abs=1e-9)
    mean = np.exp(logs - log_sum(logs)) @ np.arange(size + 1) / size
    np.testing.assert_allclose(result.mean["x"], mean, atol=1e-9)


ON_EDGES = "graph G[i < j in 200] ~ Regular(3)\nparam b = 0.3\n"
ON_ROWS = "graph H[a in 100, i in 200] ~ Regular(6, 3)\nvar x[i in 200] ~ Bernoulli(0.1)\n"
SPELLINGS = {
    "spins": [
        f"{ON_EDGES}var x[i in 200] in {{-1, 1}}\nfactor f{rest}"
        for rest in (
            "[(i, j) in G] = exp(b * x[i] * x[j])",
            "[(i, j) in G] = exp(b) if x[i] == x[j] else exp(-b)",
            "[(i, j) in G] = [[2, 1], [1, 2]][x[i] > 0, x[j] > 0]",
            "[(i, j) in G] = 1 + tanh(b) * x[i] * x[j]",
            " = exp(b * sum(x[i] * x[j] for (i, j) in G))",
            "[i in 200] = exp(b / 2 * x[i] * sum(x[j] for j in G[i]))",
        )
    ],
    "potts": [
        f"{ON_EDGES}var x[i in 200] in range(4)\nfactor f[(i, j) in G] = {weight}"
        for weight in (
            "exp(b * (x[i] == x[j]))",
            "1 if x[i] != x[j] else 2",
            "[[2 if s == t else 1 for s in 4] for t in 4][x[i], x[j]]",
            "1 + (abs(x[i] - x[j]) < 0.5)",
        )
    ],
    "parity": [
        f"{ON_ROWS}factor f[a in 100] = {check}"
        for check in (
            f"{TOTAL} % 2 == 0",
            "prod(1 - 2 * x[i] for i in H[a]) == 1",
            f"not {TOTAL} % 2",
            f"(-1) ** {TOTAL} > 0",
        )
    ],
    "clause": [
        f"{ON_ROWS}factor f[a in 100] = {clause}"
        for clause in (
            "any(x[i] for i in H[a])",
            f"{TOTAL} >= 1",
            "not all(x[i] == 0 for i in H[a])",
            "1 - prod(1 - x[i] for i in H[a])",
            "max(x[i] for i in H[a])",
        )
    ],
    "noisy or": [
        f"{ON_ROWS}factor f[a in 100] = 1 - {silent}"
        for silent in (f"0.25 ** {TOTAL}", "prod(1 - 0.75 * x[i] for i in H[a])")
    ],
    "all pairs": [
        f"var x[i in 1000] in {{-1, 1}}\nfactor f{rest}"
        for rest in (
            "[i < j in 1000] = exp(x[i] * x[j] / 1000)",
            "[i != j in 1000] = exp(0.001 * (x[i] == x[j]))",
            " = exp(sum(x[i] * x[j] for i < j in 1000) / 1000)",
        )
    ],
}


def kernels(text, **params):
    source = explain(text, params=params).source
    return [line for line in source.splitlines() if not line.startswith("#")]


@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings_of_a_model_get_one_kernel(name):
    first, *others = SPELLINGS[name]
    for other in others:
        assert kernels(other) == kernels(first), other


@pytest.mark.parametrize(
    ("model", "changes"),
    [
        ("planted_spin_glass", {"beta": 0.1, "c": 5}),
        ("sbm", {"eps": 0.7}),
        ("ldpc", {"p": 0.01}),
        ("ksat", {"alpha": 2, "K": 5}),
        ("curie_weiss", {"J": -0.3, "h": 1}),
    ],
)
def test_a_kernel_does_not_depend_on_sizes_or_params(model, changes):
    text = fgdsl.load(model).text
    assert kernels(text, N=1000) == kernels(text, N=3000, **changes)


def test_a_second_process_with_other_params_compiles_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("FGDSL_CACHE", str(tmp_path))

    def files_after(*settings):
        command = [sys.executable, "-m", "fgdsl", "run", "planted_spin_glass", *settings]
        subprocess.run(command, check=True, capture_output=True)
        files = (path for path in tmp_path.rglob("*.*") if path.suffix in (".py", ".nbc", ".nbi"))
        return {path: path.stat().st_mtime_ns for path in files}

    first = files_after("--set", "N=1000", "--set", "beta=0.3")
    assert any(path.suffix == ".nbc" for path in first)
    assert files_after("--set", "N=3000", "--set", "beta=1.5") == first
