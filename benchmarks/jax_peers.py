"""The cases in SynJax and dynamax. Each function gives None for what its library cannot do."""

import os
from typing import Any

import cases
import jax
import jax.numpy as jnp
import numpy as np
from cases import Call, Case

import structpred as sp

os.environ.setdefault("JAXTYPING_DISABLE", "1")

_FORBIDDEN = -1e5  # SynJax's infinity


def edges(case: Case, unary: Any, table: Any) -> jax.Array:
    """[B, T, S, S]: each case that is a chain over S states, in SynJax's form."""
    labels, same = case.labels, np.eye(case.labels, dtype=bool)
    position, start = np.arange(case.size)[:, None, None], 0
    if case.kind == "per_position":
        table = jnp.pad(table, [(0, 0), (1, 0), (0, 0), (0, 0)])
    elif case.kind == "bio":
        table = jnp.where(case.rules["transitions"], table, _FORBIDDEN)
        start = np.where(case.rules["start"], 0, _FORBIDDEN)
    elif case.kind == "ladder":  # a state is a rung
        unary = (unary[..., 0, :, None] + unary[..., 1, None, :] + table).reshape(
            *unary.shape[:2], -1
        )
        table = (table[:, None, :, None] + table[None, :, None, :]).reshape(labels**2, -1)
    elif case.kind == "order_2":  # a state is the last two labels
        unary, triples = jnp.tile(unary, labels), (position > 1)[..., None] * table
        table = jnp.where(same[:, :, None], triples[:, :, :, None], _FORBIDDEN)
        table = table.reshape(case.size, labels**2, -1)
        start = np.where(np.arange(labels**2) < labels, 0, _FORBIDDEN)
    return unary[:, :, None] + jnp.where(position > 0, table, start)


def in_synjax(case: Case, *scores: Any) -> Any:
    """The case's distribution."""
    import synjax

    match case.kind:
        case "span":
            return synjax.TreeCRF(*scores)
        case "grammar":
            words, rules, root = scores
            return synjax.GeneralizedPCFG(preterminal_scores=words, rule=rules, root=root)
        case "segments":
            by_end = [jnp.roll(scores[0][:, :, k], k, 1) for k in range(cases.LONGEST)]
            return synjax.SemiMarkovCRF(jnp.stack(by_end, 2)[:, :, :, None] + scores[1])
        case "projective" | "nonprojective":
            return synjax.SpanningTreeCRF(
                *scores, directed=True, projective=case.kind == "projective", single_root_edge=True
            )
    lengths = None if case.lengths is None else jnp.asarray(case.lengths)
    return synjax.LinearChainCRF(edges(case, *scores), lengths)


def synjax(case: Case, query: str) -> Call | None:
    def score(found: Any) -> Any:
        if case.kind in ("chain", "exact"):  # where two paths tie, it marks the edges of both
            return cases.ours(case, *case.scores).score(found.sum(-2).argmax(-1))
        if case.kind != "grammar":
            return in_synjax(case, *map(jnp.asarray, case.scores)).unnormalized_log_prob(found)
        tags = np.einsum("...tp,tu->...tup", found[1], np.eye(case.size))
        table = np.concatenate([found[0], tags], -1)
        tree = np.where(table.any(-1), table.argmax(-1), sp.ABSENT)
        return cases.ours(case, *case.scores).score(tree)

    return cases.in_jax(case, query, lambda *x: in_synjax(case, *x), score, "kl_divergence")


def synjax_parallel(case: Case, query: str) -> Call | None:
    """Its optional algorithm of log depth for chains, which can pay on an accelerator."""
    from synjax import config_context

    is_chain = case.kind in (*cases.CHAINS, "own", "forest")
    if jax.default_backend() == "cpu" or not is_chain or not case.fits_cubed:
        return None
    with config_context(linear_chain_crf_forward_algorithm="parallel"):
        return synjax(case, query)


def dynamax(case: Case, query: str) -> Call | None:
    """An HMM library. It rescales with no guard, so it is wrong where scores are far apart."""
    from dynamax.hidden_markov_model import inference

    if case.kind != "chain" or query not in (cases.GRADIENT, "argmax"):
        return None

    def each(function: Any, unary: jax.Array, transition: jax.Array) -> Any:
        start, table = jnp.ones(case.labels), jnp.exp(transition)
        return jax.vmap(lambda own: function(start, table, own))(unary)

    if query == "argmax":
        score = cases.ours(case, *case.scores).score
        return cases.compiled(
            lambda x: each(inference.hmm_posterior_mode, *x), case.scores, answer=score
        )
    total = jax.value_and_grad(lambda x: each(inference.hmm_filter, *x).marginal_loglik.sum())
    return cases.compiled(total, case.scores)
