"""Four ways to train a multi-label model, on the functions of yeast genes (Elisseeff and Weston).

Each of the 14 labels is a binary variable, scored from the features. All but the independent model
also score every pair of labels. Every model is decoded exactly, so only the training differs.
"""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.io import arff

import structpred as sp
from experiments import runner

LOSSES: dict[str, Any] = {
    "independent": functools.partial(sp.losses.conditional_likelihood, partial=False),
    "pseudolikelihood": sp.losses.pseudolikelihood,
    "bp": functools.partial(
        sp.losses.approximate_likelihood, method=sp.LoopyBP(50, tolerance=1e-4), partial=False
    ),
    "exact": functools.partial(sp.losses.conditional_likelihood, partial=False),
}
BLOCK = 150  # genes
Examples = tuple[np.ndarray, np.ndarray]


def read(path: Path) -> Examples:
    rows, meta = arff.loadarff(path)
    x, y = (
        np.stack([rows[name] for name in meta.names() if meta[name][0] == kind], 1)
        for kind in ("numeric", "nominal")
    )
    return x.astype(np.float32), y.astype(np.int32)


def scorer(params: dict[str, Any], x: Any) -> sp.FactorGraph:
    on = x @ params["weights"] + params["bias"]
    unary = jnp.stack([jnp.zeros_like(on), on], -1)
    if "pairs" not in params:
        count = on.shape[-1]
        return sp.FactorGraph([2] * count, [sp.Parts(np.arange(count)[:, None], unary)])
    agree = np.array([[1, -1], [-1, 1]], np.float32)
    return sp.graphs.fully_connected(unary, params["pairs"][:, None, None] * agree)


@jax.jit
def predict(params: dict[str, Any], x: Any, y: Any) -> tuple[jax.Array, ...]:
    graph = scorer(params, x)
    return graph.marginals().argmax(-1), graph.argmax(), graph.log_prob(y)


def in_blocks(examples: Examples, size: int) -> list[Examples]:
    return [
        (examples[0][i : i + size], examples[1][i : i + size])
        for i in range(0, len(examples[0]), size)
    ]


def trial(settings: Any, train: Examples, test: Examples, config: Any, workdir: Path) -> dict:
    """One row of the table."""
    method = config["training"]
    features, labels = train[0].shape[1], train[1].shape[1]
    params = {"weights": np.zeros((features, labels)), "bias": np.zeros(labels)}
    if method != "independent":
        params["pairs"] = np.zeros(labels * (labels - 1) // 2)
    result = sp.fit(
        scorer,
        params,
        in_blocks(train, BLOCK),
        loss=LOSSES[method],
        l2=settings.l2,
        penalize={name: name != "bias" for name in params},
        max_iterations=settings.max_iterations,
        workdir=workdir,
    )
    sp.save(workdir / "model", result.params)
    answers = [predict(result.params, *block) for block in in_blocks(test, BLOCK)]
    likeliest, best, log_prob = map(np.concatenate, zip(*answers, strict=True))
    return {
        "label accuracy": (likeliest == test[1]).mean(),
        "exact match": (best == test[1]).all(1).mean(),
        "-log p per gene": -log_prob.mean(),
        "seconds to train": result.history[-1].seconds,
        "iterations": result.iterations,
        "status": result.status,
    }


def run(config: Any, workdir: sp.Workdir, files: Mapping[str, Path]) -> runner.Rows:
    train, test = read(files["train"]), read(files["test"])
    if config.held_out:
        train, test = zip(*(np.split(each, [len(each) * 4 // 5]) for each in train), strict=True)
    own = functools.partial(trial, config, train, test)
    report = runner.finished(sp.sweep(own, {"training": config.methods}, workdir))
    shares = "label accuracy", "exact match"
    return [
        each.config | each.metrics | {name: runner.Share(each.metrics[name]) for name in shares}
        for each in report.trials
    ]


if __name__ == "__main__":
    runner.main("yeast", run)
