"""Labels each cell of a snake with its place along the body, 1 to 10 (Nowozin et al., 2011).

A cell's colour says only which way the next cell lies, so its label must travel along the edges,
whose scores depend on the colours at their ends. Grids of all sizes train in one batch.
"""

import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import structpred as sp
from experiments import runner

LABELS = 11
NEIGHBOURS = sp.graphs.DIRECTIONS[:2]
BLOCK = 10  # grids; their tables then fit the cache
Grid = dict[str, Any]


def read(path: Path) -> list[Grid]:
    return [json.loads(line) for line in path.read_text("utf-8-sig").splitlines() if line.strip()]


def encode(grids: list[Grid], palette: list[tuple]) -> tuple[np.ndarray, np.ndarray]:
    """Colours [B, H, W], -1 outside each grid, and labels [B, H * W]."""
    colours = [[[palette.index(tuple(cell)) for cell in row] for row in g["x"]] for g in grids]
    gold = sp.graphs.pad([grid["y"] for grid in grids], sp.ABSENT)
    return sp.graphs.pad(colours), gold.reshape(len(grids), -1)


def scorer(params: dict[str, Any], colours: Any) -> sp.FactorGraph:
    tables = [
        weights[colours, jnp.roll(colours, (-down, -right), (1, 2))]
        for weights, (down, right) in zip(params["edge"], NEIGHBOURS, strict=True)
    ]
    return sp.graphs.grid(params["cell"][colours], tables, present=colours >= 0)


@jax.jit
def predict(params: dict[str, Any], colours: Any) -> tuple[jax.Array, jax.Array]:
    beliefs = scorer(params, colours).infer(sp.LoopyBP())
    return beliefs.marginals().argmax(-1), beliefs.converged


def trial(settings: Any, train: list[Grid], test: list[Grid], config: Any, workdir: Path) -> dict:
    """Trains, and labels each test cell by its marginal under belief propagation."""
    palette = sorted({tuple(cell) for g in train + test for row in g["x"] for cell in row})
    colours, gold = encode(train, palette)
    losses = {
        "pseudolikelihood": sp.losses.pseudolikelihood,
        "edge_blocks": functools.partial(
            sp.losses.pseudolikelihood, blocks=sp.graphs.grid_edges(*colours.shape[1:])
        ),
        "piecewise": sp.losses.piecewise,
        "bp": functools.partial(
            sp.losses.approximate_likelihood, method=sp.LoopyBP(20, damping=0), partial=False
        ),
    }
    params = {
        "cell": np.zeros((len(palette), LABELS)),
        "edge": np.zeros((len(NEIGHBOURS), len(palette), len(palette), LABELS, LABELS)),
    }
    starts = range(0, len(gold), BLOCK)
    data = [(colours[i : i + BLOCK], gold[i : i + BLOCK]) for i in starts]
    options = {"l2": settings.l2, "max_iterations": settings.max_iterations, "workdir": workdir}
    result = sp.fit(scorer, params, data, loss=losses[config["loss"]], **options)
    sp.save(workdir / "model", result.params)

    colours, gold = encode(test, palette)
    labels, converged = jax.device_get(predict(result.params, colours))
    is_right = labels == gold
    return {
        "cell_accuracy": float(is_right[gold >= 0].mean()),
        "snake_cell_accuracy": float(is_right[gold > 0].mean()),
        "bp_converged": float(converged.mean()),
        "status": str(result.status),
        "iterations": result.iterations,
    }


def run(config: Any, workdir: sp.Workdir, files: Mapping[str, Path]) -> runner.Rows:
    train, test = read(files["train"]), read(files["test"])
    if config.held_out:
        train, test = train[: -len(train) // 4], train[-len(train) // 4 :]
    own = functools.partial(trial, config, train, test)
    report = runner.finished(sp.sweep(own, {"loss": config.losses}, workdir))
    return [
        {
            "loss": each.config["loss"],
            "all cells right": runner.Share(each.metrics["cell_accuracy"]),
            "snake cells right": runner.Share(each.metrics["snake_cell_accuracy"]),
            "seconds": round(each.seconds),
        }
        for each in report.trials
    ]


if __name__ == "__main__":
    runner.main("snakes", run)
