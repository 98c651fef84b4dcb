"""The settings of `python -m experiments.snakes`."""

from ml_collections import ConfigDict

from experiments.configs.common import sized


def get_config(size: str = "full") -> ConfigDict:
    full = {
        "files": {"train": "snakes/train.jsonl", "test": "snakes/test.jsonl"},
        "losses": ("pseudolikelihood", "edge_blocks", "bp", "piecewise"),
        "l2": 0.01,
        "max_iterations": 100,
        "held_out": False,
    }
    return sized(size, full, losses=("pseudolikelihood",))
