"""The settings of `python -m experiments.consistency`."""

from ml_collections import ConfigDict

from experiments.configs.common import sized


def get_config(size: str = "full") -> ConfigDict:
    full = {
        "side": 4,
        "field": 0.3,
        "coupling": (0.2, 0.7),
        "methods": ("likelihood", "rows and columns", "single cells", "piecewise"),
        "samples": (100, 400, 1600, 6400, 25600),
        "runs": 8,
        "l2": 0.01,
    }
    return sized(size, full, side=2, samples=(50, 1600), runs=1)
