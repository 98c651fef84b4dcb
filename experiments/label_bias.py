"""Label bias on `rib` and `rob` (Lafferty, McCallum and Pereira, 2001).

An automaton has a branch for each word. A MEMM must choose its branch at the `r`, and a state with
one successor passes on all its probability whatever it sees. A CRF weighs whole paths.
"""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

import structpred as sp
from experiments import runner

LETTERS, STATES = "riob", ["r of rib", "i", "r of rob", "o", "b"]
PATHS = np.array([[0, 1, 4], [2, 3, 4]])
OWN_LETTER = np.array([LETTERS.index(state[0]) for state in STATES])
EMISSION = np.where(np.arange(len(LETTERS))[:, None] == OWN_LETTER, 29 / 32, 1 / 32)
LOSSES = {"MEMM": sp.losses.memm, "CRF": sp.losses.conditional_likelihood}


def sample(rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Letters and states, [count, 3]; the two words are equally likely."""
    states = PATHS[rng.integers(2, size=count)]
    return rng.multinomial(1, EMISSION.T[states]).argmax(-1), states


def scorer(params: dict[str, Any], letters: Any) -> sp.Chain:
    steps = np.zeros((len(STATES),) * 2, bool)
    steps[PATHS[:, :-1], PATHS[:, 1:]] = True
    chain = sp.Chain(params["letter"][letters], params["transition"])
    return chain.constrain(transitions=steps, start=np.isin(np.arange(len(STATES)), PATHS[:, 0]))


@functools.partial(jax.jit, static_argnums=0)
def infer(is_local: bool, params: dict[str, Any], letters: Any) -> tuple[jax.Array, jax.Array]:
    chain = scorer(params, letters)
    chain = chain.locally_normalized() if is_local else chain
    return chain.argmax(), chain.marginals()


def trial(settings: Any, config: dict[str, Any], workdir: Path) -> dict[str, Any]:
    rng, model = np.random.default_rng(config["seed"]), config["model"]
    train, (letters, states) = sample(rng, settings.train), sample(rng, settings.test)
    params = {"letter": np.log(EMISSION), "transition": np.zeros((len(STATES),) * 2)}
    if model != "true model":
        loss = functools.partial(LOSSES[model], partial=False)
        zeros = jax.tree.map(np.zeros_like, params)
        params = sp.fit(scorer, zeros, train, loss=loss, l2=settings.l2).params
    sp.save(workdir / "model", params)
    best, marginals = jax.device_get(infer(model == "MEMM", params, letters))
    is_rob = (letters == OWN_LETTER[PATHS[1]]).all(1)
    return {
        "string_error": sp.metrics.PerExample((best != states).any(1)),
        "token_error": sp.metrics.PerExample((best != states).mean(1)),
        "given_rob": marginals[is_rob.argmax()],
    }


def run(config: Any, workdir: sp.Workdir, files: Mapping[str, Path]) -> runner.Rows:
    grid = {"model": [*LOSSES, "true model"], "seed": range(config.seed, config.seed + config.runs)}
    report = runner.finished(sp.sweep(functools.partial(trial, config), grid, workdir))

    def draw(axes: Any) -> None:
        for ax, setting in zip(axes, report.settings, strict=False):
            probabilities = setting.trials[0].metrics["given_rob"]
            sp.plot.marginals(probabilities, "rob", STATES, PATHS[1], ax).set_title(
                setting.config["model"]
            )

    sp.plot.save(workdir / "figure.png", draw, (7.5, 2.8), 2)
    return [
        {
            "model": setting.config["model"],
            "strings wrong": runner.Share(setting.metrics["string_error"]),
            "sd among runs": runner.Share(setting.spreads.get("string_error", 0)),
            "tokens wrong": runner.Share(setting.metrics["token_error"]),
        }
        for setting in report.settings
    ]


if __name__ == "__main__":
    runner.main("label_bias", run)
