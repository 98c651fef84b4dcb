"""Chain's log Z with its gradient, and Viterbi, beside each peer that can be imported."""

import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import report
from absl import app, flags

import structpred as sp

os.environ.setdefault("JAXTYPING_DISABLE", "1")

TARGET_SHAPES = ["32x64x9", "32x128x45", "16x128x256"]
SHAPES = flags.DEFINE_list("shapes", TARGET_SHAPES, "Each is batch x positions x labels.")
SUM, BEST = "log Z and gradient", "Viterbi"
# For each query, a function to time, and one that turns its result into comparable arrays.
Queries = dict[str, tuple[Callable[[], Any], Callable[[Any], list]]]


def jax_queries(build: Callable, unary: np.ndarray, transition: np.ndarray, labels: Any) -> Queries:
    arguments = jnp.asarray(unary), jnp.asarray(transition)
    total = jax.jit(jax.value_and_grad(lambda u, t: build(u, t).log_partition().sum(), (0, 1)))
    best = jax.jit(lambda u, t: labels(build(u, t).argmax()))
    return {
        SUM: (lambda: jax.block_until_ready(total(*arguments)), jax.tree.leaves),
        BEST: (lambda: best(*arguments).block_until_ready(), lambda labels: [labels]),
    }


def structpred(unary: np.ndarray, transition: np.ndarray) -> Queries:
    return jax_queries(sp.Chain, unary, transition, lambda labels: labels)


def synjax(unary: np.ndarray, transition: np.ndarray) -> Queries:
    import synjax

    def build(unary: jax.Array, transition: jax.Array) -> Any:
        linked = (jnp.arange(unary.shape[1]) > 0)[:, None, None]
        return synjax.LinearChainCRF(unary[:, :, None] + linked * transition)

    return jax_queries(build, unary, transition, lambda edges: edges.sum(-2).argmax(-1))


def torch_queries(log_z: Callable, decode: Callable, *leaves: Any) -> Queries:
    import torch

    def finished(function: Callable) -> Any:
        result = function()
        if leaves[0].is_cuda:
            torch.cuda.synchronize()
        return result

    def total() -> list:
        value = log_z().sum()
        return [value.detach(), *torch.autograd.grad(value, leaves)]

    return {
        SUM: (functools.partial(finished, total), lambda found: [x.cpu() for x in found]),
        BEST: (functools.partial(finished, decode), lambda found: [torch.as_tensor(found).cpu()]),
    }


def torch_leaves(*arrays: np.ndarray) -> Iterator[Any]:
    import torch

    device = "cpu" if jax.default_backend() == "cpu" else "cuda"
    return (torch.nn.Parameter(torch.tensor(array, device=device)) for array in arrays)


def pytorch_crf(unary: np.ndarray, transition: np.ndarray) -> Queries:
    import torch
    import torchcrf

    crf, zeros = torchcrf.CRF(len(transition), batch_first=True), np.zeros_like(transition[0])
    leaves = torch_leaves(unary, transition, zeros, zeros)
    scores, crf.transitions, crf.start_transitions, crf.end_transitions = leaves
    mask = torch.ones(unary.shape[1::-1], dtype=torch.bool, device=scores.device)
    return torch_queries(
        lambda: crf._compute_normalizer(scores.transpose(0, 1), mask),
        torch.no_grad()(lambda: crf.decode(scores, mask.T)),
        scores,
        crf.transitions,
    )


def torch_struct(unary: np.ndarray, transition: np.ndarray) -> Queries:
    import torch
    import torch_struct

    if unary.size * transition.size > 2**29:
        return {}  # Its scan holds batch x positions x labels^3 numbers.
    scores, table = torch_leaves(unary, transition)

    def edges() -> Any:
        first = torch.nn.functional.pad(scores[:, :1, None], (0, 0, 0, 0, 0, unary.shape[1] - 2))
        return scores[:, 1:, :, None] + table.T + first

    def decode() -> Any:
        best = torch_struct.LinearChain(torch_struct.MaxSemiring).marginals(edges())
        return torch.cat([best[:, :1].sum(2).argmax(-1), best.sum(3).argmax(-1)], 1)

    return torch_queries(lambda: torch_struct.LinearChain().sum(edges()), decode, scores, table)


def path_scores(labels: np.ndarray, unary: np.ndarray, transition: np.ndarray) -> np.ndarray:
    """Paths are compared by score: near ties break either way, and can derail a peer's path."""
    own = np.take_along_axis(unary, labels[..., None], 2).sum((1, 2), float)
    return own + transition[labels[:, :-1], labels[:, 1:]].sum(1, float)


def time_all(libraries: list[Queries], query: str, scores: tuple) -> list[float]:
    """Each library's time (0 if it has none), once its answer is seen to agree with the first's."""
    expected = None
    for queries in libraries:
        if query not in queries:
            continue
        function, arrays = queries[query]
        answer = [np.asarray(x) for x in arrays(function())]
        expected = expected or answer
        for found, wanted in zip(answer, expected, strict=True):
            if query == SUM:
                np.testing.assert_allclose(found, wanted, rtol=2e-3, atol=2e-3)
            else:
                theirs, ours = (path_scores(labels, *scores) for labels in (found, wanted))
                assert (theirs <= ours + 1e-2).all(), "a peer found a better path"
    return report.in_turns([queries.get(query, [None])[0] for queries in libraries])


def main(_: list[str]) -> None:
    libraries, targets = [structpred, synjax, pytorch_crf, torch_struct], {}
    print(f"Milliseconds on {jax.devices()[0].device_kind}; ", end="")
    report.header("query", "B x T x L", *(f.__name__ for f in libraries), "best peer / ours")
    for shape in SHAPES.value:
        rng, sizes = np.random.default_rng(0), [int(size) for size in shape.split("x")]
        scores = rng.standard_normal(sizes, "f4"), rng.standard_normal(sizes[-1:] * 2, "f4")
        loaded = []
        for library in libraries:
            try:
                loaded.append(library(*scores))
            except ImportError:
                loaded.append({})
        for query in SUM, BEST:
            ours, *peers = times = time_all(loaded, query, scores)
            ratio = min(filter(None, peers), default=np.nan) / ours
            report.row(query, shape, *(f"{t:.2f}" if t else "" for t in times), f"{ratio:.1f}")
            if query == SUM and shape in TARGET_SHAPES:
                goal = 5 if jax.default_backend() == "cpu" else 2
                targets[f"{query} on {shape}: {goal} times the best peer"] = ratio >= goal
    report.check(targets)


if __name__ == "__main__":
    app.run(main)
