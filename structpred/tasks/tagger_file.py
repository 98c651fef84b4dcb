"""A tagger's attributes as a model file, and back."""

from typing import Any

import numpy as np

from structpred.features import (
    Conjunctions,
    Extractor,
    FeatureDicts,
    LinearScorer,
    LineFeatures,
    Template,
)
from structpred.features.weight_index import WeightIndex
from structpred.io import model_file
from structpred.io.files import PathLike
from structpred.tasks import labels as label_sets
from structpred.tasks import objectives

_PLAIN = ("labels", "objective", "scheme", "fields", "notes")


def write(path: PathLike, tagger: dict[str, Any]) -> None:
    """Saves the fields of a Tagger."""
    description, arrays = pack(tagger)
    # A reader of format 1 would skip the triples without a word.
    version = tagger["scorer"].order
    if description["features"]["kind"] in ("lines", "conjunctions") or _is_of_lines(tagger):
        version = 4
    model_file.write(path, "tagger", description, arrays, version)


def _is_of_lines(tagger: dict[str, Any]) -> bool:
    layout = tagger["notes"].get("file")
    return isinstance(layout, dict) and layout.get("format") == "lines"


def pack(tagger: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The description and the tensors."""
    scorer: LinearScorer = tagger["scorer"]
    description = {name: tagger[name] for name in _PLAIN}
    description["features"] = _describe(tagger["features"])
    arrays = {f"weights.{name}": weights for name, weights in tagger["params"].items()}
    arrays["transition.cells"] = scorer.transition_cells
    for kind, index in scorer.indexes.items():
        description[kind] = {"names": index.names, "dense": list(index.dense.items())}
        arrays |= {f"{kind}.offsets": index.offsets, f"{kind}.cells": index.cells}
    if scorer.triple_cells is not None:
        arrays["triple.cells"] = scorer.triple_cells
    return description, arrays


def _describe(features: Extractor) -> dict[str, Any]:
    if type(features) is Template:
        return {"kind": "template", "text": features.text}
    if type(features) is FeatureDicts:
        return {"kind": "dicts", "on_pairs": list(features.on_pairs)}
    if type(features) is LineFeatures:
        return {"kind": "lines", "on_pairs": features.on_pairs}
    if type(features) is Conjunctions:
        return {"kind": "conjunctions", "base": _describe(features.base), "terms": features.terms}
    return {"kind": "python"}


def read(path: PathLike, features: Extractor | None) -> dict[str, Any]:
    """The fields of a Tagger."""
    contents = model_file.read(path, "tagger")
    with model_file.reporting_damage(path):
        fields = unpack(*contents, features)
    if fields["features"] is None:
        raise ValueError(
            f"{path}: the model's features are Python functions, which a file cannot hold; "
            "give them again, as in sp.Tagger.load(path, features=...)"
        )
    return fields


def unpack(
    description: Any, arrays: dict[str, np.ndarray], features: Extractor | None
) -> dict[str, Any]:
    """The inverse of `pack`, with `features` in place of the stored ones if given."""
    fields = {name: description[name] for name in _PLAIN}
    fields["scorer"] = scorer = _scorer(description, arrays)
    fields["params"] = {name: arrays[f"weights.{name}"] for name in scorer.zeros()}
    _check(fields)
    return fields | {"features": _features(description["features"], features)}


def _features(described: dict[str, Any], given: Extractor | None) -> Extractor | None:
    """Conjunctions are always stored, so what is given again is only their base."""
    if described["kind"] == "conjunctions" and not isinstance(given, Conjunctions):
        base = _features(described["base"], given)
        return base and Conjunctions(base, [tuple(term) for term in described["terms"]])
    if given is not None:
        return given
    if described["kind"] == "template":
        return Template(described["text"], "the model's template")
    if described["kind"] == "lines":
        return LineFeatures(described["on_pairs"])
    return FeatureDicts(described["on_pairs"]) if described["kind"] == "dicts" else None


def _scorer(description: dict[str, Any], arrays: dict[str, np.ndarray]) -> LinearScorer:
    count = len(description["labels"])
    unary, pair = (
        WeightIndex(
            width,
            description[kind]["names"],
            arrays[f"{kind}.offsets"],
            arrays[f"{kind}.cells"],
            dict(description[kind]["dense"]),
        )
        for kind, width in (("unary", count), ("pair", count**2))
    )
    return LinearScorer(count, unary, pair, arrays["transition.cells"], arrays.get("triple.cells"))


def _check(fields: dict[str, Any]) -> None:
    """The scorer indexes without bounds checks, so its tables must be consistent."""
    scorer: LinearScorer = fields["scorer"]
    cells = [(scorer.transition_cells, scorer.pair.width)]
    if scorer.triple_cells is not None:
        cells.append((scorer.triple_cells, scorer.num_labels**3))
    sound = [fields["params"][name].shape == zeros.shape for name, zeros in scorer.zeros().items()]
    sound += [index.is_sound() for index in scorer.indexes.values()]
    sound += [bool(((values >= 0) & (values < width)).all()) for values, width in cells]
    sound += [
        fields["objective"] in objectives.NAMES,
        fields["scheme"] in (None, *label_sets.SCHEMES),
    ]
    if not all(sound):
        raise ValueError("its tables do not fit together")
