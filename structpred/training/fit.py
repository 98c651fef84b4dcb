"""`sp.fit`: runs a solver, watches the dev set, and decides when to stop."""

import contextlib
import math
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array
from tqdm import tqdm

from structpred.optim import QuasiNewtonState
from structpred.training import solvers
from structpred.training.accumulate import Accumulator
from structpred.training.data import Dataset, PyTree
from structpred.training.objective import Loss, Scorer, call_scorer, key_parameter, strengths
from structpred.training.problem import Problem
from structpred.training.result import FitResult, Record, Status


def fit(
    scorer: Scorer,
    params: PyTree,
    data: Any,
    *,
    loss: Loss,
    optimizer: optax.GradientTransformation | None = None,
    l1: float = 0.0,
    l2: float = 0.0,
    penalize: PyTree = None,
    dev: Any = None,
    key: Array | None = None,
    batch_size: int | None = None,
    max_iterations: int = 1000,
    tolerance: float = 1e-5,
    patience: int | None = 10,
    progress: bool | None = None,
) -> FitResult:
    """Minimises the sum over examples of weight * loss, + l1 * sum|w| + l2 * sum(w^2).

    Args:
      scorer: `(params, inputs[, key]) -> distribution`.
      params: the starting point, a pytree of float arrays. It is not changed.
      data: `(inputs, gold[, weights])` as pytrees, or a list or other re-iterable of such
        batches. If all arrays of a lone tuple have the same first axis, it is taken to list the
        examples, and large data is summed in blocks along it.
      loss: `(distribution, gold[, key]) -> one value per example`. A parameter named `key` gets a
        fresh one at each step. L-BFGS cannot follow noise, and leaves out a key that is optional.
      optimizer: by default full-batch L-BFGS, or OWL-QN if `l1 > 0`. Any other optax optimizer
        takes one step for each batch of `data`, scaled to estimate the whole sum.
      l1, l2: the penalties. For exact zeros with minibatches, use a proximal optimizer.
      penalize: booleans, a prefix of `params`: which weights the penalties apply to.
      dev: held-out data, whose summed loss is watched, or a function `params -> float` to
        watch, lower being better.
      key: seeds the shuffling, and is passed on to a scorer that takes one while training.
      batch_size: divides a lone tuple into shuffled minibatches.
      max_iterations: the most L-BFGS steps, or epochs.
      tolerance: converged means that the objective moved by no more than this share of itself
        over the last 10 iterations, and that a trial step down the gradient gains little more.
      patience: stop after this many iterations without a better dev value, and return the best
        parameters, as also on reaching `max_iterations`. `None` only records the dev values.
      progress: show a bar on stderr. By default, only on a terminal.

    Raises:
      ValueError: naming the first example whose loss at `params` is not finite.
    """
    if max_iterations < 0 or not tolerance >= 0 or (patience is not None and patience < 1):
        raise ValueError("max_iterations and tolerance cannot be negative, nor patience below 1")
    params = _as_parameters(params)
    penalties = strengths("l1", l1, penalize, params), strengths("l2", l2, penalize, params)
    started = time.perf_counter()
    optimizer, state = solvers.with_l1(optimizer, params, penalties[0])
    searches_lines = isinstance(state, QuasiNewtonState)
    scorer, loss, key = _with_loss_key(scorer, loss, key, searches_lines)
    # A GPU's default rounds the weights to 10 bits, and a line search fails on the noise.
    precision = "highest" if searches_lines else None
    with (
        contextlib.closing(Accumulator(scorer, loss, precision)) as accumulate,
        tqdm(desc="fit", disable=None if progress is None else not progress) as bar,
    ):
        problem = Problem(accumulate, Dataset(data, batch_size), *penalties, key)
        watch = _dev_measure(dev, accumulate, params)
        monitor = _Monitor(max_iterations, None if dev is None else patience)
        iterates = solvers.iterate(problem, params, optimizer, state, tolerance)
        status = None
        while status is None:
            try:
                point = next(iterates)
            except StopIteration as stop:
                status = stop.value
                break
            number, measure = len(monitor.history), watch(point.params)
            seconds = time.perf_counter() - started
            status = monitor.add(
                point, Record(number, point.objective, measure, problem.passes, seconds)
            )
            shown = "" if measure is None else f", dev {measure:.6g}"
            bar.set_postfix_str(f"objective {point.objective:.7g}{shown}", refresh=False)
            bar.update(number - bar.n)
        return monitor.result(status, problem)


def _with_loss_key(
    scorer: Scorer, loss: Loss, key: Array | None, searches_lines: bool
) -> tuple[Scorer, Loss, Array | None]:
    """A loss that samples needs a key also when evaluating, and when the scorer is to have none."""
    name = key_parameter(loss, required=searches_lines)
    if name is None:
        return scorer, lambda d, y: loss(d, y), key

    def sampling(d: Any, y: Any, key: Array | None = None) -> Array:
        return loss(d, y, **{name: jax.random.key(0) if key is None else key})

    if key is not None or searches_lines:
        return scorer, sampling, key
    return lambda params, x: call_scorer(scorer, params, x, None), sampling, jax.random.key(0)


class _Monitor:
    """Keeps the history, and the parameters that may be returned."""

    def __init__(self, max_iterations: int, patience: int | None) -> None:
        self._max_iterations, self._patience = max_iterations, patience
        self.history: list[Record] = []
        self._points: dict[str, tuple[int, solvers.Iterate]] = {}
        self._best_dev = math.inf

    def add(self, point: solvers.Iterate, record: Record) -> Status | None:
        """Notes an iteration, and says whether to stop."""
        self.history.append(record)
        self._points["last"] = entry = record.iteration, point
        if record.iteration == 0:
            if record.dev is not None and math.isnan(record.dev):
                raise ValueError("the dev value at the starting parameters is NaN")
            self._points["first"] = self._points["best"] = entry
        if record.dev is not None and record.dev < self._best_dev:
            self._best_dev, self._points["best"] = record.dev, entry
        if self._patience and record.iteration - self._points["best"][0] >= self._patience:
            return Status.EARLY_STOPPED
        return Status.MAX_ITERATIONS if record.iteration >= self._max_iterations else None

    def result(self, status: Status, problem: Problem) -> FitResult:
        """Chooses the parameters, and makes their recorded objective exact."""
        if not self.history:
            raise ValueError("the objective at the starting parameters is not finite")
        by_dev = self._patience is not None and status is not Status.CONVERGED
        for choice in ("best" if by_dev else "last", "first"):
            number, (params, objective, is_exact) = self._points[choice]
            if not is_exact:
                # Without dropout it is the program that training has already compiled.
                total = problem.full_pass(params, None, gradient=problem.key is None)
                objective = total.value + problem.penalty(params)
            if math.isfinite(objective):
                break
            status = Status.DIVERGED
        self.history[number] = self.history[number]._replace(objective=objective, kept=True)
        return FitResult(params, status, self.history)


def _as_parameters(params: PyTree) -> PyTree:
    def as_float(path: Any, leaf: Any) -> Array:
        kind = getattr(leaf, "dtype", type(leaf))
        if not (
            isinstance(leaf, float)
            or (hasattr(leaf, "dtype") and jnp.issubdtype(kind, jnp.floating))
        ):
            name = f"params{jax.tree_util.keystr(path)}"
            raise TypeError(
                f"{name} is {kind}, but parameters must be floats; move it to the scorer"
            )
        array = jnp.asarray(leaf)
        # Drops a Python float's weak type, which would change after a step and compile again.
        return array.astype(array.dtype)

    if not jax.tree.leaves(params):
        raise ValueError("there are no parameters to train")
    return jax.tree.map_with_path(as_float, params)


def _dev_measure(
    dev: Any, accumulate: Accumulator, start: PyTree
) -> Callable[[PyTree], float | None]:
    if dev is None:
        return lambda params: None
    if callable(dev):
        return lambda params: float(dev(params))
    held_out = Dataset(dev)
    if (first := accumulate(start, held_out, None, gradient=False)).culprit:
        raise ValueError(f"dev {accumulate.explain(first, start, held_out, None)}")
    return lambda params: accumulate(params, held_out, None, gradient=False).value
