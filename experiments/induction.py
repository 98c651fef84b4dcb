"""Feature induction: from features of single tokens, a CRF finds the conjunctions worth having."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

import structpred as sp
from experiments import corpora, runner


def atoms(config: Any, fields: int) -> sp.features.Template:
    """One view of one token in each feature; any further field is read as it is."""
    macros = [f"{view}[{row},0]" for view in config.views for row in config.window]
    macros += [f"{view}[0,0]" for view in config.own_views]
    macros += [f"x[{row},{column}]" for column in range(1, fields) for row in config.window]
    return sp.features.Template("".join(f"U{macro}:%{macro}\n" for macro in macros) + "Ubias\nB\n")


def trial(settings: Any, splits: Mapping[str, Any], config: Any, workdir: Path) -> dict[str, Any]:
    train, dev, test = splits[config["corpus"]]
    options = {name: settings[name] for name in ("rounds", "per_round", "l2", "tolerance")}
    features, rounds = atoms(settings, len(train[0].fields)), []
    for number, tagger in enumerate(
        sp.induce(*train, features=features, workdir=workdir, **options)
    ):
        tagger.save(workdir / f"round-{number}" / "model")
        on_dev, on_test = (
            sp.metrics.by_example(sp.metrics.tagging_report, labels, tagger.predict(tokens))["f1"]
            for tokens, labels in (dev, test)
        )
        if not number:
            baseline = on_test
        gap = sp.metrics.paired_bootstrap(on_test, baseline, seed=settings.seed)
        rounds.append(
            {
                "weights": tagger.all_weights().size,
                "dev F1": float(on_dev),
                "test F1": float(on_test),
                "gain": runner.interval(gap) if number else "",
                "best": next(iter(tagger.notes["gains"]), ""),
            }
        )
    return {"rounds": rounds, "test_f1_without_conjunctions": float(baseline)}


def run(config: Any, workdir: sp.Workdir, files: Mapping[str, Path]) -> runner.Rows:
    splits = {corpus: corpora.splits(files, corpus) for corpus in config.corpora}
    own = functools.partial(trial, config, splits)
    report = runner.finished(sp.sweep(own, {"corpus": config.corpora}, workdir))
    found = {each.config["corpus"]: each.metrics["rounds"] for each in report.trials}

    def draw(axes: Any) -> None:
        for ax, (corpus, rounds) in zip(np.atleast_1d(axes), found.items(), strict=True):
            for name in "dev F1", "test F1":
                ax.plot([100 * each[name] for each in rounds], "o-", label=name)
            ax.set(title=corpus, xlabel="round", xticks=range(len(rounds)))
            ax.legend()

    sp.plot.save(workdir / "figure.png", draw, (4.5 * len(found), 3.4), len(found))
    return [
        {
            "corpus": corpus,
            "round": f"{number}{'*' * (each is max(rounds, key=lambda x: x['dev F1']))}",
            "weights": each["weights"],
            "dev F1": runner.Share(each["dev F1"]),
            "test F1": runner.Share(each["test F1"]),
            "test F1 less round 0": each["gain"],
            "conjunction of highest gain": each["best"] and f"`{each['best']}`",
        }
        for corpus, rounds in found.items()
        for number, each in enumerate(rounds)
    ]


if __name__ == "__main__":
    runner.main("induction", run)
