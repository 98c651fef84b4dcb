"""The settings of `python -m experiments.label_bias`."""

from ml_collections import ConfigDict

from experiments.configs.common import sized


def get_config(size: str = "full") -> ConfigDict:
    full = {
        "train": 2000,
        "test": 500,
        "runs": 20,
        "l2": 0.01,
    }
    return sized(size, full, runs=1)
