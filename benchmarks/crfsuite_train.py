"""The peer of `structpred train`: python-crfsuite, from a column file and a template to a model."""

import json
import re
from pathlib import Path

import pycrfsuite
from absl import app, flags

MACRO = re.compile(r"%x\[(-?\d+),(\d+)\]")


def read(path: str, template: str) -> list[tuple[list[tuple[str, ...]], list[str]]]:
    """The attributes and labels of each sentence."""
    lines = [
        (MACRO.sub("{}", line).format, [(int(r), int(c)) for r, c in MACRO.findall(line)])
        for line in Path(template).read_text().split()
        if line.startswith("U") and MACRO.search(line)
    ]
    reach = max(abs(row) for _, macros in lines for row, _ in macros)
    before, after = [f"_B{i}" for i in range(-reach, 0)], [f"_B+{i + 1}" for i in range(reach)]
    sentences = []
    for block in Path(path).read_text().strip().split("\n\n"):
        *fields, labels = zip(*map(str.split, block.split("\n")), strict=True)
        padded, size = [[*before, *field, *after] for field in fields], len(labels)
        expanded = [
            map(spell, *(padded[c][reach + r : reach + r + size] for r, c in macros))
            for spell, macros in lines
        ]
        sentences.append((list(zip(*expanded, strict=True)), list(labels)))
    return sentences


def main(_: list[str]) -> None:
    options = flags.FLAGS
    settings = {"c1": options.l1, "c2": options.l2, "feature.possible_transitions": True}
    trainer = pycrfsuite.Trainer(params=settings, verbose=False)
    for attributes, labels in read(options.train, options.template):
        trainer.append(attributes, labels)
    trainer.train(options.model)
    last = trainer.logparser.last_iteration
    summary = {
        "objective": last["loss"],
        "iterations": last["num"],
        "weights": trainer.logparser.featgen_num_features,
        "nonzero_weights": last["active_features"],
    }
    print(json.dumps(summary))


if __name__ == "__main__":
    for name in "train", "template", "model":
        flags.DEFINE_string(name, None, f"The {name} file.", required=True)
    flags.DEFINE_float("l1", 0, "CRFsuite's c1.")
    flags.DEFINE_float("l2", 1, "CRFsuite's c2.")
    app.run(main)
