"""Four ways to train a multi-label model, on the functions of yeast genes (Elisseeff and Weston).

Each of the 14 labels is a binary variable, scored from the features. All but the independent model
also score every pair of labels. Every model is decoded exactly, so only the training differs.
"""

import functools
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from absl import app, flags
from scipy.io import arff

import structpred as sp

LOSSES: dict[str, Any] = {
    "independent": functools.partial(sp.losses.conditional_likelihood, partial=False),
    "pseudolikelihood": sp.losses.pseudolikelihood,
    "bp": functools.partial(
        sp.losses.approximate_likelihood, method=sp.LoopyBP(50, tolerance=1e-4), partial=False
    ),
    "exact": functools.partial(sp.losses.conditional_likelihood, partial=False),
}
DATA = flags.DEFINE_string("data", None, "A folder with yeast/yeast-*.arff.", required=True)
METHODS = flags.DEFINE_list("methods", list(LOSSES), "Which to compare.")
L2 = flags.DEFINE_float("l2", 1.0, "The penalty on all weights but the biases.")
ITERATIONS = flags.DEFINE_integer("max_iterations", 1000, "Of L-BFGS.")
HELD_OUT = flags.DEFINE_bool("held_out", False, "Score on the last fifth of the training set.")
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


def run(train: Examples, test: Examples, method: str, l2: float, iterations: int) -> dict[str, Any]:
    """One row of the table."""
    features, labels = train[0].shape[1], train[1].shape[1]
    params = {"weights": np.zeros((features, labels)), "bias": np.zeros(labels)}
    if method != "independent":
        params["pairs"] = np.zeros(labels * (labels - 1) // 2)
    started = time.perf_counter()
    result = sp.fit(
        scorer,
        params,
        in_blocks(train, BLOCK),
        loss=LOSSES[method],
        l2=l2,
        penalize={name: name != "bias" for name in params},
        max_iterations=iterations,
    )
    seconds = time.perf_counter() - started
    answers = [predict(result.params, *block) for block in in_blocks(test, BLOCK)]
    likeliest, best, log_prob = map(np.concatenate, zip(*answers, strict=True))
    return {
        "training": method,
        "label accuracy": f"{(likeliest == test[1]).mean():.2%}",
        "exact match": f"{(best == test[1]).all(1).mean():.2%}",
        "-log p per gene": f"{-log_prob.mean():.3f}",
        "seconds to train": f"{seconds:.1f}",
        "iterations": result.iterations,
        "status": result.status,
    }


def main(_: list[str]) -> None:
    if unknown := set(METHODS.value) - set(LOSSES):
        raise app.UsageError(f"--methods has {unknown.pop()!r}; choose from {', '.join(LOSSES)}")
    train, test = (read(Path(DATA.value, "yeast", f"yeast-{n}.arff")) for n in ("train", "test"))
    if HELD_OUT.value:
        train, test = zip(*(np.split(each, [len(each) * 4 // 5]) for each in train), strict=True)
    for number, method in enumerate(METHODS.value):
        row = run(train, test, method, L2.value, ITERATIONS.value)
        for cells in [row.values()] if number else [row, ["---"] * len(row), row.values()]:
            print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    app.run(main)
