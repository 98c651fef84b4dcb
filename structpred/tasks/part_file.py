"""The attributes of a `PartModel` as the contents of a model file, and back."""

from typing import Any

import numpy as np

from structpred.features import Template
from structpred.features.pairs import PairTemplate, PairVocabulary
from structpred.features.part_scorer import PartScorer
from structpred.features.weight_index import WeightIndex

_PLAIN = ("labels", "settings", "notes")


def pack(model: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The description and the tensors."""
    scorer: PartScorer = model["scorer"]
    description = {name: model[name] for name in _PLAIN} | {
        "pairs": {"templates": scorer.vocabulary.templates, "names": scorer.vocabulary.names},
        "tokens": {
            "template": scorer.template and scorer.template.text,
            "names": scorer.tokens.names,
        },
    }
    tensors = {f"weights.{name}": weights for name, weights in model["params"].items()}
    for kind, index in ("pairs", scorer.pairs), ("tokens", scorer.tokens):
        tensors |= {f"{kind}.offsets": index.offsets, f"{kind}.cells": index.cells}
    return description, tensors | {"pairs.keys": scorer.vocabulary.keys}


def unpack(description: Any, tensors: dict[str, np.ndarray], roles: int) -> dict[str, Any]:
    """The fields of a PartModel."""
    count, pairs, tokens = len(description["labels"]), description["pairs"], description["tokens"]
    templates = [PairTemplate(*each) for each in pairs["templates"]]
    vocabulary = PairVocabulary(templates, pairs["names"], tensors["pairs.keys"].astype(np.int64))

    def index(kind: str, width: int, names: Any) -> WeightIndex:
        found = WeightIndex(width, names, tensors[f"{kind}.offsets"], tensors[f"{kind}.cells"], {})
        if not found.is_sound():
            raise ValueError("its tables do not fit together")
        return found

    scorer = PartScorer(
        vocabulary,
        index("pairs", count, range(len(vocabulary.keys))),
        tokens["template"] and Template(tokens["template"], "the model's template"),
        index("tokens", roles * count, tokens["names"]),
    )
    weights = {
        name.partition(".")[2]: x for name, x in tensors.items() if name.startswith("weights.")
    }
    return {name: description[name] for name in _PLAIN} | {"scorer": scorer, "params": weights}
