"""Exact Gaussian posteriors by dense linear algebra, and matrices of several kinds."""

from typing import NamedTuple

import numpy as np


class Exact(NamedTuple):
    mean: np.ndarray
    covariance: np.ndarray
    log_z: float

    @property
    def variance(self):
        return self.covariance.diagonal()


def quadratic(precision, field, constant=0.0):
    """Of the weight exp(constant + field @ x - x @ precision @ x / 2)."""
    covariance = np.linalg.inv(precision)
    mean = covariance @ field
    log_det = np.linalg.slogdet(2 * np.pi * covariance)[1]
    return Exact(mean, covariance, constant + 0.5 * (field @ mean + log_det))


def regression(F, y, noise, prior=1.0):
    """Of y ~ Normal(F @ x), with these variances of the noise and of x (inf for flat)."""
    noise, prior = np.broadcast_to(noise, len(y)), np.broadcast_to(prior, F.shape[1])
    variances = np.r_[noise, prior[np.isfinite(prior)]]
    constant = -0.5 * (np.sum(y**2 / noise) + np.log(2 * np.pi * variances).sum())
    return quadratic(F.T / noise @ F + np.diag(1 / prior), F.T @ (y / noise), constant)


def matrix(kind, rows, columns, seed):
    rng = np.random.default_rng([seed, 7])
    F = rng.standard_normal((rows, columns)) / np.sqrt(columns)
    match kind:
        case "mean":
            F += 2 / np.sqrt(columns)
        case "binary":
            F = (F > 0).astype(float)
        case "conditioned":
            left, _, right = np.linalg.svd(F, full_matrices=False)
            values = np.geomspace(1, 1e-3, len(right))
            F = left * (values / np.sqrt(np.mean(values**2))) @ right
        case "correlated":
            for i in range(1, columns):
                F[:, i] = 0.9 * F[:, i - 1] + np.sqrt(1 - 0.9**2) * F[:, i]
        case "scaled":
            F *= rng.permutation(np.geomspace(0.1, 10, columns))
        case "blocks":
            is_near = np.arange(rows)[:, None] * 4 // rows == np.arange(columns) * 4 // columns
            F *= np.where(is_near, 2, 0.3)
        case _:
            assert kind == "iid"
    return F
