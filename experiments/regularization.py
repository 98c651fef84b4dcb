"""The L1 path and the L2 path of a CoNLL-2000 chunker: accuracy against non-zero weights."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import structpred as sp
from experiments import corpora, runner


def run(config: Any, workdir: sp.Workdir, files: Mapping[str, Path]) -> runner.Rows:
    trial = sp.TaskTrial(
        sp.Tagger,
        *corpora.splits(files, "conll"),
        features=corpora.template(files["template"]),
        tolerance=config.tolerance,
    )
    grid = [{"l1": config.l1, "l2": 0}, {"l1": 0, "l2": (*config.l2, 0)}]
    report = runner.finished(sp.sweep(trial, grid, workdir))
    rows = [
        {
            "penalty": next((k.upper() for k, x in setting.config.items() if x), "none"),
            "strength": setting.config["l1"] or setting.config["l2"],
            "non-zero weights": setting.metrics["nonzero_weights"],
            "dev F1": runner.Share(setting.metrics["dev_f1"]),
            "test F1": runner.Share(setting.metrics["test_f1"]),
            "test accuracy": runner.Share(setting.metrics["test_accuracy"]),
            "test F1 less the selected": (
                "selected"
                if setting is report.best
                else runner.interval(report.difference(setting, "test_f1"))
            ),
        }
        for setting in report.settings
    ]

    def draw(axes: Any) -> None:
        for ax, x in zip(axes, ("strength", "non-zero weights"), strict=True):
            for penalty in "L1", "L2":
                path = [(row[x], 100 * row["test F1"]) for row in rows if row["penalty"] == penalty]
                ax.semilogx(*zip(*path, strict=True), "o-", label=penalty)
            ax.axhline(100 * rows[-1]["test F1"], color="grey", linestyle=":", label="no penalty")
            ax.set(xlabel=x, ylabel="test F1")
        axes[0].legend()

    sp.plot.save(workdir / "figure.png", draw, (9, 3.6), 2)
    return rows


if __name__ == "__main__":
    runner.main("regularization", run)
