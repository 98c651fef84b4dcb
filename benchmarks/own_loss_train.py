"""`structpred train` spelt out with public names, with a user's own loss.

Usage: own_loss_train.py TRAIN TEMPLATE MODEL
"""

import json
import sys
from pathlib import Path

import numpy as np

import structpred as sp


def loss(d: sp.Chain, y: np.ndarray) -> np.ndarray:
    return -d.log_prob(y)


def prepared(train: str, template: str, positions: int | None = None) -> tuple:
    """The scorer, the batches and the optimizer."""
    columns = sp.io.read_corpus(train).columns
    labels, gold = np.unique(columns.fields[-1], return_inverse=True)
    features = sp.features.Template(Path(template).read_text())(columns)
    scorer = sp.features.LinearScorer.build(features, gold, len(labels))
    blocks = sp.batching.plan(
        features.lengths, positions or sp.batching.block_positions(len(labels))
    )
    inputs = scorer.encode(features, blocks)
    data = [block.batch(x, block.take(gold)) for block, x in zip(blocks, inputs, strict=True)]
    return scorer, data, sp.optim.lbfgs(sizes=scorer.typical_sizes(features))


def main(train: str, template: str, model: str) -> None:
    scorer, data, optimizer = prepared(train, template)
    result = sp.fit(scorer, scorer.zeros(), data, loss=loss, optimizer=optimizer, l2=1)
    sp.save(model, result.params)
    print(json.dumps({"objective": result.objective, "iterations": result.iterations}))


if __name__ == "__main__":
    main(*sys.argv[1:])
