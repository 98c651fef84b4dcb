"""Every exact query of every structure, beside the fastest peer whose answer agrees."""

import sys
import warnings
from typing import Any

import report  # isort: skip
import cases
import jax
import jax_peers
import numpy as np
import torch_peers
from absl import app, flags

HEADLINE = ["chain:32x64x9", "chain:32x128x45", "chain:16x128x256"]
ALL = [
    *HEADLINE,
    *("chain:1x30x17", "chain:1x10000x5", "chain:64x100x2", "chain:2x20x1000"),
    *("ragged:64x100x17", "bio:32x64x23", "per_position:16x64x17"),
    *("exact:32x64x9", "exact:8x128x45", "order_2:16x50x8", "own:16x64x9"),
    *("forest:16x64x9", "ladder:8x30x4", "segments:16x64", "span:16x40", "span:1x30"),
    *("projective:16x40", "nonprojective:16x40", "nonprojective:1x100", "grammar:4x15"),
]
SOLVED_AS_CHAINS = "forest", "ladder"  # no peer takes a graph, so these have only a baseline
PEERS = {
    peer.__name__: peer
    for peer in (
        jax_peers.synjax,
        jax_peers.synjax_parallel,
        torch_peers.pytorch_crf,
        torch_peers.torch_struct,
        jax_peers.dynamax,
    )
}
CASES = flags.DEFINE_list("cases", ALL, "Each is kind:batch x positions[ x labels].")
QUERIES = flags.DEFINE_list("queries", list(cases.QUERIES), "The columns of the table.")
CHOSEN = flags.DEFINE_list("peers", list(PEERS), "Those that can be imported are timed.")


def agrees(query: str, ours: Any, theirs: Any) -> bool:
    if query == "sample":
        gaps = np.ravel(ours) - np.ravel(theirs)
        return abs(gaps.mean()) <= 0.01 + (
            1e-4 * abs(ours).max() + 6 * gaps.std() / len(gaps) ** 0.5
        )
    if query in ("argmax", "top_k"):
        # A tie derails SynJax's path. It is timed all the same, as long as its path is no better.
        is_no_better = query == "argmax" and (theirs <= ours + 1e-2).all()
        return is_no_better or np.isclose(theirs, ours, 2e-3, 1e-2).mean() > 0.8
    pairs = zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True)
    return all(np.allclose(a, b, 1e-2, 1e-2 * max(1, abs(a).max() / 10)) for a, b in pairs)


def race(case: cases.Case, query: str) -> tuple[cases.Call, dict[str, float]] | None:
    """Our call, and the milliseconds of each library that answers as we do."""
    if not (own := cases.structpred(case, query)):
        return None
    expected, calls = own.answer(own.run()), {"structpred": own}
    for name in CHOSEN.value:
        try:
            call = PEERS[name](case, query)
            if call and not agrees(query, expected, call.answer(call.run())):
                print(f"{case.name}, {query}: {name} gives another answer", file=sys.stderr)
            elif call:
                calls[name] = call
        except ImportError:
            continue
    times = report.in_turns([call.run for call in calls.values()])
    return own, dict(zip(calls, times, strict=True))


def targets_of(case: cases.Case, query: str, ratio: float) -> dict[str, bool]:
    on_cpu = {cases.GRADIENT: 10, "argmax": 3}.get(query, 1) if case.name in HEADLINE else 1
    goal = on_cpu if jax.default_backend() == "cpu" else 2
    return {f"{case.name}, {query}: {goal} times the best peer ({ratio:.1f})": ratio >= goal}


def main(_: list[str]) -> None:
    warnings.simplefilter("ignore")  # the peers' deprecations
    table, targets, unguarded = report.Costs("case", QUERIES.value), {}, []
    for case in map(cases.Case, CASES.value):
        for query in QUERIES.value:
            if not (found := race(case, query)):
                continue
            own, times = found
            ours = times.pop("structpred")
            if other := times.pop("dynamax", None):
                unguarded.append((case.name, query, f"{other:.3g}", f"{other / ours:.1f}"))
            best = min(times, key=times.get, default=None)
            table.add(case.name, query, own, ours, best, times.get(best))
            if best and case.kind not in SOLVED_AS_CHAINS:
                targets |= targets_of(case, query, times[best] / ours)
        jax.clear_caches()
    table.show()
    if unguarded:
        report.header("case", "query", "dynamax, ms", "dynamax / ours")
        for cells in unguarded:
            report.row(*cells)
    report.check(targets)


if __name__ == "__main__":
    app.run(main)
