"""The settings of `python -m experiments.objectives`."""

from ml_collections import ConfigDict

from experiments.configs.common import CONLL, TEMPLATE, sized


def get_config(size: str = "full") -> ConfigDict:
    full = {
        "files": CONLL
        | TEMPLATE
        | {f"ewt_{x}": f"ud_english_ewt/en_ewt-ud-{x}.conllu" for x in ("train", "dev", "test")},
        "corpora": ("conll", "ewt"),
        "objectives": ("hmm", "memm", "pseudolikelihood", "perceptron", "crf"),
        "l2": (0.03, 0.1, 0.3, 1),
        "tolerance": 1e-3,
    }
    return sized(size, full, corpora=("conll",), objectives=("hmm", "memm", "crf"), l2=(0.1,))
