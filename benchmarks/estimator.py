"""One sklearn-crfsuite script on EWT's tags, run with each import; and one sentence at a time."""

import importlib
import json
import statistics
import time
from pathlib import Path
from typing import Any

import report
from absl import app, flags

DATA = flags.DEFINE_string("data", None, "The corpora; see docs/datasets.md.", required=True)
TAGS = flags.DEFINE_list("tags", ["upos", "xpos"], "The fields to predict.")
ROUNDS = flags.DEFINE_integer("rounds", 3, "Processes of each side, taken in turns.")
MODULE = flags.DEFINE_string("module", None, "Run only this import, and print JSON.")
MODULES = "sklearn_crfsuite", "structpred.sklearn"


def features(words: list[str], i: int) -> dict[str, Any]:
    word = words[i]
    found = {"bias": 1.0, "lower": word.lower(), "last3": word[-3:], "last2": word[-2:]}
    found |= {"first2": word[:2], "upper": word.isupper(), "title": word.istitle()}
    found["digit"] = word.isdigit()
    for offset, edge in (-1, "BOS"), (1, "EOS"):
        if 0 <= i + offset < len(words):
            near = words[i + offset]
            found[f"{offset}:lower"] = near.lower()
            found |= {f"{offset}:title": near.istitle(), f"{offset}:upper": near.isupper()}
        else:
            found[edge] = True
    return found


def read(split: str, tag: str) -> tuple[list, list]:
    text = Path(DATA.value, f"ud_english_ewt/en_ewt-ud-{split}.conllu").read_text("utf-8")
    X, y = [], []
    for block in text.strip().split("\n\n"):
        rows = [row for line in block.split("\n") if (row := line.split("\t"))[0].isdigit()]
        words = [row[1] for row in rows]
        X.append([features(words, i) for i in range(len(words))])
        y.append([row[3 if tag == "upos" else 4] for row in rows])
    return X, y


def seconds(function: Any, *arguments: Any) -> float:
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started


def script(module: str, tag: str) -> dict[str, float]:
    (X, y), (X_test, y_test) = read("train", tag), read("test", tag)
    started = time.perf_counter()
    crf = importlib.import_module(module).CRF(
        algorithm="lbfgs", c1=0.1, c2=0.1, max_iterations=100, all_possible_transitions=True
    )
    found = {"import": time.perf_counter() - started, "fit": seconds(crf.fit, X, y)}
    found["first"] = seconds(crf.predict, X_test)
    found["again"] = statistics.median(seconds(crf.predict, X_test) for _ in range(7))
    compiles: list[str] = []
    if module != "sklearn_crfsuite":
        listen = importlib.import_module("jax.monitoring").register_event_duration_secs_listener
        listen(lambda event, *_, **about: compiles.append(event))
    mixed = sorted(X, key=len)[:: -len(X) // 1000 + 1]
    for x in mixed:
        crf.predict_single(x)
    singles = sorted(seconds(crf.predict_single, x) for x in X_test)
    return found | {
        "single": statistics.median(singles),
        "slow_single": singles[len(singles) * 99 // 100],
        "compiles": sum(event.endswith("backend_compile_duration") for event in compiles),
        "loss": crf.training_log_.last_iteration["loss"],
        "accuracy": crf.score(X_test, y_test),
    }


def main(_: list[str]) -> None:
    if MODULE.value:
        print(json.dumps(script(MODULE.value, *TAGS.value)))
        return
    timed = "import, s", "fit, s", "first predict, ms", "later ones, ms"
    timed += "one sentence, ms: median", "99th percentile"
    report.header("tags", "import", *timed, "objective", "accuracy", "peak GB")
    targets = {}
    for tag in TAGS.value:
        own = f"--data={DATA.value}", f"--tags={tag}"
        rounds = [
            [report.measure(__file__, *own, f"--module={x}") for x in MODULES]
            for _ in range(ROUNDS.value)
        ]
        peer, ours = runs = [
            {name: statistics.median(run[name] for run in side) for name in side[0]}
            for side in zip(*rounds, strict=True)
        ]
        for module, run in zip(MODULES, runs, strict=True):
            cells = [f"{run[name]:.1f}" for name in ("import", "fit")]
            cells += [f"{1e3 * run[name]:.0f}" for name in ("first", "again")]
            cells += [f"{1e3 * run[name]:.2f}" for name in ("single", "slow_single")]
            cells += [f"{run['loss']:.1f}", f"{100 * run['accuracy']:.2f}", f"{run['gb']:.2f}"]
            report.row(tag, f"`{module}`", *cells)
        fit, first, again = (peer[name] / ours[name] for name in ("fit", "first", "again"))
        targets |= {
            f"{tag}: fit at least 3 times faster ({fit:.1f})": fit >= 3,
            f"{tag}: first predict no slower ({first:.1f})": first >= 1,
            f"{tag}: later predicts no slower ({again:.1f})": again >= 1,
            f"{tag}: accuracy within 0.1": abs(peer["accuracy"] - ours["accuracy"]) < 1e-3,
            f"{tag}: a sentence in under 1 ms": ours["single"] < 1e-3,
            f"{tag}: at most 8 compiles ({ours['compiles']})": ours["compiles"] <= 8,
        }
    report.check(targets)


if __name__ == "__main__":
    app.run(main)
