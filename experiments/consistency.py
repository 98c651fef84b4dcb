"""Pseudolikelihood is consistent: its estimate of a known grid nears the truth as data grows.

Samples are drawn exactly from a binary grid with a field on each cell and a coupling on each edge.
Piecewise training, which is not consistent, is the control.
"""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

import structpred as sp
from experiments import runner

SPINS = np.array([-1, 1], np.float32)
BLOCK = 1600  # samples; one shape serves every sample size


def grid(side: int, params: dict[str, Any], inputs: Any = None) -> sp.FactorGraph:
    unary, pairs = params["field"][:, None] * SPINS, np.outer(SPINS, SPINS)
    edges = sp.graphs.grid_edges(side, side)
    return sp.graphs.from_edges(unary, edges, params["coupling"][:, None, None] * pairs)


def losses(side: int) -> dict[str, Any]:
    rows = np.arange(side * side).reshape(side, side)
    return {
        "likelihood": functools.partial(sp.losses.conditional_likelihood, partial=False),
        "rows and columns": functools.partial(
            sp.losses.pseudolikelihood, blocks=np.vstack([rows, rows.T])
        ),
        "single cells": sp.losses.pseudolikelihood,
        "piecewise": sp.losses.piecewise,
    }


class Estimation:
    """All methods get the same samples, and a larger sample extends a smaller one."""

    def __init__(self, config: Any) -> None:
        rng, side = np.random.default_rng(config.seed), config.side
        self.truth = {
            "field": jnp.array(rng.uniform(-config.field, config.field, side * side)),
            "coupling": jnp.array(rng.uniform(*config.coupling, 2 * side * (side - 1))),
        }
        self.scorer, self.losses, self.l2 = functools.partial(grid, side), losses(side), config.l2
        self.sample = jax.jit(lambda key: self.scorer(self.truth).sample(key, (BLOCK,)))

    def __call__(self, config: dict[str, Any], workdir: Path) -> dict[str, float]:
        key, size = jax.random.key(config["seed"]), config["samples"]
        data = [
            (None, self.sample(jax.random.fold_in(key, n)), 1.0 * (n + np.arange(BLOCK) < size))
            for n in range(0, size, BLOCK)
        ]
        zeros, loss = jax.tree.map(np.zeros_like, self.truth), self.losses[config["method"]]
        params = sp.fit(self.scorer, zeros, data, loss=loss, l2=self.l2).params
        sp.save(workdir / "model", params)
        error = ravel_pytree(params)[0] - ravel_pytree(self.truth)[0]
        return {"error": float(jnp.sqrt(jnp.mean(error**2)))}


def run(config: Any, workdir: sp.Workdir, files: Mapping[str, Path]) -> runner.Rows:
    seeds = range(config.seed, config.seed + config.runs)
    axes = {"method": config.methods, "samples": config.samples, "seed": seeds}
    report = runner.finished(sp.sweep(Estimation(config), axes, workdir))
    errors = {
        method: [report.setting(method=method, samples=n).metrics["error"] for n in config.samples]
        for method in config.methods
    }

    def draw(ax: Any) -> None:
        for method, own in errors.items():
            ax.loglog(config.samples, own, "o-", label=method)
        ax.set(xlabel="samples", ylabel="root-mean-square error of the parameters")
        ax.legend()

    sp.plot.save(workdir / "figure.png", draw)
    return [
        {"method": method}
        | {f"{n:,} samples": error for n, error in zip(config.samples, own, strict=True)}
        | {"slope": float(np.polyfit(np.log(config.samples), np.log(own), 1)[0])}
        for method, own in errors.items()
    ]


if __name__ == "__main__":
    runner.main("consistency", run)
