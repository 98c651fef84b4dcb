"""Trees and segments: log Z with its gradient, and the best output, beside the peers."""

import functools
import os
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import report
from absl import app, flags

import structpred as sp

os.environ.setdefault("JAXTYPING_DISABLE", "1")

TARGETS = [
    *(
        f"{kind}:16x{size}"
        for kind in ("span", "projective", "nonprojective")
        for size in (40, 100)
    ),
    *("segments:16x64", "segments:16x100", "grammar:8x20", "grammar:1x100"),
]
CASES = flags.DEFINE_list("cases", TARGETS, "Each is structure:batch x words.")
COMPILE = flags.DEFINE_list("compile_lengths", ["50", "100", "400"], "To time compiling at.")
LABELS, LONGEST, NONTERMINALS, PRETERMINALS = 16, 8, 30, 60
SUM, BEST = "log Z and gradient", "best output"


class Library(NamedTuple):
    """The two functions to time, and the score of what the second returns."""

    total: Callable[[], list] | None = None
    best: Callable[[], Any] | None = None
    best_score: Callable[[Any], Any] | None = None


def shapes(kind: str, batch: int, size: int) -> list[tuple[int, ...]]:
    symbols = NONTERMINALS + PRETERMINALS
    return {
        "span": [(batch, size, size, LABELS)],
        "segments": [(batch, size, LONGEST, LABELS), (LABELS, LABELS)],
        "grammar": [
            (batch, size, PRETERMINALS),
            (batch, NONTERMINALS, symbols, symbols),
            (batch, NONTERMINALS),
        ],
    }.get(kind, [(batch, size + 1, size + 1)])


def ours(kind: str, *scores: Any) -> Any:
    if kind == "segments":
        return sp.SemiMarkov(*scores, start=scores[1][0])  # as SynJax starts from label 0
    if kind == "grammar":  # SynJax always normalises
        words, rules, root = scores
        return sp.Grammar(words, jax.nn.log_softmax(rules, (2, 3)), jax.nn.log_softmax(root))
    if kind == "span":
        return sp.SpanTree(*scores)
    return sp.DependencyTree(*scores, projective=kind == "projective")


def log_z_and_gradient(build: Callable) -> Any:
    return jax.jit(jax.value_and_grad(lambda scores: build(*scores).log_partition().sum()))


def in_jax(build: Callable, scores: list, best_score: Callable) -> Library:
    arguments = list(map(jnp.asarray, scores))
    total, best = log_z_and_gradient(build), jax.jit(lambda scores: build(*scores).argmax())
    return Library(
        lambda: jax.tree.leaves(jax.block_until_ready(total(arguments))),
        lambda: jax.block_until_ready(best(arguments)),
        best_score,
    )


def structpred(kind: str, scores: list) -> Library:
    return in_jax(functools.partial(ours, kind), scores, ours(kind, *scores).score)


def synjax(kind: str, scores: list) -> Library:
    import synjax

    def build(*scores: Any) -> Any:
        if kind == "span":
            return synjax.TreeCRF(*scores)
        if kind == "grammar":
            words, rules, root = scores
            return synjax.GeneralizedPCFG(preterminal_scores=words, rule=rules, root=root)
        if kind == "segments":
            by_end = [jnp.roll(scores[0][:, :, k], k, 1) for k in range(LONGEST)]
            return synjax.SemiMarkovCRF(jnp.stack(by_end, 2)[:, :, :, None] + scores[1])
        return synjax.SpanningTreeCRF(
            *scores, directed=True, projective=kind == "projective", single_root_edge=True
        )

    def best_score(found: Any) -> Any:
        if kind == "grammar":
            tags = np.einsum("btp,tu->btup", found[1], np.eye(found[1].shape[1]))
            table = np.concatenate([found[0], tags], -1)
            return ours(kind, *scores).score(np.where(table.any(-1), table.argmax(-1), sp.ABSENT))
        table = build(*scores).log_potentials if kind == "segments" else scores[0]
        return (found * table).reshape(len(found), -1).sum(1)

    return in_jax(build, scores, best_score)


def torch_struct(kind: str, scores: list) -> Library:
    import torch
    import torch_struct as ts

    if kind == "segments":
        return Library()  # Its scan holds batch x positions x (lengths x labels)^3 numbers.
    device = "cpu" if jax.default_backend() == "cpu" else "cuda"
    leaves = [torch.tensor(each, device=device, requires_grad=True) for each in scores]

    def potentials() -> Any:
        if kind == "grammar":
            words, rules, root = leaves
            return words, rules.flatten(2).log_softmax(2).view(rules.shape), root.log_softmax(1)
        if kind == "span":
            return leaves[0]
        return leaves[0][:, 1:, 1:].diagonal_scatter(leaves[0][:, 0, 1:], 0, 1, 2)

    def engine(semiring: Any) -> Any:
        found = {"span": ts.CKY_CRF, "grammar": ts.CKY}.get(kind, ts.DepTree)(semiring)
        found.multiroot = False
        return found

    def total() -> list:
        if kind == "nonprojective":
            value = ts.NonProjectiveDependencyCRF(potentials()).partition.sum()
        else:
            value = engine(ts.LogSemiring).sum(potentials()).sum()
        return [each.cpu() for each in (value.detach(), *torch.autograd.grad(value, leaves))]

    def best() -> list:
        found = engine(ts.MaxSemiring).marginals(potentials())
        return [each.detach().cpu() for each in (found[:3] if kind == "grammar" else [found])]

    def best_score(found: list) -> Any:
        tables = potentials() if kind == "grammar" else [potentials()]
        pairs = zip(found, tables, strict=True)
        return sum((u.reshape(t.shape) * t.detach().cpu()).flatten(1).sum(1) for u, t in pairs)

    return Library(total, None if kind == "nonprojective" else best, best_score)


def check_agreement(libraries: list[Library]) -> None:
    own, *peers = libraries
    for peer in peers:
        if peer.total:
            for found, wanted in zip(peer.total(), own.total(), strict=True):
                np.testing.assert_allclose(found, wanted, rtol=2e-3, atol=2e-3)
        if peer.best:
            theirs, best = (np.asarray(each.best_score(each.best())) for each in (peer, own))
            # Where two outputs tie, SynJax can mark the parts of both.
            assert np.isclose(theirs, best, atol=1e-2).mean() > 0.9, (theirs, best)


def compile_seconds(kind: str, size: int) -> float:
    jax.clear_caches()
    started = time.perf_counter()
    scores = [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes(kind, 4, size)]
    log_z_and_gradient(functools.partial(ours, kind)).lower(scores).compile()
    return time.perf_counter() - started


def main(_: list[str]) -> None:
    warnings.simplefilter("ignore")  # the peers' deprecations
    makers, targets = [structpred, synjax, torch_struct], {}
    print(f"Milliseconds on {jax.devices()[0].device_kind}; ", end="")
    report.header("structure", "B x T", "query", *(f.__name__ for f in makers), "best peer / ours")
    for case in CASES.value:
        kind, _, shape = case.partition(":")
        rng, libraries = np.random.default_rng(0), []
        scores = [
            rng.standard_normal(each, "f4") for each in shapes(kind, *map(int, shape.split("x")))
        ]
        for make in makers:
            try:
                libraries.append(make(kind, scores))
            except ImportError:
                libraries.append(Library())
        check_agreement(libraries)
        for number, query in enumerate((SUM, BEST)):
            rounds = 3 if kind == "grammar" else 5
            own, *peers = times = report.in_turns([each[number] for each in libraries], rounds)
            ratio = min(filter(None, peers), default=np.nan) / own
            report.row(
                kind, shape, query, *(f"{t:.2f}" if t else "" for t in times), f"{ratio:.1f}"
            )
            if case in TARGETS:
                goal = 1 if kind == "nonprojective" else 4
                targets[f"{case}, {query}: {goal} times the best peer"] = ratio >= goal
    if sizes := list(map(int, COMPILE.value)):
        print(f"\nSeconds to trace and compile {SUM}; ", end="")
        report.header("structure", *(f"{size} words" for size in sizes))
        for kind in dict.fromkeys(case.partition(":")[0] for case in CASES.value):
            seconds = [compile_seconds(kind, size) for size in sizes]
            report.row(kind, *(f"{each:.1f}" for each in seconds))
            targets[f"{kind}: compile time does not grow"] = seconds[-1] < 1.5 * seconds[0]
    report.check(targets)


if __name__ == "__main__":
    app.run(main)
