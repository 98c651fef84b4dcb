"""The ways to train a tagger, by name. Each is a loss and settings for `sp.fit`."""

import functools
import warnings
from typing import Any

import optax

from structpred import losses
from structpred.optim import lbfgs, proximal_adam
from structpred.training.result import FitResult, Status

SUMS_OVER_UNKNOWN = ("crf", "memm")
# These have kinks, where L-BFGS stalls.
TRAINED_IN_MINIBATCHES = ("perceptron", "hinge")
MINIBATCH_POSITIONS = 2**10
EPOCHS = 20

_LOSSES: dict[str, Any] = {
    "crf": losses.conditional_likelihood,
    "memm": losses.memm,
    "pseudolikelihood": losses.pseudolikelihood,
    "softmax_margin": losses.softmax_margin,
    "perceptron": losses.perceptron,
    "hinge": losses.hinge,
}
NAMES = (*_LOSSES, "hmm")
_LEARNING_RATE = 0.05


def default_l2(objective: str) -> float:
    """1, except where a penalty has no meaning: the perceptron loss is 0 at w = 0."""
    return 0.0 if objective in ("perceptron", "hmm") else 1.0


def warn_if_short(result: FitResult) -> None:
    """Tells the caller of `train`."""
    if result.status in (Status.STALLED, Status.LINE_SEARCH_FAILED, Status.DIVERGED):
        message = f"training ended short of the optimum: {result.status}"
        warnings.warn(message, RuntimeWarning, stacklevel=3)


def fit_settings(
    objective: str, has_unknown: bool, batches: int, max_iterations: int | None, sizes: Any
) -> dict[str, Any]:
    """The loss, optimizer and iteration limit."""
    settings = {"loss": _LOSSES[objective], "optimizer": lbfgs(sizes=sizes)}
    if objective in SUMS_OVER_UNKNOWN:
        settings["loss"] = functools.partial(settings["loss"], partial=has_unknown)
    if objective in TRAINED_IN_MINIBATCHES:
        epochs = EPOCHS if max_iterations is None else max_iterations
        # A rate that falls to 0 steadies the weights, as averaging them would.
        rate = optax.linear_schedule(_LEARNING_RATE, 0.0, max(epochs * batches, 1))
        return settings | {"optimizer": proximal_adam(rate), "max_iterations": epochs}
    return settings if max_iterations is None else settings | {"max_iterations": max_iterations}
