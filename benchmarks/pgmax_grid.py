"""PGMax's side of `belief_propagation.py`. It runs in PGMax's own environment.

Reads `unary` and `table` from the file named, saves the marginals beside it, and then times the
run once for each line of standard input.
"""

import sys

import jax
import numpy as np
import report
from pgmax import fgraph, fgroup, infer, vgroup

path, rounds, mode = sys.argv[1:]
with np.load(path) as stored:
    unary, table, edges = jax.numpy.asarray(stored["unary"]), stored["table"], stored["edges"]
cells = vgroup.NDVarArray(num_states=len(table), shape=(len(unary),))
graph = fgraph.FactorGraph(variable_groups=cells)
pairs = [[cells[one], cells[other]] for one, other in edges.tolist()]
graph.add_factors(fgroup.PairwiseFactorGroup(pairs, log_potential_matrix=table))
bp = infer.build_inferer(graph.bp_state, backend="bp")


@jax.jit
def run(unary: jax.Array) -> jax.Array:
    start = bp.init(evidence_updates={cells: unary})
    end = bp.run(start, num_iters=int(rounds), damping=0.5, temperature=float(mode == "sum"))
    return infer.get_marginals(bp.get_beliefs(end))[cells]


np.save(f"{path}.npy", run(unary))
print("ready", flush=True)
for _ in sys.stdin:
    print(report.milliseconds(lambda: run(unary).block_until_ready()), flush=True)
