"""Peak memory of `sp.fit` as a corpus that is streamed from a re-iterable grows a hundredfold."""

import json
import sys
from collections.abc import Iterator

import numpy as np
import report

SEQUENCES, LENGTH, SIZE, LABELS = 128, 64, 100, 20


class Stream:
    """Blocks of random data, made afresh at each pass."""

    def __init__(self, blocks: int) -> None:
        self.blocks = blocks

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for seed in range(self.blocks):
            x = np.random.default_rng(seed).random((SEQUENCES, LENGTH, SIZE), np.float32)
            yield x, x[..., :LABELS].argmax(-1)


def train(blocks: int) -> None:
    import structpred as sp

    params = np.zeros((SIZE, LABELS)), np.zeros((LABELS, LABELS))
    result = sp.fit(
        lambda params, x: sp.Chain(x @ params[0], params[1]),
        params,
        Stream(blocks),
        loss=sp.losses.conditional_likelihood,
        max_iterations=3,
    )
    print(json.dumps({"passes": result.history[-1].passes}))


def main() -> None:
    report.header("tokens", "data GB", "peak GB")
    peaks = []
    for blocks in 10, 100, 1000:
        tokens = blocks * SEQUENCES * LENGTH
        peaks.append(report.measure(__file__, blocks)["gb"])
        report.row(f"{tokens:,}", f"{tokens * SIZE * 4 / 1e9:.2f}", f"{peaks[-1]:.2f}")
    report.check({"100 times the data needs under 1.5 times the memory": peaks[2] < 1.5 * peaks[0]})


if __name__ == "__main__":
    train(int(sys.argv[1])) if sys.argv[1:] else main()
