"""The updates of each method, as a person reads them."""

from __future__ import annotations

from fgdsl.codegen.equation import Equation

_MOMENTS = Equation(
    "a[i], v[i] = mean and variance of prior[i](x) · exp(B[i] x - A[i] x²/2)",
    r"a_i, v_i = \text{mean, variance of } \pi_i(x)\, e^{B_i x - A_i x^2/2}",
)
_OUTPUT = Equation(
    "g[μ], -h[μ] = first two ω-derivatives of log ∫ channel[μ](z) N(z; ω[μ], V[μ]) dz",
    r"g_\mu, -h_\mu = \partial_\omega, \partial_\omega^2 \text{ of }"
    r" \log \int P_\mu(z)\, \mathcal{N}(z; \omega_\mu, V_\mu)\, dz",
)
_AMP = [
    Equation(
        "V[μ] = Σ_i F[μ,i]² v[i],  ω[μ] = Σ_i F[μ,i] a[i] - V[μ] g[μ]",
        r"V_\mu = \sum_i F_{\mu i}^2 v_i, \quad \omega_\mu = \sum_i F_{\mu i} a_i - V_\mu g_\mu",
    ),
    _OUTPUT,
    Equation(
        "A[i] = Σ_μ F[μ,i]² h[μ],  B[i] = Σ_μ F[μ,i] g[μ] + A[i] a[i]",
        r"A_i = \sum_\mu F_{\mu i}^2 h_\mu, \quad B_i = \sum_\mu F_{\mu i} g_\mu + A_i a_i",
    ),
    _MOMENTS,
]
_SWEEP = Equation(
    "after each i:  V[μ] += F[μ,i]² Δv,  ω[μ] += F[μ,i] Δa - g[μ] F[μ,i]² Δv",
    r"\Delta V_\mu = F_{\mu i}^2 \Delta v_i, \quad"
    r" \Delta\omega_\mu = F_{\mu i} \Delta a_i - g_\mu \Delta V_\mu",
)
_RELAXED = [
    Equation(
        "a[i→μ], v[i→μ] = moments of prior[i](x) · Π_{ν≠μ} exp(B[ν→i] x - A[ν→i] x²/2)",
        r"a_{i \to \mu}, v_{i \to \mu} = \text{moments of }"
        r" \pi_i(x) \prod_{\nu \ne \mu} e^{B_{\nu \to i} x - A_{\nu \to i} x^2/2}",
    ),
    Equation(
        "ω[μ] = Σ_i F[μ,i] a[i→μ],  V[μ] = Σ_i F[μ,i]² v[i→μ]",
        r"\omega_\mu = \sum_i F_{\mu i} a_{i \to \mu}, \quad"
        r" V_\mu = \sum_i F_{\mu i}^2 v_{i \to \mu}",
    ),
    _OUTPUT,
    Equation(
        "A[μ→i] = F[μ,i]² h[μ] / d,  B[μ→i] = F[μ,i] g[μ] / d + A[μ→i] a[i→μ],"
        "  d = 1 - F[μ,i]² h[μ] v[i→μ]",
        r"A_{\mu \to i} = F_{\mu i}^2 h_\mu / d, \quad"
        r" B_{\mu \to i} = F_{\mu i} g_\mu / d + A_{\mu \to i} a_{i \to \mu}, \quad"
        r" d = 1 - F_{\mu i}^2 h_\mu v_{i \to \mu}",
    ),
    Equation(
        "a coupling exp(-J x[i] x[j]) sends A[j→i] = -J² v[j→i],  B[j→i] = -J a[j→i]",
        r"A_{j \to i} = -J_{ij}^2 v_{j \to i}, \quad B_{j \to i} = -J_{ij} a_{j \to i}",
    ),
]
_VAMP = [
    _MOMENTS,
    Equation(
        "λ[i] = 1/v[i] - A[i],  b[i] = a[i]/v[i] - B[i]",
        r"\lambda_i = 1/v_i - A_i, \quad b_i = a_i/v_i - B_i",
    ),
    _OUTPUT,
    Equation(
        "κ[μ] = h[μ] / (1 - V[μ] h[μ]),  c[μ] = g[μ] + κ[μ] (ω[μ] + V[μ] g[μ])",
        r"\kappa_\mu = h_\mu / (1 - V_\mu h_\mu), \quad"
        r" c_\mu = g_\mu + \kappa_\mu (\omega_\mu + V_\mu g_\mu)",
    ),
    Equation(
        "C = (diag λ + F' diag κ F)⁻¹,  m = C (b + F' c)",
        r"C = (\operatorname{diag}\lambda + F^T \operatorname{diag}\kappa\, F)^{-1}, \quad"
        r" m = C (b + F^T c)",
    ),
    Equation(
        "A[i] = 1/C[i,i] - λ[i],  B[i] = m[i]/C[i,i] - b[i];  V, ω likewise from F C F', F m",
        r"A_i = 1/C_{ii} - \lambda_i, \quad B_i = m_i/C_{ii} - b_i, \quad"
        r" 1/V_\mu = 1/(F C F^T)_{\mu\mu} - \kappa_\mu",
    ),
]

UPDATES = {"amp": _AMP, "swamp": [*_AMP, _SWEEP], "rbp": _RELAXED, "vamp": _VAMP}
