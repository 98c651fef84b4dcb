"""The settings of `python -m experiments.yeast`."""

from ml_collections import ConfigDict

from experiments.configs.common import sized


def get_config(size: str = "full") -> ConfigDict:
    full = {
        "files": {"train": "yeast/yeast-train.arff", "test": "yeast/yeast-test.arff"},
        "methods": ("independent", "pseudolikelihood", "bp", "exact"),
        "l2": 1.0,
        "max_iterations": 1000,
        "held_out": False,
    }
    return sized(size, full, methods=("exact",), max_iterations=10)
