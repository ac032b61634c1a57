"""The operator against finite differences of the solver's sweep, and against its reductions."""

import numpy as np
import pytest
from scipy.sparse.linalg import eigs

import fgdsl
from fgdsl.solve.bp import BeliefPropagation
from fgdsl.solve.options import Options
from fgdsl.theory.spectral import tangents, units
from fgdsl.theory.spectral.point import uninformative

NODES = """
param N = 60
param q = {q}
data u[i in N, a in q] ~ Normal(0, 0.7)
var x[i in N] in range(q)
factor own[i in N] = exp(u[i, x[i]])
"""
PAIRS = "graph G[i < j in N] ~ Bernoulli(3 / N)\n"
CHECKS = "graph H[a in 20, i in N] ~ Regular(7)\ndata w[a in 20, n in 30] ~ Normal(0, 0.5)\n"
FORMS = {
    "tables": (
        3,
        PAIRS + "data W[(i, j) in G, a in q, b in q] ~ Normal(0, 0.5)\n"
        "factor f[(i, j) in G] = exp(W[i, j, x[i], x[j]])",
    ),
    "diagonal tables": (
        3,
        PAIRS + "data J[(i, j) in G] ~ Normal(0, 1)\n"
        "factor f[(i, j) in G] = exp(J[i, j] * (x[i] == x[j]))",
    ),
    "wide tables of mixed states, with hard zeros": (
        7,
        "var y[i in N] ~ Bernoulli(0.3)\ngraph G[i < j < k in N] ~ Regular(2)\n"
        "factor no[i in N] = x[i] != i % q\nfactor known[i in N] = y[i] or i % 9\n"
        "factor f[(i, j, k) in G] = exp(sin(x[i] + 2 * x[j] * y[k] + x[k])) * (x[i] != x[j])",
    ),
    "clauses": (
        2,
        CHECKS + "data negated[(a, i) in H] ~ Bernoulli(0.5)\n"
        "factor f[a in 20] = any(x[i] != negated[a, i] for i in H[a])",
    ),
    "cyclic counters": (3, CHECKS + "factor f[a in 20] = exp(w[a, sum(x[i] for i in H[a]) % 3])"),
    "counters with a head": (
        3,
        CHECKS + "var z[a in 20] ~ Bernoulli(0.4)\n"
        "factor f[a in 20] = exp(w[a, z[a] + sum(x[i] for i in H[a])])",
    ),
    "an observed graph": (
        2,
        "data t[i in N] ~ Uniform(0.5, 1)\n"
        "graph G[i < j in N] ~ Poisson(t[i] * t[j] * (5 if x[i] == x[j] else 2) / N)",
        3000,
    ),
    "a field on triples": (
        2,
        "factor f[i < j < k in N] = exp(4 * x[i] * x[j] * x[k] / N**2)",
        400,
    ),
    "a field between two variables": (
        3,
        "var y[j in N] ~ Spin(0.2)\nfactor f[i in N, j in N] = exp(0.5 * x[i] * y[j] / N)",
        3000,
    ),
}


def fixed_point(states, text, size=60, *, seed):
    model = fgdsl.parse(NODES.format(q=states) + text, N=size)
    instance = model._bind(model.sample(seed).data, None, None)
    return uninformative(BeliefPropagation(instance.store), instance, Options())


class Sweep:
    """The solver's own sweep, as a map from a small change of its messages to their change."""

    def __init__(self, point):
        self.point, self.engine = point, point.engine
        self.kernels = self.engine.kernels + self.engine.field_kernels
        self.start = [kernel.messages.copy() for kernel in self.kernels]
        self.seats = tangents.TangentKernels(point).seats
        for field in self.engine.fields:
            field.shortens = False

    def change(self, changes, step=1e-5):
        ends = []
        for sign in (1, -1):
            for kernel, start, change in zip(self.kernels, self.start, changes, strict=True):
                kernel.messages[:] = start * np.exp(sign * step * change)
            self.engine.rebuild()
            self.engine.sweep(0)
            ends.append([np.log(kernel.messages) for kernel in self.kernels])
        return [(up - down) / (2 * step) for up, down in zip(*ends, strict=True)]

    def state(self, changes, jacobian):
        point, state = self.point, np.zeros(jacobian.size)
        x, f, sums = jacobian.split(state)
        for s in self.seats:
            own = coordinates(s.roots**2, changes[s.kernel][s.places])
            x[s.firsts + np.arange(len(own))[:, None]] = own
        if jacobian.fields:
            flat, skipped = np.zeros(self.engine.layout.size), len(self.engine.kernels)
            for kernel, change in zip(self.kernels[skipped:], changes[skipped:], strict=True):
                ((states, places, nodes),) = tangents._groups(kernel.batch)
                for s in range(states[0] - (states[0] == 2)):
                    flat[nodes + s] += change[places + s * kernel.batch.structure.lanes]
            for name, block in point.problem.blocks.items():
                logs = self.engine.layout.per_node(flat, block)
                f[point.spans[name]] = coordinates(point.marginals[name], logs).T.ravel()
            sums[:] = jacobian.fields.sums @ jacobian.beliefs(state)
        return state


def coordinates(belief, logs):
    return np.einsum("ksi,si->ki", units.moves(belief)[:, -len(logs) :], logs)


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("form", FORMS)
def test_the_operator_is_the_derivative_of_the_sweep(form, seed):
    point, rng = fixed_point(*FORMS[form], seed=seed), np.random.default_rng(seed)
    assert point.converged
    assert bool(point.problem.fields) == (len(FORMS[form]) > 2)
    jacobian, sweep = tangents.differentiate(point), Sweep(point)
    before = [rng.normal(size=len(messages)) for messages in sweep.start]
    state, expected = (sweep.state(c, jacobian) for c in (before, sweep.change(before)))
    operator, matrix = jacobian.operator(), jacobian.matrix()
    assert np.abs(expected).max() > 1e-3
    np.testing.assert_allclose(operator @ state, expected, rtol=1e-7, atol=1e-7)

    vector = rng.normal(size=jacobian.size) + 1j * rng.normal(size=jacobian.size)
    np.testing.assert_allclose(operator @ vector, matrix @ vector, atol=1e-10)
    np.testing.assert_allclose(operator.T @ vector, matrix.T @ vector, atol=1e-10)


def outside(matrix, modulus):
    values = np.linalg.eigvals(matrix.toarray())
    return np.sort(values[(abs(values) > modulus) & (abs(values.imag) < 1e-6)].real)


def test_the_reduced_matrix_keeps_the_eigenvalues_beside_a_field():
    model = fgdsl.load("sbm", N=400, c=2.0, eps=0.02)
    linear, data = fgdsl.linearize(model), model.sample(0).data
    whole, reduced = linear.matrix(data), linear.matrix(data, reduced=True)
    assert reduced.shape[0] == 3 * 400 + 1
    tops = [eigs(m, 1, v0=np.cos(np.arange(m.shape[0])))[0].real for m in (whole, reduced)]
    np.testing.assert_allclose([*tops, linear.spectrum(data).eigenvalues[:1]], [tops[0]] * 3)


@pytest.mark.parametrize("form", ["diagonal tables", "cyclic counters"])
def test_the_bethe_hessian_is_singular_at_each_real_eigenvalue(form):
    jacobian = tangents.differentiate(fixed_point(*FORMS[form], seed=0))
    value = max(outside(jacobian.matrix(), 0), key=abs)
    assert abs(np.linalg.eigvalsh(jacobian.bethe_hessian(value).toarray())).min() < 1e-8


def test_the_bethe_hessian_of_spins_has_its_closed_form():
    model = fgdsl.parse(
        "var s[i in 50] ~ Spin()\ngraph G[i < j in 50] ~ Bernoulli(0.08)\n"
        "data J[(i, j) in G] ~ Normal(0, 1)\nfactor f[(i, j) in G] = exp(J[i, j] * s[i] * s[j])"
    )
    linear, data = fgdsl.linearize(model), model.sample(0).data
    J = np.zeros((50, 50))
    J[tuple(data["G"].T)] = data["J"]
    J += J.T
    expected = np.diag(1 + (np.sinh(J) ** 2).sum(axis=1)) - np.sinh(2 * J) / 2
    np.testing.assert_allclose(linear.bethe_hessian(data, r=1).toarray(), expected, atol=1e-9)
    with pytest.raises(fgdsl.UnsupportedError, match="no reduced matrix"):
        linear.matrix(data, reduced=True)


def test_an_ordered_fixed_point_is_stable_where_the_uninformative_one_is_not():
    model = fgdsl.load("diluted_spin_glass", N=1000, rho=1, beta=0.7)
    linear, result = fgdsl.linearize(model), fgdsl.compile(model).run(tol=1e-12)
    t, u = np.tanh(0.7), 1.0
    for _ in range(500):
        u = np.arctanh(t * np.tanh(2 * u))
    slope = t * (1 - np.tanh(2 * u) ** 2) / (1 - (t * np.tanh(2 * u)) ** 2)
    assert linear.spectrum().eigenvalues == pytest.approx([2 * t])
    assert linear.spectrum(around=result).eigenvalues == pytest.approx([2 * slope])
    with pytest.raises(fgdsl.FgdslError, match="result of running this model"):
        fgdsl.linearize(fgdsl.load("sbm")).operator(around=result)


def test_it_says_when_no_fixed_point_is_uninformative():
    operator = fgdsl.linearize(fgdsl.load("sbm", N=2000, n=[0.3, 0.7])).operator()
    assert "no uninformative fixed point" in operator.notes[0]
