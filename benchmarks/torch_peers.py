"""The cases in pytorch-crf and torch-struct. Each function gives None for what it cannot do."""

from collections.abc import Callable
from typing import Any

import cases
import jax
import numpy as np
from cases import Call, Case

import structpred as sp


def _tensor(array: Any) -> Any:
    import torch

    found = torch.tensor(array, device="cpu" if jax.default_backend() == "cpu" else "cuda")
    return torch.nn.Parameter(found) if found.is_floating_point() else found


def _call(function: Callable[[], Any], answer: Callable = lambda found: found) -> Call:
    import torch

    def run() -> Any:
        found = function()
        if jax.default_backend() != "cpu":
            torch.cuda.synchronize()
        return found

    def on_host(tree: Any) -> Any:
        return jax.tree.map(lambda x: torch.as_tensor(x).detach().cpu().numpy(), tree)

    return Call(run, lambda found: on_host(answer(found)))


def _derivatives(query: str, log_z: Callable[[], Any], leaves: list) -> Call:
    import torch

    if query == "marginals":
        return _call(lambda: torch.autograd.grad(log_z().sum(), leaves[0]))
    return _call(lambda: [total := log_z().sum(), *torch.autograd.grad(total, leaves)])


def pytorch_crf(case: Case, query: str) -> Call | None:
    import torch
    import torchcrf

    if case.kind not in ("chain", "ragged", "bio", "exact", "own", "forest"):
        return None
    (unary, table), zeros = case.scores, np.zeros(case.labels, "f4")
    rules = case.rules or {"transitions": True, "start": True}
    table, start = (
        np.where(rules["transitions"], table, -1e4),
        np.where(rules["start"], zeros, -1e4),
    )
    crf = torchcrf.CRF(case.labels, batch_first=True)
    unary, crf.transitions, crf.start_transitions, crf.end_transitions = map(
        _tensor, (unary, table, start, zeros)
    )
    lengths = np.full(case.batch, case.size) if case.lengths is None else case.lengths
    mask = _tensor(np.arange(case.size)[:, None] < lengths)

    def score(paths: list) -> Any:
        padded = sp.graphs.pad(list(map(np.array, paths)), sp.ABSENT)
        return np.array(cases.ours(case, *case.scores).score(padded))

    def log_z() -> Any:
        return crf._compute_normalizer(unary.transpose(0, 1), mask)

    if query == "argmax":
        return _call(torch.no_grad()(lambda: crf.decode(unary, mask.T)), score)
    is_sum = query in (cases.GRADIENT, "marginals")
    return _derivatives(query, log_z, [unary, crf.transitions]) if is_sum else None


def _potentials(case: Case, leaves: list) -> Any:
    import torch

    if case.kind == "grammar":
        words, rules, root = leaves
        return words, rules.flatten(2).log_softmax(2).view(rules.shape), root.log_softmax(1)
    if case.kind == "span":
        return leaves[0]
    if case.kind.endswith("projective"):
        return leaves[0][:, 1:, 1:].diagonal_scatter(leaves[0][:, 0, 1:], 0, 1, 2)
    unary, table = leaves
    first = torch.nn.functional.pad(unary[:, :1, None], (0, 0, 0, 0, 0, case.size - 2))
    return unary[:, 1:, :, None] + table.mT + first


def torch_struct(case: Case, query: str) -> Call | None:
    import torch
    import torch_struct as ts

    kinds = {"span": ts.CKY_CRF, "grammar": ts.CKY, "projective": ts.DepTree, "nonprojective": None}
    if case.fits_cubed:
        kinds |= dict.fromkeys(("chain", "per_position", "exact", "own", "forest"), ts.LinearChain)
    if case.kind not in kinds:
        return None
    leaves, other = (list(map(_tensor, scores)) for scores in (case.scores, case.other))

    def engine(semiring: Any) -> Any:
        found = kinds[case.kind](semiring)
        found.multiroot = False
        return found

    def potentials() -> Any:
        return _potentials(case, leaves)

    def log_z() -> Any:
        if case.kind == "nonprojective":
            return ts.NonProjectiveDependencyCRF(potentials()).partition
        return engine(ts.LogSemiring).sum(potentials())

    def output(semiring: Any) -> Any:
        return engine(semiring).marginals(potentials())

    def score(found: Any) -> Any:
        pairs = zip(found, potentials(), strict=False) if case.kind == "grammar" else None
        pairs = pairs or [(found, potentials())]
        return sum((used.reshape(x.shape) * x).flatten(1).sum(1) for used, x in pairs)

    if query in (cases.GRADIENT, "marginals"):
        return _derivatives(query, log_z, leaves)
    if case.kind == "nonprojective" or (case.kind == "grammar" and query != "argmax"):
        return None
    if query == "argmax":
        return _call(lambda: output(ts.MaxSemiring), score)
    if query == "sample":
        return _call(
            lambda: output(ts.MultiSampledSemiring),
            lambda found: torch.stack(
                [
                    score(ts.MultiSampledSemiring.to_discrete(found, n + 1))
                    for n in range(cases.SAMPLES)
                ]
            ),
        )
    if query == "top_k":
        best = engine(ts.KMaxSemiring(cases.K))
        return _call(
            lambda: best.marginals(potentials(), _raw=True),
            lambda found: torch.stack(list(map(score, found))),
        )
    if query == "entropy":
        return _call(torch.no_grad()(lambda: engine(ts.EntropySemiring).sum(potentials())))
    if kinds[case.kind] is not ts.LinearChain:
        return None
    divergence = engine(ts.KLDivergenceSemiring)
    return _call(torch.no_grad()(lambda: divergence.sum([potentials(), _potentials(case, other)])))
