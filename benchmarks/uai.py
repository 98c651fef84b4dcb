"""Exact and approximate inference on the UAI 2014 models, against the competition's answers."""

import json
from pathlib import Path

import jax
import numpy as np
import report
from absl import app, flags

import structpred as sp

DATA = flags.DEFINE_string("data", None, "A folder with uai2014/*.uai.", required=True)
EXACT = flags.DEFINE_string("exact", None, "Only solve this model exactly, and print JSON.")
METHODS = {
    "LoopyBP": sp.LoopyBP(iterations=1000),
    "MeanField": sp.MeanField(),
    "Gibbs": sp.Gibbs(sweeps=1000, burn_in=1000, chains=16),
    "AnnealedImportance": sp.AnnealedImportance(particles=256, steps=1000),
}


def errors(path: Path, found: object) -> dict[str, float]:
    """Of log10 Z, and the largest and the mean over the variables of a marginal's worst label."""
    numbers = iter(Path(f"{path}.MAR").read_text().split()[2:])
    gaps = []
    for marginal in np.asarray(found.marginals()):
        expected = [float(next(numbers)) for _ in range(int(next(numbers)))]
        gaps.append(np.abs(marginal[: len(expected)] - expected).max())
    result = {"largest": float(np.max(gaps)), "mean": float(np.mean(gaps))}
    if hasattr(found, "log_partition"):
        expected = float(Path(f"{path}.PR").read_text().split()[1])
        result["log10_z"] = float(found.log_partition()) / np.log(10) - expected
    return result


def diagnosis(found: object) -> str:
    if hasattr(found, "residual"):
        return "converged" if found.converged else f"residual {found.residual:.2g}"
    if hasattr(found, "standard_error"):
        return f"s.e. {found.standard_error:.2f}"
    return f"ESS {found.effective_sample_size:.0f}"


def main(_: list[str]) -> None:
    def read(path: Path) -> sp.FactorGraph:
        return sp.io.read_uai(path, f"{path}.evid")

    if EXACT.value:
        print(json.dumps(errors(Path(EXACT.value), read(Path(EXACT.value)))))
        return
    paths, targets = sorted(Path(DATA.value, "uai2014").glob("*.uai")), {}
    if not paths:
        raise app.UsageError(f"there are no models in {DATA.value}/uai2014")
    report.header("model", "log10 Z error", "largest marginal error", "seconds", "peak GB")
    for path in paths:
        run = report.measure(__file__, f"--data={DATA.value}", f"--exact={path}")
        cells = "{log10_z:.0e} {largest:.0e} {seconds:.1f} {gb:.2f}".format(**run)
        report.row(path.stem, *cells.split())
        is_right = max(abs(run["log10_z"]), run["largest"]) < 1e-3
        targets[f"{path.stem} within 1e-3 in 60 s"] = is_right and run["seconds"] < 60
    print("\nEach cell is the error of log10 Z; the mean marginal error; the diagnostic. ", end="")
    report.header("model", *METHODS)
    for path in paths:
        graph, cells = read(path), []
        for method in METHODS.values():
            found = graph.infer(method, jax.random.key(0))
            gaps = errors(path, found)
            log_z = [f"{gaps['log10_z']:+.2f}"] if "log10_z" in gaps else []
            cells.append("; ".join([*log_z, f"{gaps['mean']:.3f}", diagnosis(found)]))
        report.row(path.stem, *cells)
    report.check(targets)


if __name__ == "__main__":
    app.run(main)
