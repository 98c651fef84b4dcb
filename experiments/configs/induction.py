"""The settings of `python -m experiments.induction`."""

from ml_collections import ConfigDict

from experiments.configs.common import CONLL, sized


def get_config(size: str = "full") -> ConfigDict:
    full = {
        "files": CONLL
        | {
            "wnut_train": "wnut17/wnut17train.conll",
            "wnut_dev": "wnut17/emerging.dev.conll",
            "wnut_test": "wnut17/emerging.test.annotated",
        },
        "corpora": ("wnut", "conll"),
        "window": (-2, -1, 0, 1, 2),
        "views": ("lower", "brief"),
        "own_views": ("prefix3", "suffix2", "suffix3"),
        "rounds": 4,
        "per_round": 1000,
        "l2": 0.3,
        "tolerance": 1e-3,
    }
    return sized(size, full, corpora=("wnut",), window=(-1, 0), rounds=1, per_round=8)
