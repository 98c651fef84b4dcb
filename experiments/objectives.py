"""Generative against conditional, and local against global, on chunks and on parts of speech.

All models share one set of features, except a plain HMM that emits only each token's own fields.
Each objective's penalty is chosen on the dev set.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

import structpred as sp
from experiments import corpora, runner

METRICS = {"conll": "f1", "ewt": "accuracy"}


def compare(config: Any, corpus: str, workdir: sp.Workdir, files: Mapping[str, Path]) -> list[dict]:
    shared = (
        corpora.template(files["template"]) if corpus == "conll" else sp.features.text_template()
    )
    trial = sp.TaskTrial(sp.Tagger, *corpora.splits(files, corpus), tolerance=config.tolerance)
    grid: list[dict[str, Any]] = [{"objective": "hmm", "features": {"fields": None}}]
    for objective in config.objectives:
        own = {"hmm": {}, "perceptron": {"seed": config.seed}}.get(objective, {"l2": config.l2})
        grid.append({"objective": objective, "features": {"shared": shared}} | own)
    report = runner.finished(sp.sweep(trial, grid, workdir / corpus))
    dev, test, best = f"dev_{METRICS[corpus]}", f"test_{METRICS[corpus]}", {}
    for setting in report.settings:
        kind = setting.config["objective"], setting.config["features"]
        best[kind] = max(best.get(kind, setting), setting, key=lambda each: each.metrics[dev])
    last = config.objectives[-1]
    baseline = best[last, "shared"]
    return [
        {
            "corpus": corpus,
            "objective": objective,
            "features": features,
            "l2": setting.config.get("l2", ""),
            "dev": runner.Share(setting.metrics[dev]),
            "test": runner.Share(setting.metrics[test]),
            f"test less {last}'s": (
                ""
                if setting is baseline
                else runner.interval(report.difference(setting, test, baseline))
            ),
        }
        for (objective, features), setting in best.items()
    ]


def run(config: Any, workdir: sp.Workdir, files: Mapping[str, Path]) -> runner.Rows:
    tables = {corpus: compare(config, corpus, workdir, files) for corpus in config.corpora}

    def draw(axes: Any) -> None:
        for ax, (corpus, rows) in zip(np.atleast_1d(axes), tables.items(), strict=True):
            names = [
                row["objective"] + ", fields only" * (row["features"] == "fields") for row in rows
            ]
            ax.bar_label(ax.barh(names, [100 * (1 - row["test"]) for row in rows]), fmt=" %.2f")
            ax.set(title=corpus, xlabel=f"100 - test {METRICS[corpus]}, %", xmargin=0.2)
            ax.invert_yaxis()

    sp.plot.save(workdir / "figure.png", draw, (4.8 * len(tables), 3), len(tables))
    return [row for rows in tables.values() for row in rows]


if __name__ == "__main__":
    runner.main("objectives", run)
