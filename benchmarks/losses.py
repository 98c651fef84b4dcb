"""Every loss with its gradient, and every approximate method, beside a baseline that agrees.

A loss's baseline is its formula on SynJax's log Z or best output; where it needs neither, it is
the formula in plain JAX, with no masks and no checks. A method's is exact inference.
"""

import functools
from collections.abc import Callable
from typing import Any

import cases
import jax
import jax.numpy as jnp
import jax_peers
import numpy as np
import report
from absl import app, flags

import structpred as sp

GLOBAL = ["conditional_likelihood", "softmax_margin", "perceptron", "hinge"]
LOSSES = {
    "chain": [*GLOBAL, "memm", "pseudolikelihood"],
    "forest": ["pseudolikelihood", "piecewise", "approximate_likelihood"],
}
ALL = ["chain:32x128x45", "chain:1x30x17", "span:16x40", "projective:16x40", "forest:16x64x9"]
CASES = flags.DEFINE_list("cases", ALL, "As for queries.py.")
GRIDS = flags.DEFINE_list("grids", ["8x8x2", "200x6x4"], "Each is height x width x labels.")
METHODS = [sp.LoopyBP(), sp.MeanField(), sp.Gibbs(), sp.AnnealedImportance(), sp.ICM()]


def baseline(case: cases.Case, name: str, scores: list, y: Any, counts: list) -> jax.Array:
    """`counts` are the uses of each score by `y`."""
    gold = sum(jnp.vdot(x, used) for x, used in zip(scores, counts, strict=True))
    if name in ("memm", "pseudolikelihood"):
        unary, table = scores
        unary = unary.at[:, 1:].add(table[y[:, :-1]])
        unary = unary if name == "memm" else unary.at[:, :-1].add(table.T[y[:, 1:]])
        return -jnp.take_along_axis(jax.nn.log_softmax(unary), y[..., None], 2).sum()
    if name == "piecewise":
        pieces = jax.nn.logsumexp(scores[0], 2).sum(), jax.nn.logsumexp(scores[1]) * y[:, 1:].size
        return sum(pieces) - gold
    if name in ("softmax_margin", "hinge"):
        scores = [scores[0] + 1 - counts[0], *scores[1:]]
    d = jax_peers.in_synjax(case, *scores)
    if name in ("perceptron", "hinge"):
        return d.unnormalized_log_prob(jax.lax.stop_gradient(d).argmax()).sum() - gold
    return d.log_partition().sum() - gold


def require_same_loss(ours: tuple, theirs: tuple) -> None:
    """Where two outputs tie, SynJax marks the parts of both, which spoils that example."""
    is_same = np.isclose(ours[1][0], theirs[1][0], atol=1e-2)
    assert is_same.reshape(len(is_same), -1).all(1).mean() > 0.8, "the gradients differ"
    if is_same.all():
        np.testing.assert_allclose(ours[0], theirs[0], rtol=1e-3)


def race(own: cases.Call, other: Callable[[], cases.Call], agree: Callable) -> tuple:
    """The last three arguments of `Costs.add`."""
    try:
        theirs = other()
    except ImportError:
        return *report.in_turns([own.run]), None, None
    agree(own.run(), theirs.run())
    ours, time = report.in_turns([own.run, theirs.run])
    return ours, "baseline", time


def time_losses(case: cases.Case, table: report.Costs) -> None:
    y = cases.ours(case, *case.other).argmax()
    counts = jax.grad(lambda x: cases.ours(case, *x).score(y).sum())(case.scores)
    for name in LOSSES.get(case.kind, GLOBAL):
        settings = [sp.LoopyBP()] * (name == "approximate_likelihood")

        def loss(scores: list, y: Any, name: str = name, settings: list = settings) -> jax.Array:
            return getattr(sp.losses, name)(cases.ours(case, *scores), y, *settings).sum()

        own = cases.compiled(jax.value_and_grad(loss), case.scores, y)
        plain = jax.value_and_grad(functools.partial(baseline, case, name))
        other = functools.partial(cases.compiled, plain, case.scores, y, counts)
        table.add(case.name, name, own, *race(own, other, require_same_loss))


def time_methods(shape: str, table: report.Costs) -> None:
    """The links are weak, so that every method comes close."""
    rng, sizes = np.random.default_rng(0), list(map(int, shape.split("x")))
    scores = rng.standard_normal(sizes, "f4"), 0.05 * rng.standard_normal(sizes[-1:] * 2, "f4")

    def answer(method: Any, query: str, scores: tuple, key: jax.Array) -> jax.Array:
        graph = sp.graphs.grid(*scores)
        return getattr(graph.infer(method, key) if method else graph, query)()

    def close(ours: jax.Array, exact: jax.Array) -> None:
        assert abs(ours - exact).mean() < 0.1, "the method is far from exact inference"

    for method in METHODS:
        query = "argmax" if isinstance(method, sp.ICM) else "marginals"
        own, exact = (
            functools.partial(
                cases.compiled, functools.partial(answer, each, query), scores, jax.random.key(0)
            )
            for each in (method, None)
        )
        call = own()
        table.add(f"grid:{shape}", type(method).__name__, call, *race(call, exact, close))


def main(_: list[str]) -> None:
    losses = report.Costs("case", list(dict.fromkeys([*LOSSES["chain"], *LOSSES["forest"]])))
    for name in CASES.value:
        time_losses(cases.Case(name), losses)
    losses.show()
    methods = report.Costs("case", [type(method).__name__ for method in METHODS])
    for shape in GRIDS.value:
        time_methods(shape, methods)
    methods.show()


if __name__ == "__main__":
    app.run(main)
