"""A 16-point sweep on CoNLL-2000 beside python-crfsuite, and the ways to run one."""

import csv
import itertools
import json
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import report
from absl import app, flags

HERE = Path(__file__).parent
L1, L2 = (1, 0.1, 0.01, 0), (0.01, 0.1, 1, 10)
WAYS = {"cold": "each trial from zero", "warm": "warm starts", "spread": "warm, on two CPU devices"}
DATA = flags.DEFINE_string("data", None, "The corpora; see docs/datasets.md.", required=True)
ONLY = flags.DEFINE_list("only", ["race", "ways"], "The parts to run.")
EVERY = flags.DEFINE_bool("every_point", False, "Run CRFsuite on all 16 points, not the diagonal.")
WAY = flags.DEFINE_enum("way", None, [*WAYS, "vectorized"], "Run only this, and print JSON.")


def race(train: Path, template: Path, scratch: Path) -> dict[str, bool]:
    files = f"--train={train}", f"--template={template}"
    grid = f"--l1={','.join(map(str, L1))}", f"--l2={','.join(map(str, L2))}"
    further = f"--dev={train.with_name('test.txt')}", f"--workdir={scratch}/sweep"
    ours = report.measure("-m", "structpred", "sweep", *files, *grid, *further, is_json=False)
    rows = list(csv.DictReader((scratch / "sweep/report.csv").read_text().splitlines()))

    def peer(point: tuple[float, float]) -> dict[str, Any]:
        own = f"--l1={point[0]}", f"--l2={point[1]}", f"--model={scratch}/{point}"
        return report.measure(HERE / "crfsuite_command.py", "train", *files, *own)

    # The diagonal has each value of each penalty once.
    points = list(itertools.product(L1, L2) if EVERY.value else zip(L1, L2, strict=True))
    with ThreadPoolExecutor(2) as pool:
        peers = dict(zip(points, pool.map(peer, points), strict=True))
    report.header(
        "l1", "l2", "iterations", "objective", "CRFsuite's", "gap", "its iterations", "its seconds"
    )
    gaps = []
    for row in rows:
        objective, more = float(row["train_objective"]), [""] * 4
        if other := peers.get((float(row["l1"]), float(row["l2"]))):
            gaps.append(objective / other["objective"] - 1)
            more = [
                f"{other['objective']:.2f}",
                f"{gaps[-1]:+.4%}",
                other["iterations"],
                f"{other['seconds']:.0f}",
            ]
        report.row(row["l1"], row["l2"], row["iterations"], f"{objective:.2f}", *more)
    theirs = statistics.mean(run["seconds"] for run in peers.values()) * len(rows) / 2
    ratio, worst = theirs / ours["seconds"], max(gaps, key=abs)
    print(f"\nstructpred: {ours['seconds']:.0f} s, {ours['gb']:.2f} GB")
    print(f"CRFsuite on two processes: {theirs:.0f} s, from {len(peers)} runs")
    return {
        f"at least 5 times faster ({ratio:.1f})": ratio >= 5,
        f"objectives within 0.1% ({worst:+.4%})": abs(worst) <= 1e-3,
    }


def ways() -> None:
    def measure(way: str) -> dict[str, Any]:
        return report.measure(__file__, f"--data={DATA.value}", f"--way={way}")

    report.header("four trials", "seconds", "peak GB", "iterations", "largest gap in objective")
    runs = {title: measure(way) for way, title in WAYS.items()}
    for title, run in runs.items():
        pairs = zip(run["objectives"], runs[WAYS["cold"]]["objectives"], strict=True)
        gap = max(abs(own / cold - 1) for own, cold in pairs)
        report.row(
            title, f"{run['seconds']:.0f}", f"{run['gb']:.2f}", run["iterations"], f"{gap:.4%}"
        )
    text = "ms for a pass of one model: {alone:.0f} alone, {stacked:.0f} among four under vmap"
    print("\n" + text.format(**measure("vectorized")) + "\n")


def one_way(way: str, train: Path, template: Path) -> dict[str, Any]:
    import jax

    import structpred as sp

    jax.config.update("jax_num_cpu_devices", 2 if way == "spread" else 1)
    columns, features = sp.io.read_corpus(train).columns, sp.features.Template(template.read_text())
    tokens = sp.features.Columns(columns.fields[:-1], columns.lengths)
    if way == "vectorized":
        return vectorized(features(tokens), columns.fields[-1])
    data = tokens, columns.split(columns.fields[-1])
    trial = sp.TaskTrial(sp.Tagger, data, features=features, warm_starts=way != "cold")
    grid = {"l1": L1[:2], "l2": L2[1:3]}
    trials = sp.sweep(trial, grid, devices=2 if way == "spread" else None).trials
    return {
        "objectives": [each.metrics["train_objective"] for each in trials],
        "iterations": sum(each.metrics["iterations"] for each in trials),
    }


def vectorized(features: Any, labels: Any) -> dict[str, float]:
    import jax
    import numpy as np

    import structpred as sp

    names, gold = np.unique(labels, return_inverse=True)
    scorer = sp.features.LinearScorer.build(features, gold, len(names))
    blocks = sp.batching.plan(features.lengths)
    data = [
        b.batch(x, b.take(gold))
        for b, x in zip(blocks, scorer.encode(features, blocks), strict=True)
    ]

    def one(params: Any, inputs: Any, y: Any) -> Any:
        return sp.losses.conditional_likelihood(scorer(params, inputs), y, partial=False)

    def milliseconds(params: Any, loss: Any) -> float:
        found = sp.fit(lambda *both: both, params, data, loss=loss, l2=1, max_iterations=20)
        return report.pass_milliseconds([record._asdict() for record in found.history])

    four = jax.tree.map(lambda leaf: np.stack([leaf] * 4), scorer.zeros())
    return {
        "alone": milliseconds(scorer.zeros(), lambda both, y: one(*both, y)),
        "stacked": milliseconds(
            four, lambda both, y: jax.vmap(one, (0, None, None))(*both, y).sum(0)
        )
        / 4,
    }


def main(_: list[str]) -> None:
    files = Path(DATA.value, "conll2000/train.txt"), Path(DATA.value, "crfpp/chunking/template")
    if WAY.value:
        print(json.dumps(one_way(WAY.value, *files)))
        return
    if "ways" in ONLY.value:
        ways()
    if "race" in ONLY.value:
        with tempfile.TemporaryDirectory() as scratch:
            report.check(race(*files, Path(scratch)))


if __name__ == "__main__":
    app.run(main)
