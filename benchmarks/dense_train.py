"""OCR's pixels as a dense array, through `sp.fit` or through the estimator.

Usage: dense_train.py fit|estimator LETTERS MODEL
"""

import json
import sys
from pathlib import Path

import corpora
import numpy as np

import structpred as sp


def by_fit(pixels: np.ndarray, letters: list[str], starts: np.ndarray, model: str) -> tuple:
    labels, gold = np.unique(letters, return_inverse=True)
    blocks = sp.batching.plan(np.diff([0, *starts, len(gold)]))
    data = [b.batch((b.take(pixels), b.lengths, b.packing), b.take(gold)) for b in blocks]

    def scorer(params: list, inputs: tuple) -> sp.Chain:
        return sp.Chain(inputs[0] @ params[0], params[1], inputs[1], packing=inputs[2])

    params = [np.zeros((size, len(labels))) for size in (pixels.shape[1], len(labels))]
    result = sp.fit(scorer, params, data, loss=lambda d, y: -d.log_prob(y), l2=1)
    sp.save(model, result.params)
    return result.objective, result.iterations


def by_estimator(pixels: np.ndarray, letters: list[str], starts: np.ndarray, model: str) -> tuple:
    from structpred.sklearn import CRF

    crf = CRF(c2=1, all_possible_transitions=True)
    last = crf.fit(np.split(pixels, starts), np.split(letters, starts)).training_log_.last_iteration
    crf.save(model)
    return last["loss"], last["num"]


if __name__ == "__main__":
    way, source, model = sys.argv[1:]
    found = {"fit": by_fit, "estimator": by_estimator}[way](*corpora.letters(Path(source)), model)
    print(json.dumps(dict(zip(("objective", "iterations"), found, strict=True))))
