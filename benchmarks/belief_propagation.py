"""Loopy belief propagation on grids, beside PGMax; and the memory of a grid of a million cells."""

import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import report
from absl import app, flags

import structpred as sp

TARGETS = {"64x64x2": 2, "64x64x11": 10, "128x128x16": 10}
SHAPES = flags.DEFINE_list("shapes", list(TARGETS), "Each is height x width x labels.")
MODES = flags.DEFINE_list("modes", ["sum"], "sum, max or both.")
PGMAX = flags.DEFINE_string("pgmax_python", None, "A Python that can import pgmax.")
LARGE = flags.DEFINE_bool("large_grid", False, "Only run the large grid, and print JSON.")
ROUNDS = 20


def compare(shape: str, mode: str, folder: Path) -> tuple[float, float]:
    """Our milliseconds and PGMax's, taken in turns once the beliefs are seen to agree."""
    rng, (height, width, labels) = np.random.default_rng(0), map(int, shape.split("x"))
    unary = jnp.asarray(rng.standard_normal((height, width, labels), "f4"))
    table = jnp.asarray(rng.standard_normal((labels, labels), "f4"))

    @jax.jit
    def beliefs(unary: jax.Array, table: jax.Array) -> jax.Array:
        found = sp.graphs.grid(unary, table).infer(sp.LoopyBP(ROUNDS, tolerance=0, mode=mode))
        return found.marginals() if mode == "sum" else jax.nn.softmax(found.max_marginals())

    def ours() -> float:
        return report.milliseconds(lambda: beliefs(unary, table).block_until_ready())

    found = beliefs(unary, table)
    if not PGMAX.value:
        return ours(), np.nan
    path, edges = folder / "grid.npz", sp.graphs.grid_edges(height, width)
    np.savez(path, unary=unary.reshape(-1, labels), table=table, edges=edges)
    command = [PGMAX.value, Path(__file__).with_name("pgmax_grid.py"), path, str(ROUNDS), mode]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as peer:
        assert peer.stdout.readline().strip() == b"ready"
        np.testing.assert_allclose(found, np.load(f"{path}.npy"), atol=1e-3)
        rounds = []
        for _ in range(5):
            own = ours()
            peer.stdin.write(b"\n")
            peer.stdin.flush()
            rounds.append((own, float(peer.stdout.readline())))
    return tuple(map(statistics.median, zip(*rounds, strict=True)))


def large_grid() -> dict[str, float]:
    unary, build = np.random.default_rng(0).standard_normal((1000, 1000, 2), "f4"), sp.graphs.grid
    started = time.perf_counter()
    graph = jax.block_until_ready(build(unary, np.eye(2)))
    built = time.perf_counter()
    graph.infer(sp.LoopyBP(ROUNDS, tolerance=0)).marginals().block_until_ready()
    return {"build": built - started, "run": time.perf_counter() - built}


def main(_: list[str]) -> None:
    if LARGE.value:
        print(json.dumps(large_grid()))
        return
    large, targets = report.measure(__file__, "--large_grid"), {}
    print(f"Milliseconds for {ROUNDS} rounds; ", end="")
    report.header("mode", "H x W x L", "structpred", "PGMax", "PGMax / ours")
    for mode in MODES.value:
        for shape in SHAPES.value:
            with tempfile.TemporaryDirectory() as folder:
                ours, theirs = compare(shape, mode, Path(folder))
            report.row(mode, shape, f"{ours:.1f}", f"{theirs:.1f}", f"{theirs / ours:.1f}")
            if mode == "sum" and shape in TARGETS:
                targets[f"{shape}: {TARGETS[shape]} times PGMax"] = theirs / ours >= TARGETS[shape]
    print(
        "\n1000 x 1000 x 2: built in {build:.2f} s; {run:.1f} s to compile and run; "
        "peak {gb:.2f} GB".format(**large)
    )
    targets["the large grid is built in under 1 s"] = large["build"] < 1
    targets["the large grid runs in under 2 GB"] = large["gb"] < 2
    report.check(targets)


if __name__ == "__main__":
    app.run(main)
