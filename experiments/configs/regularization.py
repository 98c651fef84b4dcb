"""The settings of `python -m experiments.regularization`."""

from ml_collections import ConfigDict

from experiments.configs.common import CONLL, TEMPLATE, sized


def get_config(size: str = "full") -> ConfigDict:
    full = {
        "files": CONLL | TEMPLATE,
        "l1": (0.1, 0.3, 1, 3, 10, 30),
        "l2": (0.03, 0.1, 0.3, 1, 3, 10, 30),
        "tolerance": 1e-4,
    }
    return sized(size, full, l1=(0.1, 3), l2=(0.1, 3))
