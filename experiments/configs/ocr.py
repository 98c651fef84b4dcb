"""The settings of `python -m experiments.ocr`."""

from ml_collections import ConfigDict

from experiments.configs.common import sized


def get_config(size: str = "full") -> ConfigDict:
    # The larger file, published as the test set, is the one to train on.
    full = {
        "files": {"train": "ocr_letters/test.tsv.gz", "test": "ocr_letters/train.tsv.gz"},
        "models": ("linear chain", "network alone", "network chain"),
        "linear_l2": 1.0,
        "hidden": (384, 256),
        "embedding": 32,
        "dropout": 0.2,
        "batch_letters": 512,
        "epochs": 30,
        "learning_rate": 0.005,
        "weight_decay": 0.05,
    }
    return sized(
        size,
        full,
        models=("linear chain", "network chain"),
        hidden=(16,),
        embedding=8,
        epochs=40,
        learning_rate=0.02,
    )
