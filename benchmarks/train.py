"""Training on real data beside python-crfsuite, as whole processes from text file to model."""

import tempfile
from pathlib import Path
from typing import Any

import crfsuite_train
import pycrfsuite
import report
from absl import app, flags

HERE = Path(__file__).parent
PARTS = ["l2", "l1", "objectives", "second_order", "builtin"]
DATA = flags.DEFINE_string("data", None, "The corpora; see docs/datasets.md.", required=True)
ONLY = flags.DEFINE_list("only", PARTS, "The parts to run.")


class Runs:
    """Runs commands, prints a row for each, and collects the targets."""

    def __init__(self, data: Path, scratch: Path) -> None:
        self.data, self.model = data, scratch / "model"
        self.train, self.test = data / "conll2000/train.txt", data / "conll2000/test.txt"
        self.template = data / "crfpp/chunking/template"
        self.chunking = [f"--train={self.train}", f"--template={self.template}"]
        self.targets: dict[str, bool] = {}

    def show(self, name: str, run: dict[str, Any]) -> dict[str, Any]:
        counts = (f"{run[k]:,}" if k in run else "" for k in ("weights", "nonzero_weights"))
        score = f"{100 * run['score']:.2f}" if "score" in run else ""
        figures = f"{run['seconds']:.1f}", f"{run['gb']:.2f}", run["iterations"]
        report.row(name, *figures, f"{run['objective']:.2f}", *counts, score)
        return run

    def ours(self, name: str, *options: str, test: Path | None = None) -> dict[str, Any]:
        common = f"--model={self.model}", "--json"
        run = report.measure("-m", "structpred", "train", *options, *common)
        scores = report.measure(
            "-m", "structpred", "evaluate", f"--input={test or self.test}", *common
        )
        return self.show(name, run | {"score": scores.get("f1", scores["accuracy"])})

    def peer(self, name: str, *options: str) -> dict[str, Any]:
        import structpred as sp

        model = self.model.with_name("peer")
        run = report.measure(HERE / "crfsuite_train.py", *options, f"--model={model}")
        inputs, gold = zip(*crfsuite_train.read(self.test, self.template), strict=True)
        tagger = pycrfsuite.Tagger()
        with tagger.open(str(model)):
            scores = sp.metrics.tagging_report(gold, [tagger.tag(x) for x in inputs])
        return self.show(name, run | {"score": scores["f1"]})

    def race(self, name: str, closeness: float, *penalties: str) -> dict[str, Any]:
        peer = self.peer(f"CRFsuite, {name}", *self.chunking, *penalties)
        ours = self.ours(f"structpred, {name}", *self.chunking, *penalties)
        ratio, gap = peer["seconds"] / ours["seconds"], ours["objective"] / peer["objective"] - 1
        self.targets |= {
            f"{name}: at least 3 times faster ({ratio:.1f})": ratio >= 3,
            f"{name}: objective within {closeness:.2%} ({gap:+.4%})": abs(gap) <= closeness,
            f"{name}: stops by itself": ours["converged"],
            f"{name}: as many weights": ours["weights"] == peer["weights"],
            f"{name}: under 1.5 GB": ours["gb"] < 1.5,
        }
        slow, blocks = self.slow_blocks()
        self.targets[f"{name}: under 1% of blocks leave the fast path ({slow} of {blocks})"] = (
            slow < 0.01 * blocks
        )
        return ours

    def slow_blocks(self) -> tuple[int, int]:
        """Of the training and test sets, under the last model and its BIO constraints."""
        import structpred as sp

        tagger = sp.Tagger.load(self.model)
        assert tagger.scheme == "bio"
        fast = []
        for path in self.train, self.test:
            columns = sp.io.read_corpus(path).columns
            inputs = sp.features.Columns(columns.fields[:-1], columns.lengths)
            fast += [bool(chain.on_fast_path()) for _, chain in tagger.chains(inputs)]
        return fast.count(False), len(fast)

    def l2(self) -> None:
        ours = self.race("l2=1", 1e-4, "--l2=1")
        self.targets["l2=1: F1 93.6 +- 0.1"] = abs(ours["score"] - 0.936) <= 0.001
        own = report.measure(HERE / "own_loss_train.py", self.train, self.template, self.model)
        ratio = self.show("`sp.fit`, own loss, l2=1", own)["seconds"] / ours["seconds"]
        self.targets[f"own loss takes at most 1.5 times as long ({ratio:.2f})"] = ratio <= 1.5

    def l1(self) -> None:
        self.race("l1=1, l2=0.01", 5e-4, "--l1=1", "--l2=0.01")

    def objectives(self) -> None:
        for name in "memm", "pseudolikelihood", "softmax_margin", "hinge", "perceptron", "hmm":
            self.ours(name, *self.chunking, f"--objective={name}")

    def second_order(self) -> None:
        self.ours("order 2", *self.chunking, "--order=2")

    def builtin(self) -> None:
        chunks = self.ours("built-in features", f"--train={self.train}")
        ewt = self.data / "ud_english_ewt"
        train, test = ewt / "en_ewt-ud-train.conllu", ewt / "en_ewt-ud-test.conllu"
        tags = self.ours("built-in features, EWT UPOS", f"--train={train}", test=test)
        self.targets["built-in features: F1 93.8"] = chunks["score"] >= 0.938
        self.targets["built-in features: UPOS accuracy 95"] = tags["score"] >= 0.95


def main(_: list[str]) -> None:
    report.header(
        "run", "seconds", "peak GB", "iterations", "objective", "weights", "non-zero", "test score"
    )
    with tempfile.TemporaryDirectory() as scratch:
        runs = Runs(Path(DATA.value), Path(scratch))
        for part in ONLY.value:
            getattr(runs, part)()
    report.check(runs.targets)


if __name__ == "__main__":
    flags.register_validator("only", lambda parts: set(parts) <= set(PARTS), f"some of {PARTS}")
    app.run(main)
