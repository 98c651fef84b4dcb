"""The inputs that queries are timed on, and how structpred and any other JAX library is called."""

import dataclasses
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import structpred as sp

GRADIENT = "gradient"  # of log Z, with its value
QUERIES = GRADIENT, "marginals", "entropy", "kl", "argmax", "top_k", "sample"
CHAINS = "chain", "ragged", "bio", "per_position", "exact"
K, SAMPLES = 5, 4
LABELS, LONGEST, NONTERMINALS, PRETERMINALS = 16, 8, 30, 60


class Call(NamedTuple):
    """A query, ready to time. `answer` is what to compare: for outputs, their scores."""

    run: Callable[[], Any]
    answer: Callable[[Any], Any]
    compile_seconds: float = np.nan
    megabytes: float = np.nan


class Case:
    """Named `kind:BxT` or `kind:BxTxL`. `other` is the second set of scores, for KL."""

    def __init__(self, name: str) -> None:
        self.name, (self.kind, shape) = name, name.split(":")
        self.batch, self.size, self.labels = [*map(int, shape.split("x")), LABELS][:3]
        rng = np.random.default_rng(0)
        self.scores, self.other = (
            [rng.standard_normal(each, "f4") for each in self._shapes()] for _ in range(2)
        )
        # The peers' chains of log depth hold a table of this size.
        self.fits_cubed = self.batch * self.size * self.labels**3 <= 2**25
        self.lengths = self.rules = None
        if self.kind == "ragged":
            self.lengths = np.append(self.size, rng.integers(2, self.size, self.batch - 1))
        if self.kind == "bio":
            tags = ["O", *(f"{'BI'[n % 2]}-{n // 2}" for n in range(self.labels - 1))]
            self.rules = sp.constraints.bio(tags)
        if self.kind == "exact":
            self.scores, self.other = ([40 * x for x in own] for own in (self.scores, self.other))
        if self.kind in CHAINS:
            assert ours(self, *self.scores).on_fast_path() == (self.kind != "exact")

    def _shapes(self) -> list[tuple[int, ...]]:
        batch, size, labels = self.batch, self.size, self.labels
        unary, pairs, symbols = (batch, size, labels), (labels, labels), NONTERMINALS + PRETERMINALS
        return {
            "per_position": [unary, (batch, size - 1, *pairs)],
            "order_2": [unary, (labels, *pairs)],
            "ladder": [(batch, size, 2, labels), pairs],
            "span": [(batch, size, size, labels)],
            "segments": [(batch, size, LONGEST, labels), pairs],
            "grammar": [
                (batch, size, PRETERMINALS),
                (batch, NONTERMINALS, symbols, symbols),
                (batch, NONTERMINALS),
            ],
            "projective": [(batch, size + 1, size + 1)],
            "nonprojective": [(batch, size + 1, size + 1)],
        }.get(self.kind, [unary, pairs])


@dataclasses.dataclass
class OwnChain(sp.Structure):
    """A chain as a user would write it."""

    scores: tuple

    def score(self, y: Any) -> jax.Array:
        return self.cell_scores(y).sum(-1) + self.scores[1][y[..., :-1], y[..., 1:]].sum(-1)

    def total(self, semiring: Any) -> jax.Array:
        def step(chart: jax.Array, unary: jax.Array) -> tuple:
            entering = semiring.sum(semiring.times(chart[..., None], self.scores[1]), -2)
            return semiring.times(entering, unary), None

        unary = jnp.moveaxis(self.scores[0], -2, 0)
        return semiring.sum(jax.lax.scan(step, unary[0], unary[1:])[0])


def ours(case: Case, *scores: Any) -> Any:
    """The case's distribution."""
    match case.kind:
        case "order_2":
            return sp.HigherOrderChain(scores[0], [None, scores[1]])
        case "own":
            return OwnChain(scores)
        case "forest":
            return sp.graphs.tree(scores[0], np.arange(case.size) - 1, scores[1])
        case "ladder":
            return sp.graphs.grid(*scores)
        case "segments":
            return sp.SemiMarkov(*scores, start=scores[1][0])  # as SynJax starts from label 0
        case "grammar":  # SynJax always normalises
            words, rules, root = scores
            return sp.Grammar(words, jax.nn.log_softmax(rules, (2, 3)), jax.nn.log_softmax(root))
        case "span":
            return sp.SpanTree(*scores)
        case "projective" | "nonprojective":
            return sp.DependencyTree(*scores, projective=case.kind == "projective")
    chain = sp.Chain(*scores, case.lengths)
    return chain.constrain(**case.rules) if case.rules else chain


def compiled(function: Callable, *arguments: Any, answer: Callable = lambda x: x) -> Call:
    """The memory is XLA's own count of the temporaries and results."""
    arguments, started = jax.block_until_ready(jax.device_put(arguments)), time.perf_counter()
    program = jax.jit(function).lower(*arguments).compile()
    seconds, memory = time.perf_counter() - started, program.memory_analysis()
    megabytes = (memory.temp_size_in_bytes + memory.output_size_in_bytes) / 1e6
    return Call(lambda: jax.block_until_ready(program(*arguments)), answer, seconds, megabytes)


def in_jax(case: Case, query: str, build: Callable, score: Callable, kl: str = "kl") -> Call | None:
    """For a library whose distributions have methods like ours; `score` scores its outputs."""

    def total(scores: list) -> jax.Array:
        return build(*scores).log_partition().sum()

    if query == GRADIENT:
        return compiled(jax.value_and_grad(total), case.scores)
    if query == "marginals":
        return compiled(lambda scores: jax.grad(total)(scores)[0], case.scores)
    if query == "kl":
        return compiled(lambda p, q: getattr(build(*p), kl)(build(*q)), case.scores, case.other)
    if query == "sample":
        arguments = case.scores, jax.random.key(0)
        return compiled(lambda x, key: build(*x).sample(key, SAMPLES), *arguments, answer=score)
    settings = [K] * (query == "top_k")
    answer = {"argmax": score, "top_k": lambda found: found[1]}.get(query, lambda found: found)
    return compiled(lambda x: getattr(build(*x), query)(*settings), case.scores, answer=answer)


def structpred(case: Case, query: str) -> Call | None:
    """None if the structure has no such query."""
    d = ours(case, *case.scores)
    if (case.kind, query) == ("nonprojective", "top_k") or not (
        query == GRADIENT or hasattr(d, query)
    ):
        return None
    if query == "marginals":
        shape = case.scores[0].shape
        return compiled(lambda x: ours(case, *x).marginals(), case.scores)._replace(
            answer=lambda found: found.reshape(shape) if case.kind != "grammar" else _words(found)
        )
    return in_jax(case, query, lambda *scores: ours(case, *scores), d.score)


def _words(marginals: jax.Array) -> jax.Array:
    return marginals.diagonal(0, 1, 2).mT[..., NONTERMINALS:]
