"""Models unlike the shipped ones. Each has the param to vary, and a range from weak to strong."""

SPINS = "param N: large = 20000\nvar s[i in N] ~ Spin()\n"

PLANTED = {
    "synchronisation": (
        """
        param N: large = 20000
        param q: int = 3
        param c = 4.0
        param p: prob = 0.6
        var g[i in N] in range(q)
        graph G[i < j in N] ~ Poisson(c / N)
        observe y[(i, j) in G] ~ Mixture(
            [p, 1 - p], [(g[i] - g[j]) % q, Categorical([1 / q for a in q])]
        )
        """,
        "p",
        (0.05, 0.95),
    ),
    "weighted_groups": (
        SPINS
        + """
        param c = 3.0
        param w: prob = 0.7
        param t = 0.5
        data theta[i in N] ~ Uniform(1 - w, 1 + w)
        graph G[i < j in N] ~ Poisson(theta[i] * theta[j] * c * (1 + t * s[i] * s[j]) / N)
        """,
        "t",
        (0.05, 0.95),
    ),
    "ratings": (
        """
        param N: large = 10000
        param alpha = 2.0
        param M = round(alpha * N)
        param gain = 1.0
        var u[a in M] ~ Spin()
        var v[i in N] in {-2, 2}
        graph H[a in M, i in N] ~ Regular(3)
        observe y[(a, i) in H] ~ Normal(gain * u[a] * v[i], 1)
        """,
        "gain",
        (0.1, 3),
    ),
    "cliques": (
        """
        param N: large = 20000
        param q: int = 2
        param inside = 20.0
        param across = 2.0
        var g[i in N] in range(q)
        graph G[i < j < k in N] ~ Bernoulli((inside if g[i] == g[j] == g[k] else across) / N**2)
        """,
        "inside",
        (2, 60),
    ),
    "two_layers": (
        SPINS
        + """
        param c = 2.0
        param t = 0.4
        param flip: prob = 0.3
        graph F[i != j in N] ~ Bernoulli(c * (1 - t * s[i] * s[j]) / (2 * N))
        graph G[i < j in N] ~ Degrees(Mixture([0.5, 0.5], [1, 4]))
        observe same[(i, j) in G] ~ Bernoulli(1 - flip if s[i] == s[j] else flip)
        """,
        "flip",
        (0.45, 0.05),
    ),
    "unanimity": (
        SPINS
        + """
        param alpha = 1.0
        param M = round(alpha * N)
        param slip: prob = 0.05
        graph H[a in M, i in N] ~ Regular(4)
        observe y[a in M] ~ Bernoulli(1 - slip if abs(sum(s[i] for i in H[a])) == 4 else slip)
        """,
        "alpha",
        (0.1, 5),
    ),
}
