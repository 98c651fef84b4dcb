"""The settings of `python -m experiments.faq`."""

from ml_collections import ConfigDict

from experiments.configs.common import sized


def get_config(size: str = "full") -> ConfigDict:
    full = {
        "files": {"faq": "faq"},
        "models": ("TokenHMM", "FeatureHMM", "stateless", "MEMM", "CRF"),
        "l2": 1.0,
    }
    return sized(size, full)
