"""Enumeration and loopy BP in plain NumPy. They share no code with fgdsl."""

import itertools
import math

import numpy as np


def log(weight):
    return math.log(weight) if weight > 0 else -math.inf


def log_sum(logs, axis=None):
    return np.logaddexp.reduce(logs, axis=axis) if axis is not None else log_sum(logs.ravel(), 0)


def log_normal(y, mean, sd=1.0):
    return -(((y - mean) / sd) ** 2) / 2 - math.log(sd * math.sqrt(2 * math.pi))


def normalised(logs):
    weights = np.exp(logs - logs.max())
    return weights / weights.sum()


def along(vector, axis, ndim):
    return vector.reshape([-1 if k == axis else 1 for k in range(ndim)])


class Plain:
    """A product of full tables. A variable's key is `(name, *indices)`."""

    def __init__(self):
        self.domains, self.factors = {}, []

    def variable(self, key, values):
        self.domains[key] = list(values)
        return key

    def plate(self, name, size, values):
        return [self.variable((name, i), values) for i in range(size)]

    def factor(self, scope, log_weight, observed=False):
        """`log_weight` takes the value of each key in the scope, which may repeat."""
        self.factors.append((*self._table(scope, log_weight), observed))

    def _table(self, scope, function):
        keys = list(dict.fromkeys(scope))
        points = itertools.product(*(self.domains[key] for key in keys))
        values = [function(*(point[keys.index(key)] for key in scope)) for point in points]
        return keys, np.reshape(values, [len(self.domains[key]) for key in keys]).astype(float)

    def _spread(self, keys, table):
        axes = [list(self.domains).index(key) for key in keys]
        absent = [k for k in range(len(self.domains)) if k not in axes]
        return np.expand_dims(table.transpose(np.argsort(axes)), absent)

    def joint(self, with_observations=True):
        logs = np.zeros([len(values) for values in self.domains.values()])
        for keys, table, observed in self.factors:
            if with_observations or not observed:
                logs += self._spread(keys, table)
        return logs

    def enumerate(self):
        """The exact marginals and log Z."""
        logs = self.joint()
        weights, axes = normalised(logs), set(range(logs.ndim))
        marginals = {key: weights.sum(tuple(axes - {k})) for k, key in enumerate(self.domains)}
        return marginals, log_sum(logs)

    def expect(self, scope, function):
        return (normalised(self.joint()) * self._spread(*self._table(scope, function))).sum()

    def propagate(self, sweeps=500):
        """Loopy BP in logarithms: the marginals and the Bethe log Z."""
        beliefs = {key: np.zeros(len(values)) for key, values in self.domains.items()}
        factors = [
            (keys, table, [np.zeros(n) for n in table.shape]) for keys, table, _ in self.factors
        ]

        def cavities(keys, messages):
            pairs = enumerate(zip(keys, messages, strict=True))
            return [along(beliefs[key] - message, k, len(keys)) for k, (key, message) in pairs]

        for _ in range(sweeps):
            change = 0.0
            for keys, table, messages in factors:
                incoming = cavities(keys, messages)
                weights = normalised(table + sum(incoming))
                for k, key in enumerate(keys):
                    marginal = weights.sum(tuple(set(range(len(keys))) - {k}))
                    new = np.log(marginal) - incoming[k].ravel()
                    step = new - new.max() - messages[k]
                    messages[k] += step
                    beliefs[key] += step
                    change = max(change, np.abs(step).max())
            if change < 1e-11:
                break
        else:
            raise AssertionError("the reference did not converge")
        log_z = sum(map(log_sum, beliefs.values()))
        for keys, table, messages in factors:
            log_z += log_sum(table + sum(cavities(keys, messages)))
            log_z -= sum(log_sum(beliefs[key]) for key in keys)
        return {key: normalised(belief) for key, belief in beliefs.items()}, log_z


def assert_matches(result, reference, tolerance=1e-9, log_offset=0.0):
    marginals, log_z = reference
    assert result.converged
    for (name, *indices), expected in marginals.items():
        found = result.marginals[name][tuple(indices)]
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance, err_msg=name)
    assert abs(result.log_z - log_offset - log_z) <= tolerance * max(1, abs(log_z))
