"""The attributes of a `PartModel` as the contents of a model file, and back."""

from typing import Any

import numpy as np

from structpred.features import Template
from structpred.features.pairs import PairTemplate, PairVocabulary
from structpred.features.part_scorer import PartScorer
from structpred.features.weight_index import WeightIndex
from structpred.io import model_file
from structpred.tasks.labels import is_inventory

_PLAIN = ("labels", "settings", "notes")
_FORM: dict[str, Any] = {
    "labels": [str],
    "settings": {"objective": str, "fields": int},
    "notes": dict,
    "pairs": {"templates": [[str]], "names": [str]},
    "tokens": {"template": str | None, "names": [str]},
}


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


def unpack(
    description: Any, tensors: dict[str, np.ndarray], roles: int, settings: dict
) -> dict[str, Any]:
    """The fields of a PartModel, but for its `params`. `settings` is the form of its own."""
    model_file.require_form(description, _FORM | {"settings": _FORM["settings"] | settings})
    count, pairs, tokens = len(description["labels"]), description["pairs"], description["tokens"]
    templates = [PairTemplate(*each) for each in pairs["templates"]]
    keys = tensors["pairs.keys"].astype(np.int64, casting="safe")
    vocabulary = PairVocabulary(templates, pairs["names"], keys)
    if not (is_inventory(description["labels"]) and vocabulary.is_sound()):
        raise ValueError("its tables do not fit together")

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
    return {name: description[name] for name in _PLAIN} | {"scorer": scorer, "params": {}}
