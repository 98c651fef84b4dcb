"""What the configs share."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

CONLL = {"conll_train": "conll2000/train.txt", "conll_test": "conll2000/test.txt"}
TEMPLATE = {"template": "crfpp/chunking/template"}


def sized(size: str, full: Mapping[str, Any], **tiny: Any) -> ConfigDict:
    """The full settings, or with `--config=FILE:tiny` a few seconds' worth, on made-up data."""
    if size not in ("full", "tiny"):
        raise ValueError(f"a config is full or tiny, not {size!r}")
    settings = {"seed": 0, "made_up": size == "tiny", "files": {}, **full}
    return ConfigDict(settings | (tiny if size == "tiny" else {}))
