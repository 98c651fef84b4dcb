"""The corpora of the training races, as files that both sides can read."""

import gzip
from pathlib import Path
from typing import NamedTuple

import numpy as np

_LABEL_FIELD = {"columns": -1, "crfsuite": 0, "conllu": 3}
_WORD_TEMPLATE = [
    *(f"%x[{row},1]" for row in range(-2, 3)),
    *(f"%x[0,{column}]" for column in (0, *range(2, 8))),
    *("%x[-1,7]", "%x[1,7]", "%x[-1,4]", "%x[1,4]"),
]


class Corpus(NamedTuple):
    """`options` are flags of `structpred train` and of crfsuite_command.py."""

    train: Path
    test: Path
    options: list[str]
    format: str = "columns"

    def labels(self, path: Path) -> list[list[str]]:
        """Of each sequence in a file of this format."""
        place, blocks = _LABEL_FIELD[self.format], path.read_text("utf-8").strip().split("\n\n")
        separator, is_conllu = ("\t", True) if self.format == "conllu" else (None, False)
        rows = ([line.split(separator) for line in block.split("\n")] for block in blocks)
        return [[x[place] for x in own if not is_conllu or x[0].isdigit()] for own in rows]


def chunks(data: Path, scratch: Path) -> Corpus:
    """CoNLL-2000, with CRF++'s template."""
    files = (data / f"conll2000/{part}.txt" for part in ("train", "test"))
    return Corpus(*files, [f"--template={data}/crfpp/chunking/template"])


def xpos(data: Path, scratch: Path) -> Corpus:
    """EWT's 49 tags, from words, affixes and shapes in columns."""

    def columns(line: str) -> str:
        number, word, _, _, tag = [*line.replace(" ", "_").split("\t"), "", "", "", ""][:5]
        low, kinds = word.lower(), (word.istitle(), word.isupper(), word.isdigit(), "-" in word)
        fields = (
            word,
            low,
            low[-1:],
            low[-2:],
            low[-3:],
            low[:2],
            low[:3],
            np.dot(kinds, [1, 2, 4, 8]),
        )
        return "\t".join(map(str, [*fields, tag])) + "\n" if number.isdigit() else "\n" * (not line)

    for part in "train", "test":
        lines = (data / f"ud_english_ewt/en_ewt-ud-{part}.conllu").read_text("utf-8").split("\n")
        (scratch / f"xpos.{part}").write_text("".join(map(columns, lines)), "utf-8")
    template = scratch / "xpos.template"
    template.write_text("".join(f"U{n}:{x}\n" for n, x in enumerate(_WORD_TEMPLATE)) + "B\n")
    return Corpus(scratch / "xpos.train", scratch / "xpos.test", [f"--template={template}"])


def letters(path: Path) -> tuple[np.ndarray, list[str], np.ndarray]:
    """Of an OCR file: [N, 129] pixels and a bias, the letters, and where each later word starts."""
    rows = map(str.split, gzip.decompress(path.read_bytes()).decode().splitlines())
    words, _, labels, images = zip(*rows, strict=True)
    pixels = np.frombuffer(("1".join(images) + "1").encode(), np.uint8).reshape(len(words), -1)
    return pixels == ord("1"), list(labels), np.flatnonzero(np.diff(list(map(int, words)))) + 1


def ocr(data: Path, scratch: Path) -> Corpus:
    """The large split, with an attribute for each pixel that is on, and weights for all pairs."""
    for part, source in ("train", "test"), ("test", "train"):  # the small split is the other way
        pixels, labels, starts = letters(data / f"ocr_letters/{source}.tsv.gz")
        lines = [
            "\t".join([label, *(f"p{n}" for n in np.flatnonzero(own).tolist())]) + "\n"
            for label, own in zip(labels, pixels, strict=True)
        ]
        for start in starts:
            lines[start - 1] += "\n"
        (scratch / f"ocr.{part}").write_text("".join(lines))
    options = ["--format=crfsuite", "--pairs=all"]
    return Corpus(scratch / "ocr.train", scratch / "ocr.test", options, "crfsuite")
