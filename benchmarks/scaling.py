"""Time for a pass and peak memory, at ten times CoNLL-2000 and with a million-token sequence."""

import json
import tempfile
from pathlib import Path

import report
from absl import app, flags

DATA = flags.DEFINE_string("data", None, "The corpora; see docs/datasets.md.", required=True)


def copy(text: str, number: int) -> str:
    """Words of each copy are its own, so the vocabulary and the weights grow too."""
    lines = text.split("\n")
    return "\n".join(f"{number}~{x}" if x and number else x for x in lines).strip() + "\n\n"


def main(_: list[str]) -> None:
    text = Path(DATA.value, "conll2000/train.txt").read_text()
    long = [line for line in text.split("\n") if line] * 5
    corpora = {
        "CoNLL-2000": text,
        "ten copies": (text + "\n") * 10,
        "ten copies, each with its own words": "".join(copy(text, n) for n in range(10)),
        "one copy, and a sequence of 250,000 tokens": text + "\n" + "\n".join(long[:250_000]),
        "one copy, and a sequence of a million tokens": text + "\n" + "\n".join(long[: 10**6]),
    }
    report.header("corpus", "tokens", "weights", "ms a pass", "µs a token", "peak GB", "KB a token")
    runs = {}
    for title, corpus in corpora.items():
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "train").write_text(corpus)
            command = ["-m", "structpred", "train", f"--train={scratch}/train", "--json"]
            command += [f"--template={DATA.value}/crfpp/chunking/template", "--max_iterations=12"]
            run = report.measure(*command, f"--model={scratch}/model", f"--workdir={scratch}/run")
            lines = Path(scratch, "run/history.jsonl").read_text().splitlines()
        milliseconds, tokens = report.pass_milliseconds(list(map(json.loads, lines))), run["tokens"]
        runs[title] = time, memory = 1e3 * milliseconds / tokens, 1e6 * run["gb"] / tokens
        cells = f"{milliseconds:.0f}", f"{time:.2f}", f"{run['gb']:.2f}", f"{memory:.2f}"
        report.row(title, f"{tokens:,}", f"{run['weights']:,}", *cells)
    base = runs.pop("CoNLL-2000")
    report.check(
        {
            f"{title}: no more {name} for a token ({own / usual:.2f} times)": own <= usual
            for title, run in runs.items()
            for name, own, usual in zip(("time", "memory"), run, base, strict=True)
        }
    )


if __name__ == "__main__":
    app.run(main)
