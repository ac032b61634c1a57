"""Time one peer on an instance saved by bp.py. Runs in the peers' own environment."""

import json
import sys
import time

import numpy as np


def best_of(repeats, function):
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        function()
        times.append(time.perf_counter() - began)
    return min(times)


def pgmax(edges, log_tables, nodes, sweeps):
    import jax
    import jax.extend

    jax.lib.xla_bridge = jax.extend.backend
    from pgmax import fgraph, fgroup, infer, vgroup

    began = time.perf_counter()
    states = log_tables.shape[-1]
    variables = vgroup.NDVarArray(num_states=states, shape=(int(nodes),))
    graph = fgraph.FactorGraph(variable_groups=variables)
    pairs = [[variables[i], variables[j]] for i, j in edges.tolist()]
    graph.add_factors(
        fgroup.PairwiseFactorGroup(variables_for_factors=pairs, log_potential_matrix=log_tables)
    )
    inferer = infer.build_inferer(graph.bp_state, backend="bp")
    tilt = 0.1 * np.random.default_rng(0).random((int(nodes), states))
    start = inferer.init(evidence_updates={variables: tilt})
    run = jax.jit(lambda state: inferer.run(state, num_iters=int(sweeps), temperature=1, damping=0))
    jax.block_until_ready(run(start))
    first = time.perf_counter() - began
    seconds = best_of(3, lambda: jax.block_until_ready(run(start)))
    return {"sweep": seconds / sweeps, "setup": first - seconds}


def ldpc(edges, syndrome, nodes, p, sweeps):
    from ldpc import BpDecoder
    from scipy import sparse

    shape = len(syndrome), int(nodes)
    checks = sparse.csr_matrix((np.ones(len(edges), np.uint8), edges.T), shape=shape)
    decoder = BpDecoder(
        checks,
        error_rate=float(p),
        max_iter=int(sweeps),
        bp_method="product_sum",
        input_vector_type="syndrome",
    )
    seconds = best_of(3, lambda: decoder.decode(syndrome.astype(np.uint8)))
    return {"sweep": seconds / decoder.iter}


if __name__ == "__main__":
    peer = {"pgmax": pgmax, "ldpc": ldpc}[sys.argv[1]]
    print(json.dumps(peer(**np.load(sys.argv[2]))))
