"""Distributed representations: a small network under a Chain reads handwritten words.

The network embeds each image, each letter has a learnt embedding too, and the score of a letter is
their product. Transitions are products of letter embeddings as well. All is trained end to end.
"""

import functools
import gzip
import itertools
import string
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import structpred as sp
from experiments import runner

LETTERS, PIXELS = string.ascii_lowercase, 128
Word = tuple[np.ndarray, np.ndarray]
LOSS = functools.partial(sp.losses.conditional_likelihood, partial=False)


def read(path: Path) -> list[Word]:
    """Pixels [T, 128] and letters [T]."""
    rows = map(str.split, gzip.decompress(path.read_bytes()).decode().splitlines())
    words = []
    for _, group in itertools.groupby(rows, lambda row: row[0]):
        _, _, letters, images = zip(*group, strict=True)
        pixels = np.frombuffer("".join(images).encode(), np.uint8).reshape(-1, PIXELS) == ord("1")
        words.append((pixels, np.array(list(map(LETTERS.index, letters)))))
    return words


def batches(words: list[Word], positions: int) -> list[sp.Batch]:
    """Words lie end to end, so that no time goes on padding."""
    pixels, letters = (np.concatenate(side) for side in zip(*words, strict=True))
    blocks = sp.batching.plan([len(word[1]) for word in words], positions)
    return [
        b.batch((b.take(pixels), b.lengths, b.packing), b.take(letters, sp.ABSENT)) for b in blocks
    ]


def linear(params: dict[str, Any], inputs: Any) -> sp.Chain:
    pixels, lengths, packing = inputs
    unary = pixels @ params["pixels"] + params["bias"]
    return sp.Chain(unary, params["transition"], lengths, packing=packing)


def network(dropout: float, params: dict[str, Any], inputs: Any, key: Any = None) -> sp.Chain:
    pixels, lengths, packing = inputs
    hidden = pixels.astype(jnp.float32)
    for number, (weights, bias) in enumerate(params["layers"]):
        if key is not None:
            keep = 1 - (dropout if number else dropout / 4)
            hidden *= (
                jax.random.bernoulli(jax.random.fold_in(key, number), keep, hidden.shape) / keep
            )
        hidden = hidden @ weights + bias
        hidden = jax.nn.relu(hidden) if number + 1 < len(params["layers"]) else hidden
    letters, transition = params["letters"], np.zeros((len(LETTERS),) * 2, np.float32)
    if "follows" in params:
        transition = letters @ params["follows"].T
    return sp.Chain(hidden @ letters.T, transition, lengths, packing=packing)


def initial(settings: Any, rng: np.random.Generator, has_transitions: bool) -> dict[str, Any]:
    sizes = PIXELS, *settings.hidden, settings.embedding
    layers = [
        (rng.normal(0, (2 / a) ** 0.5, (a, b)), np.zeros(b)) for a, b in itertools.pairwise(sizes)
    ]
    letters = rng.normal(0, settings.embedding**-0.5, (len(LETTERS), settings.embedding))
    further = {"follows": np.zeros_like(letters)} if has_transitions else {}
    return {"layers": layers, "letters": letters} | further


def trial(settings: Any, splits: list[list[Word]], config: Any, workdir: Path) -> dict[str, Any]:
    train, dev, test = splits
    scorer: Any = linear
    if config["model"] == "linear chain":
        count = len(LETTERS)
        shapes: Any = {"pixels": (PIXELS, count), "bias": count, "transition": (count, count)}
        params = {name: np.zeros(shape) for name, shape in shapes.items()}
        data, options = batches(train, 2**13), {"l2": settings.linear_l2}
    else:
        scorer = functools.partial(network, settings.dropout)
        rng = np.random.default_rng(config["seed"])
        params = initial(settings, rng, config["model"] == "network chain")
        data = batches(train, settings.batch_letters)
        rate = optax.cosine_decay_schedule(settings.learning_rate, settings.epochs * len(data))
        options = {
            "optimizer": optax.adamw(rate, weight_decay=settings.weight_decay),
            "max_iterations": settings.epochs,
            "key": jax.random.key(config["seed"]),
        }
    decode = jax.jit(lambda params, inputs: scorer(params, inputs).argmax())

    def accuracy(held_out: list[sp.Batch], params: Any) -> sp.metrics.PerExample:
        counts = []
        for batch in held_out:
            word, is_right = (
                batch.inputs[2].ids,
                np.asarray(decode(params, batch.inputs)) == batch.gold,
            )
            real = word >= 0
            counts.append([np.bincount(word[real], is_right[real]), np.bincount(word[real])])
        return sp.metrics.PerExample(*np.hstack(counts))

    on_dev, on_test = (functools.partial(accuracy, batches(each, 2**13)) for each in (dev, test))
    watch = {"dev": lambda params: 1 - float(on_dev(params)), "patience": None}
    result = sp.fit(scorer, params, data, loss=LOSS, workdir=workdir, **options, **watch)
    sp.save(workdir / "model", result.params)
    return {
        "dev_accuracy": on_dev(result.params),
        "test_accuracy": on_test(result.params),
        "parameters": sum(leaf.size for leaf in jax.tree.leaves(params)),
        "dev_errors": [record.dev for record in result.history],
    }


def run(config: Any, workdir: sp.Workdir, files: Mapping[str, Path]) -> runner.Rows:
    words = read(files["train"])
    # The file lists all the copies of one word together.
    words = [words[n] for n in np.random.default_rng(config.seed).permutation(len(words))]
    splits = [words[len(words) // 10 :], words[: len(words) // 10], read(files["test"])]
    grid = {"model": config.models, "seed": config.seed}
    report = runner.finished(sp.sweep(functools.partial(trial, config, splits), grid, workdir))

    def draw(ax: Any) -> None:
        for each in report.trials:
            errors = 100 * np.array(each.metrics["dev_errors"])
            ax.semilogx(np.arange(1, len(errors)), errors[1:], label=each.config["model"])
        ax.set(xlabel="epoch, or L-BFGS iteration", ylabel="dev letters wrong, %", ylim=(0, 35))
        ax.legend()

    sp.plot.save(workdir / "figure.png", draw)
    return [
        {
            "model": setting.config["model"],
            "parameters": setting.metrics["parameters"],
            "dev accuracy": runner.Share(setting.metrics["dev_accuracy"]),
            "test accuracy": runner.Share(setting.metrics["test_accuracy"]),
            "test accuracy less the selected": (
                "selected"
                if setting is report.best
                else runner.interval(report.difference(setting, "test_accuracy"))
            ),
            "seconds": round(setting.trials[0].seconds),
        }
        for setting in report.settings
    ]


if __name__ == "__main__":
    runner.main("ocr", run)
