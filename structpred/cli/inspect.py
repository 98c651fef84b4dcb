"""`structpred inspect`."""

from typing import Any

import numpy as np

from structpred.cli.tables import printable, table
from structpred.tasks.tagger import Tagger, Weight


def run(flags: Any) -> None:
    """Prints what the model is, and its strongest weights."""
    # Nothing is extracted here, so a model with Python features can be read too.
    tagger = Tagger.load(flags.model, features=_no_features)
    weights = np.concatenate([values.ravel() for values in tagger.params.values()])
    print(f"objective: {tagger.objective}")
    print(f"weights:   {weights.size:,}, of which {np.count_nonzero(weights):,} non-zero")
    print(f"labels:    {' '.join(map(printable, tagger.labels))}")
    if tagger.scorer.order > 1:
        print(f"order:     {tagger.scorer.order}")
    if tagger.scheme:
        print(f"scheme:    predictions obey {tagger.scheme.upper()}")
    if layout := tagger.notes.get("file"):
        print(
            "reads:     {format}, {width} fields, label in column {label_column}".format(**layout)
        )
    if training := tagger.notes.get("training"):
        print(
            "training:  {tokens:,} tokens, l1={l1:g}, l2={l2:g}; objective {objective:.2f} after "
            "{iterations} iterations: {status}".format(**training)
        )
    transitions = tagger.strongest_weights(flags.top, transitions=True)
    print("\n" + table(["weight", "transition"], (_row(w)[:2] for w in transitions), "><"))
    rows = map(_row, tagger.strongest_weights(flags.top))
    print("\n" + table(["weight", "label", "attribute"], rows, "><<"))


def _row(weight: Weight) -> list[object]:
    previous = weight.previous
    labels = () if previous is None else previous if isinstance(previous, tuple) else (previous,)
    before = "".join(f"{'(any)' if label is None else label} -> " for label in labels)
    return [f"{weight.value:+.3f}", f"{before}{weight.label}", weight.attribute]


def _no_features(sequences: Any) -> Any:
    raise AssertionError("inspect reads no data")
